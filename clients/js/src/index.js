export { Client } from "./client.js";
export { InDoubt, Rejected, TimeoutError, UpdaterError } from "./errors.js";
export { watch } from "./watch.js";
