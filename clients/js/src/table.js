// A stream's rows, kept whole by the rules under "The publish socket" in docs/protocol.md.

import { toKeys, toRows } from "./rows.js";

const identity = (labels) =>
  JSON.stringify(
    Object.keys(labels)
      .sort()
      .map((name) => labels[name]),
  );

const keyed = (rows, into = new Map()) => rows.reduce((map, row) => map.set(identity(row.labels), row), into);

export class Table {
  #rows = new Map();
  #incoming; // a full snapshot whose parts are not all in
  #run;
  #sequence;
  #isBetweenParts = false;
  #hasChanged = false;

  /** Whether the last message taken is this one. */
  isAt(run, sequence) {
    return run === this.#run && sequence === this.#sequence;
  }

  /** False, and no change, if something was missed before this message. */
  apply(snapshot) {
    const { run, sequence, full, part, parts } = snapshot;
    if (full && part === 1) this.#incoming = new Map();
    else if (!this.isAt(run, sequence - 1)) return false;
    const rows = this.#incoming ?? this.#rows;
    for (const labels of toKeys(snapshot.removed)) rows.delete(identity(labels));
    keyed(toRows(snapshot), rows);
    if (part === parts) this.#complete(rows, run, sequence);
    else [this.#run, this.#sequence, this.#isBetweenParts] = [run, sequence, true];
    return true;
  }

  /** `rows` were read after the message `sequence` of `run` was published. */
  mend(rows, run, sequence) {
    this.#complete(keyed(rows), run, sequence);
  }

  /** The rows, if they are whole and have changed since they were last taken. */
  take() {
    if (!this.#hasChanged || this.#isBetweenParts) return undefined;
    this.#hasChanged = false;
    return [...this.#rows.values()];
  }

  #complete(rows, run, sequence) {
    [this.#rows, this.#run, this.#sequence] = [rows, run, sequence];
    [this.#incoming, this.#isBetweenParts, this.#hasChanged] = [undefined, false, true];
  }
}
