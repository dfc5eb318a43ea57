// Requests and their replies. One that is safe to repeat is sent until it is answered; any other goes once.

import { checked, header } from "./codec.js";
import { waitAmong } from "./deadline.js";
import { closed, silence, TimeoutError, UpdaterError } from "./errors.js";
import { MESSAGE_BYTES, SILENCE_MS, WINDOW_REQUESTS } from "./limits.js";
import { Link } from "./link.js";

export class Requester {
  holdsProcess = true;
  #link;
  #pending = new Set();
  #lastId = 0;
  #isClosed = false;

  constructor(address, curve) {
    this.#link = new Link(address, curve, this);
  }

  get isWaiting() {
    return this.#pending.size > 0;
  }

  async request(op, fields, timeoutMs) {
    if (this.#isClosed) throw closed();
    const id = ++this.#lastId;
    const given = Object.entries(checked(fields)).filter(([, value]) => value !== undefined);
    const frame = header(checked(op), { ...Object.fromEntries(given), id });
    if (frame.length > MESSAGE_BYTES)
      throw new UpdaterError("too_large", "a request may have at most 16 MiB; split it");
    const isSafe = op !== "reset" && (op !== "ingest" || Boolean(fields.once));
    const request = { id, frame, isSafe, due: 0, sendings: 0 };
    const reply = waitAmong(this.#pending, request, timeoutMs, () => {
      const doubt = isUnrepeatable(request) ? `. The ${op} may or may not have been done` : "";
      return new TimeoutError(silence(this.#link.address) + doubt);
    });
    if (this.#pending.size === 1) this.#link.replaceIfSilent();
    if (this.#pending.size <= WINDOW_REQUESTS) this.#send(request);
    this.#link.listen();
    return reply;
  }

  hear({ op, id, result, code, message }) {
    // An error without an id is about the client as a whole, such as its version.
    for (const request of this.#window()) {
      if (request.id !== id && id !== null) continue;
      if (op === "reply") request.resolve(result);
      if (op === "error") request.reject(new UpdaterError(code, message));
    }
  }

  tick() {
    const requests = this.#window();
    // Replacing the socket would lose a slow reply, and that one could not be asked for again.
    const isLost =
      !this.#link.isConnected || (this.isWaiting && !requests.some(isUnrepeatable) && this.#link.replaceIfSilent());
    for (const request of requests) {
      if (isLost) request.due = 0;
      this.#send(request);
    }
  }

  close() {
    this.#isClosed = true;
    for (const request of this.#pending) request.reject(closed());
    this.#link.close();
  }

  /** The oldest requests. The others wait their turn. */
  #window() {
    const requests = [];
    for (const request of this.#pending) if (requests.push(request) === WINDOW_REQUESTS) break;
    return requests;
  }

  #send(request) {
    const now = performance.now();
    if (now < request.due || isUnrepeatable(request) || !this.#link.send(request.frame)) return;
    request.due = now + SILENCE_MS * 2 ** ++request.sendings;
  }
}

const isUnrepeatable = ({ isSafe, sendings }) => !isSafe && sendings > 0;
