export class UpdaterError extends Error {
  constructor(code, message, options) {
    super(message, options);
    this.name = new.target.name;
    this.code = code;
  }
}

export class TimeoutError extends UpdaterError {
  constructor(message, options) {
    super("timeout", message, options);
  }
}

export class Rejected extends UpdaterError {
  constructor(reasons) {
    const entries = Object.entries(reasons);
    const count = entries.reduce((sum, [, reason]) => sum + reason.count, 0);
    const details = entries.map(([name, reason]) => `${reason.count} ${name} (${reason.example})`);
    super("rejected", `${events(count)} rejected: ${details.join("; ")}`);
    this.count = count;
    this.reasons = reasons;
  }
}

export class InDoubt extends UpdaterError {
  constructor(count, rejected) {
    const doubt = `${events(count)} may or may not have counted: the daemon no longer knows this client`;
    super("in_doubt", rejected ? `${doubt}. Also, ${rejected.message}` : doubt);
    this.count = count;
    this.rejected = rejected;
  }
}

export const events = (count) => (count === 1 ? "1 event" : `${count} events`);

export const closed = () => new UpdaterError("closed", "the client is closed");

/** A daemon hangs up on a wrong key without a word, so silence has to name both causes. */
export const silence = (address) =>
  `no answer from ${address}; check that the daemon is running, and the keys if it has any`;
