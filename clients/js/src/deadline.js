import { LONGEST_TIMER_MS } from "./limits.js";

export function checkAmount(name, amount) {
  if (typeof amount !== "number" || !(amount >= 0)) throw new TypeError(`${name} must be a number, 0 or more`);
}

/** Adds `waiter` to the set `waiters` and gives it `resolve` and `reject`. It leaves when it is settled or expires. */
export function waitAmong(waiters, waiter, timeoutMs, expired) {
  checkAmount("timeout", timeoutMs);
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => waiter.reject(expired()), Math.min(timeoutMs, LONGEST_TIMER_MS));
    const leaving = (settle) => (outcome) => {
      clearTimeout(timer);
      waiters.delete(waiter);
      settle(outcome);
    };
    waiters.add(Object.assign(waiter, { resolve: leaving(resolve), reject: leaving(reject) }));
  });
}
