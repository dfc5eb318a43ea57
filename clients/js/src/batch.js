// Events of one stream, gathered as columns.
//
// - A cell is copied when it is observed, so the caller may reuse its objects.
// - Nothing in one event can spoil the batch. What cannot be sent becomes bytes that describe it:
//   the daemon rejects that event alone if it reads the field, and otherwise ignores it.

import { encode, fromBigInt } from "./codec.js";
import { BATCH_BYTES, BATCH_EVENTS, TEXT_UNITS } from "./limits.js";

const CELL_BYTES = 16; // the most that a cell takes, besides its text
const UNIT_BYTES = 3; // of UTF-8 for one unit of UTF-16
const LONG_TEXT = Buffer.from("over-long text");
const BROKEN_TEXT = Buffer.from("text with a lone surrogate");
const INVALID_DATE = Buffer.from("an invalid Date");
const NOT_FLAT = Buffer.from("an object, a function or a symbol");

export class Batch {
  count = 0;
  #columns = new Map();
  #recent = []; // the columns in the order of the last event's fields, which saves looking them up
  #textUnits = 0;
  #values = this.#column("value");

  constructor(stream, observed) {
    this.stream = stream;
    this.observed = observed;
  }

  get isFull() {
    const bytes = this.count * this.#columns.size * CELL_BYTES + this.#textUnits * UNIT_BYTES;
    return this.count >= BATCH_EVENTS || bytes >= BATCH_BYTES;
  }

  add(value, fields) {
    let i = 0;
    for (const name in fields) {
      if (!Object.prototype.hasOwnProperty.call(fields, name)) continue; // V8 makes this spelling free
      let column = this.#recent[i];
      if (column === undefined || column.name !== name) column = this.#recent[i] = this.#column(name);
      column.cells[this.count] = this.#cell(fields[name]);
      i++;
    }
    if (value !== undefined) this.#values.cells[this.count] = this.#cell(value);
    this.count++;
  }

  toMessage() {
    const named = [...this.#columns.values()].filter(({ name }) => name.length <= TEXT_UNITS && name.isWellFormed());
    const body = encode(Object.fromEntries(named.map(({ name, cells }) => [name, spell(cells, this.count)])));
    return { stream: this.stream, observed: this.observed, count: this.count, body };
  }

  #column(name) {
    if (!this.#columns.has(name)) {
      this.#columns.set(name, { name, cells: [] });
      this.#textUnits += name.length;
    }
    return this.#columns.get(name);
  }

  #cell(value) {
    if (typeof value === "string") {
      if (value.length > TEXT_UNITS) return LONG_TEXT;
      this.#textUnits += value.length;
      return value;
    }
    if (typeof value === "boolean" || typeof value === "number") return value;
    if (value === undefined || value === null) return undefined;
    if (typeof value === "bigint") return this.#cell(fromBigInt(value));
    if (value instanceof Date) return Number.isNaN(value.getTime()) ? INVALID_DATE : new Date(value);
    return NOT_FLAT;
  }
}

/** The cheapest spelling of a column. A missing cell is undefined, or a hole. */
function spell(cells, count) {
  return isConstant(cells, count)
    ? sendable(cells[0])
    : (booleans(cells, count) ?? numbers(cells, count) ?? coded(cells, count));
}

function isConstant(cells, count) {
  for (let row = 1; row < count; row++) if (cells[row] !== cells[0]) return false;
  return true;
}

function booleans(cells, count) {
  const data = new Uint8Array(count);
  for (let row = 0; row < count; row++) {
    if (cells[row] === true) data[row] = 1;
    else if (cells[row] !== false) return undefined;
  }
  return { dtype: "|b1", data };
}

function numbers(cells, count) {
  for (let row = 0; row < count; row++) if (typeof cells[row] !== "number") return undefined;
  return { dtype: "<f8", data: new Float64Array(cells) };
}

function coded(cells, count) {
  const codes = new Map();
  const data = new Int16Array(count).fill(-1); // BATCH_EVENTS fits
  for (let row = 0; row < cells.length; row++) {
    const cell = cells[row];
    if (cell === undefined) continue;
    let code = codes.get(cell);
    if (code === undefined) codes.set(cell, (code = codes.size));
    data[row] = code;
  }
  return { dtype: "<i2", data, values: Array.from(codes.keys(), sendable) };
}

const sendable = (cell) => (typeof cell === "string" && !cell.isWellFormed() ? BROKEN_TEXT : cell);
