// Every bound and delay of the client. Those marked "protocol" are set by docs/protocol.md.

export const MESSAGE_BYTES = 16 * 2 ** 20; // protocol
export const WINDOW_MESSAGES = 500; // protocol
export const WINDOW_BYTES = 4 * 2 ** 20; // protocol
export const GREET_MS = 2000; // protocol
export const HEARTBEAT_MS = 1000; // protocol

// Together these keep a batch under MESSAGE_BYTES, whatever its last event holds.
export const TEXT_UNITS = 8192; // protocol: 4,096 characters, each of up to two UTF-16 units
export const EVENT_FIELDS = 200;
export const BATCH_EVENTS = 16_384;
export const BATCH_BYTES = 2 ** 20;

export const BATCH_MS = 5; // how long an event waits for company
export const BATCH_SPAN_MS = 100; // a batch has one age, so this is how far an event can be misdated
export const OPEN_BATCHES = 256;
export const BUFFER_BYTES = 64 * 2 ** 20;
export const MESSAGE_OVERHEAD_BYTES = 400; // the objects around a waiting message

export const WINDOW_REQUESTS = 16; // the daemon answers 256 at a time, for all its clients

export const TIMEOUT_MS = 30_000;
export const LINGER_MS = 10_000;
export const REPORT_MS = 1000;
export const BYE_MS = 200;
export const POLL_MS = 50;
export const CONNECT_POLL_MS = 5;
export const CONNECT_MS = 250; // for how long a new connection is looked for that often
export const REST_MS = 5000; // then an idle socket is closed
export const SOCKETS = 256; // to one address, for all the clients of a process; ZeroMQ allows 1,023 in all
export const IDLE_MS = 100; // no daemon restarts faster
export const SILENCE_MS = 5000; // then a connection is taken for dead
export const SEEK_WORKERS_MS = 5000;
export const WORKER_TRIES = 3;
export const SHUN_WORKERS_MS = 60_000; // after all of them have failed in turn
export const LONGEST_SILENCE_MS = 60_000;
export const LONGEST_TIMER_MS = 2 ** 31 - 1; // Node fires a longer one at once
