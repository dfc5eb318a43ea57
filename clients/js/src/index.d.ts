/// <reference lib="esnext.disposable" />

/** As a label, 200, 200n and "200" are the same. */
export type Scalar = string | number | bigint | boolean;

/** Labels and the optional fields of an event. Null and undefined are the same as leaving a field out. */
export interface Fields {
  trials?: number | bigint | null;
  exposure?: number | bigint | null;
  count?: number | bigint | null;
  sample_size?: number | bigint | null;
  sample_variance?: number | null;
  /** A Date, ISO 8601, or Unix seconds (not `Date.now()`). By default, when `observe` was called. */
  time?: Date | string | number | null;
  [label: string]: Scalar | Date | null | undefined;
}

export interface Keys {
  /** The path of this client's .key file, from `updater keygen`. */
  key?: string | URL;
  /** The path of the daemon's .pub file. */
  serverKey?: string | URL;
}

export interface Wait {
  /** Milliseconds; 30,000 unless the client was given another. */
  timeout?: number;
}

export interface ClientOptions extends Keys, Wait {
  /** Milliseconds without progress for which waiting events keep the process running; 10,000. */
  linger?: number;
  /** Memory for events that are not acknowledged yet; 64 MiB. */
  bufferBytes?: number;
  /** Hears of lost events that no flush has thrown. By default it writes a line to standard error. */
  onError?: (error: UpdaterError) => void;
}

/** Each is a Date, Unix seconds, ISO 8601, or an age such as "2h". With either, an answer is of that time alone. */
export interface Span {
  since?: Date | number | string;
  until?: Date | number | string;
}

export interface SummaryOptions extends Wait, Span {
  /** Keys that these labels do not tell apart are pooled. */
  by?: readonly string[];
  where?: Record<string, Scalar | readonly Scalar[]>;
  search?: string;
  /** A field or a label, with a leading "-" for the greatest first. */
  sort?: string;
  category?: Scalar;
  limit?: number;
  offset?: number;
}

export interface WatchOptions extends Keys {
  /** Ends the iteration. */
  signal?: AbortSignal;
  /** Where to ask when mending a gap. By default, the port that the daemon announces, on the host watched. */
  serve?: string;
  /** Milliseconds to wait for the first message, and for each answer while mending; 30,000. */
  timeout?: number;
}

/** Null where it does not exist. */
export type Figure = number | null;
/** Pass this as `F` for a categorical stream. */
export type ByCategory = Record<string, Figure>;

/** The posterior of one quantile. `upper` is null while there are too few values to bound it. */
export interface Quantile {
  median: Figure;
  lower: Figure;
  upper: Figure;
}

export interface Row<F = Figure> {
  labels: Record<string, string>;
  n: number;
  total: NonNullable<F>;
  mean: F;
  sd: F;
  median: F;
  lower: F;
  upper: F;
  /** Histogram streams only, by quantile, as in `quantiles["0.99"]`. The fields above are about the mean. */
  quantiles?: Record<string, Quantile>;
}

export interface SummaryRow<F = Figure> extends Row<F> {
  mode: F;
  mle: F;
  /** In the form that `prior` takes. */
  posterior: Record<string, unknown> | null;
  log_evidence: Figure;
  /** The range that the row covers, if one was asked for. It then has no `updated`. */
  since?: number;
  until?: number;
  /** Poisson streams only. */
  dispersion?: Figure;
  /** Unix seconds. */
  updated: Figure;
}

/** One arm of a test. A comparison is null until the arms have data in a period that they share. */
export interface Arm {
  n: number;
  total: number;
  mean: Figure;
  p_best: Figure;
  expected_loss: Figure;
  /** With `split = "any"`: the share of traffic for a Thompson bandit. */
  weight?: number;
  /** Variants only, as are the fields below. */
  p_beats_control?: Figure;
  lift?: { lower: Figure; median: Figure; upper: Figure };
  log_e?: number;
  safe_lift?: { lower: Figure; upper: Figure };
  status?: "better" | "worse" | "undecided";
  /** Only in a metric that has a guardrail. */
  guardrail?: "passed" | "breached" | "undecided";
  /** In such a metric, the users whose figure is not zero. */
  affected?: number;
}

export interface Split {
  /** By arm, in a test whose split is checked. */
  shares?: Record<string, { seen: number; intended: number }>;
  status: "ok" | "doubtful" | "mismatch" | "unchecked";
  log_e: Figure;
  mismatch: boolean;
}

/** A verdict, with the figures of the moment at which it was reached. */
export interface Decision {
  /** Unix seconds. */
  time: number;
  verdict: "winner" | "equivalent";
  winner: string | null;
  arms: Record<string, Arm>;
}

/** `request<ExperimentResult[]>("experiment", { name })` gives one for each test. */
export interface ExperimentResult {
  experiment: string;
  labels: Record<string, string>;
  /** What holds now. */
  verdict: "collecting" | "winner" | "equivalent" | "inconclusive" | "invalid";
  winner: string | null;
  /** What to do, as a word and as a sentence. */
  action: "ship" | "check" | "fix" | "stop" | "wait";
  advice: string;
  reason: string;
  split: Split;
  /** Whether the posterior figures compare within periods and allow for overdispersion, rather than use the totals. */
  adjusted: boolean;
  arms: Record<string, Arm>;
  decided: Decision | null;
  /** The last ten, with the latest last. */
  withdrawn: (Decision & { withdrawn_at: number; reason: string })[];
  /** Unix seconds, once the result is final. */
  ended: number | null;
  /** With `effect`: the share of the planned size, from 0 to 1. */
  progress?: number;
  days_left?: Figure;
  /** By name. `arms` above are those of the primary one. */
  metrics?: Record<string, { arms: Record<string, Arm> }>;
  /** By label and value. */
  segments?: Record<string, Record<string, { arms: Record<string, Arm>; split: Split }>>;
  /** With `unit`. */
  events_without_unit?: number;
  exposures_left_out?: number;
  events_dropped?: number;
  users_in_two_arms?: number;
  early_conversions?: number;
  waiting_successes?: number;
}

/** Why an alert is or is not firing. */
export interface Explanation {
  alert: string;
  stream: string;
  kind: "threshold" | "change" | "spike" | "absent" | "budget";
  rule: string;
  /** Unix seconds. */
  time: number;
  /** How many groups `where` picks, and how many of those are firing. */
  matched: number;
  firing: number;
  /** Those that are firing, then those nearest to it. Their figures differ with the kind. */
  groups: {
    labels: Record<string, string>;
    state: "firing" | "pending" | "unsure" | "learning" | "history" | "ok";
    reason: string;
    [figure: string]: unknown;
  }[];
}

export interface Status {
  streams: Record<
    string,
    { accepted: number; rejected: Record<string, number>; keys: number; [more: string]: unknown }
  >;
  [more: string]: unknown;
}

export class Client {
  /** Connects in the background. The default address is tcp://127.0.0.1:7401. */
  constructor(address?: string, options?: ClientOptions);
  /** How many events did not count, or may not have, by reason. */
  get lost(): Record<string, number>;
  /** Queues one event and returns at once. False if the client had to reject it, which is also reported. */
  observe(stream: string, value?: Scalar, fields?: Fields): boolean;
  /** Resolves once all that was observed is on disk. Throws Rejected or InDoubt once, or TimeoutError. */
  flush(options?: Wait): Promise<void>;
  /** A row for each key. It does not flush first. */
  summary<F = Figure>(stream: string, options?: SummaryOptions): Promise<SummaryRow<F>[]>;
  /** The same with only the fields named, which is quicker. */
  summary<F = Figure>(
    stream: string,
    options: SummaryOptions & { fields: readonly Exclude<keyof SummaryRow, "labels">[] },
  ): Promise<(Pick<Row, "labels"> & Partial<SummaryRow<F>>)[]>;
  /** A summary of each step of time, in order. `step` is a duration such as "5m", or seconds. */
  series<F = Figure>(
    stream: string,
    step: string | number,
    options?: Wait & Span & Pick<SummaryOptions, "by" | "where">,
  ): Promise<(Omit<SummaryRow<F>, "updated"> & { time: number; until: number })[]>;
  /** The alerts that are firing or, given either time, each notice of that range. */
  alerts(options?: Wait & Span): Promise<Record<string, unknown>[]>;
  status(options?: Wait): Promise<Status>;
  /** Where an alert's groups stand, and why. It gives at most `limit` of them, 100 by default. */
  explain(name: string, options?: Wait & Pick<SummaryOptions, "where" | "limit">): Promise<Explanation>;
  /** Flushes, and ends an experiment's tests, or those that `where` picks by the labels in `each`. */
  stop(name: string, where?: SummaryOptions["where"], options?: Wait): Promise<ExperimentResult[]>;
  /** Any request of the protocol, such as `request("experiment", { name: "button" })`. */
  request<Result = unknown>(op: string, fields?: Record<string, unknown>, options?: Wait): Promise<Result>;
  /** Flushes, and frees the sockets even if that throws. */
  close(options?: Wait): Promise<void>;
  [Symbol.asyncDispose](): Promise<void>;
}

/** The stream's whole table, at first and whenever it changes. `address` is the daemon's `publish`. */
export function watch<F = Figure>(
  address: string,
  stream: string,
  options?: WatchOptions,
): AsyncGenerator<Readonly<Row<F>>[], void, void>;

export class UpdaterError extends Error {
  /** One of the protocol's codes, or rejected, in_doubt, timeout, unsent, closed, bad_key or bad_address. */
  code: string;
}

/** Events that were waiting are kept, and still sent, unless the client is closing. */
export class TimeoutError extends UpdaterError {}

/** These events did not count. All the others did. */
export class Rejected extends UpdaterError {
  count: number;
  reasons: Record<string, { count: number; example: string }>;
}

/** The daemon forgot this client while these events were under way. They are not sent again. */
export class InDoubt extends UpdaterError {
  count: number;
  /** Rejections from the same period. */
  rejected: Rejected | undefined;
}
