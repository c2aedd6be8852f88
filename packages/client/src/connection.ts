import type { ConnectionOptions } from "node:tls";
import type { Context } from "@tierline/core";
import {
  API_ROOT,
  codeOf,
  FRAMES_TYPE,
  hasCode,
  HEARTBEAT_MS,
  ignore,
  invalidArgument,
  isRetryable,
  Limiter,
  messageOf,
  retry,
  TierlineError,
  untilAborted,
  type WireError,
} from "@tierline/core/light";
import { type Dispatcher, Pool } from "undici";
import { type Answer, exchange } from "./exchange.js";

export type Query = Record<string, string | number | boolean | readonly string[] | undefined>;

export interface Call {
  operation: string;
  query?: Query;
  /** Makes it a POST. */
  frame?: Buffer;
  signal?: AbortSignal;
  /** By default the connection's `retryTimeoutMs`, from now. */
  retryUntil?: number;
  /** Ends the retries sooner. Unlike `signal`, it lets a try finish. */
  shouldGiveUp?: () => boolean;
  /** For work that takes as long as it takes, such as a flush. */
  patient?: boolean;
}

export interface Change extends Call {
  /** `repeated` is true if an earlier try may have taken effect. */
  body: (repeated: boolean) => Buffer;
  /** The change cannot be recognised when it is sent again. */
  unrepeatable?: boolean;
}

const SILENCE_TIMEOUT_MS = 3 * HEARTBEAT_MS;
const MAX_CONNECTIONS = 256;
/** Each read that follows takes a connection. A burst of those would keep heartbeats waiting, at both ends. */
const MAX_OPENING_READS = 32;
/** One that is slow to open, as on a shard without an owner, holds up the next for no longer. */
const MAX_OPENING_MS = 2000;
const NEVER_SENT = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"];
/** Refusals that say nothing about an earlier try. */
const NOT_LOOKED_AT = [
  "SERVER_UNAVAILABLE",
  "UNAUTHORIZED",
  "FORBIDDEN",
  "STORAGE_FULL",
  "LOG_FAILED",
  "INTERNAL_ERROR",
];

/** Requests to one server, with their retries. */
export class Connection {
  readonly context: Context;
  readonly #pool: Pool;
  /** Has no limit, or reads that follow would keep every other call waiting. */
  readonly #patientPool: Pool;
  readonly #opening = new Limiter(MAX_OPENING_READS);
  readonly #origin: string;
  readonly #root: string;
  readonly #headers: Record<string, string> = { "content-type": FRAMES_TYPE };
  readonly #retryTimeoutMs: number;
  readonly #signal: AbortSignal | undefined;
  readonly #drop = (): void => void this.close();
  readonly #failUnavailable = (cause: unknown): Promise<never> => Promise.reject(this.unavailable(cause));

  constructor(
    url: URL,
    options: { token?: string; tls?: ConnectionOptions; retryTimeoutMs: number; signal?: AbortSignal },
    context: Context,
  ) {
    this.context = context;
    this.#origin = url.origin;
    this.#root = url.pathname.replace(/\/$/, "") + API_ROOT;
    this.#retryTimeoutMs = options.retryTimeoutMs;
    this.#signal = options.signal;
    this.#signal?.addEventListener("abort", this.#drop);
    const shared = { connect: { ...options.tls }, bodyTimeout: SILENCE_TIMEOUT_MS };
    this.#pool = new Pool(url.origin, {
      ...shared,
      headersTimeout: SILENCE_TIMEOUT_MS,
      connections: MAX_CONNECTIONS,
    });
    this.#patientPool = new Pool(url.origin, { ...shared, headersTimeout: 0 });
    if (options.token) this.#headers.authorization = `Bearer ${options.token}`;
  }

  /** When a call that is made now stops being retried. */
  deadline(): number {
    return this.context.clock.monotonic() + this.#retryTimeoutMs;
  }

  get<T>(call: Call): Promise<T> {
    return this.retrying(call, () => this.#ask<T>(call, call.frame));
  }

  /** A failure means that nothing changed, unless it is OUTCOME_UNKNOWN. */
  async change<T>(change: Change): Promise<T> {
    let repeated = false;
    try {
      return await this.retrying(change, async () => {
        try {
          return await this.#ask<T>(change, change.body(repeated));
        } catch (error) {
          repeated ||= mayHaveTakenEffect(error);
          if (repeated && change.unrepeatable) throw outcomeUnknown(error);
          throw error;
        }
      });
    } catch (error) {
      throw repeated && !isVerdict(error) ? outcomeUnknown(error) : error;
    }
  }

  retrying<T>(
    { signal, retryUntil = this.deadline(), shouldGiveUp }: Partial<Call>,
    work: (attempt: number) => Promise<T>,
  ): Promise<T> {
    const { clock, random, logger } = this.context;
    // A call that would not wait for a server that is away still waits its turn at one that is there.
    const turnUntil = retryUntil === 0 ? this.deadline() : retryUntil;
    const shouldRetry = (error: unknown): boolean =>
      isPassing(error) &&
      clock.monotonic() < (hasCode(error, "RATE_LIMITED") ? turnUntil : retryUntil) &&
      !this.#signal?.aborted &&
      !shouldGiveUp?.();
    const onRetry = (err: unknown): void => logger.debug({ err }, "Trying the server again");
    return retry({ attempts: Infinity, maxDelayMs: 1000, shouldRetry, onRetry, signal, clock, random }, work);
  }

  /** One try. The caller must read the body to its end, or abort the signal. */
  async request(call: Call): Promise<Dispatcher.ResponseData> {
    const response = await this.#poolFor(call)
      .request({ ...this.#requestFor(call, call.frame), signal: call.signal })
      .catch(this.#failUnavailable);
    const { statusCode, body } = response;
    if (statusCode === 200) return response;
    throw this.#refusal({ statusCode, text: await body.text().catch(this.#failUnavailable) });
  }

  /** As `request`, for a read that follows. Only a few are opened at a time. */
  follow(call: Call): Promise<Dispatcher.ResponseData> {
    const opened = new Promise<Dispatcher.ResponseData>((resolve, reject) => {
      void this.#opening.run(async () => {
        if (call.signal?.aborted) return;
        let cancel = ignore;
        await new Promise<void>((makeWay) => {
          cancel = this.context.clock.setTimer(makeWay, MAX_OPENING_MS);
          void this.request(call).then(resolve, reject).then(makeWay);
        });
        cancel();
      });
    });
    return untilAborted(opened, call.signal);
  }

  unavailable(cause: unknown): TierlineError {
    return new TierlineError(
      "SERVER_UNAVAILABLE",
      `No answer from ${this.#origin} (${messageOf(cause) || codeOf(cause)}). Check the URL, and that the server runs.`,
      { cause, retryable: true },
    );
  }

  async close(): Promise<void> {
    this.#signal?.removeEventListener("abort", this.#drop);
    await Promise.all([this.#pool.destroy(), this.#patientPool.destroy()]);
  }

  /** One try of a call whose answer is JSON. */
  async #ask<T>(call: Call, body: Buffer | undefined): Promise<T> {
    const answer = await exchange(this.#poolFor(call), this.#requestFor(call, body), call.signal).catch(
      this.#failUnavailable,
    );
    if (answer.statusCode !== 200) throw this.#refusal(answer);
    return this.#json<T>(answer);
  }

  #poolFor({ patient }: Call): Pool {
    return patient ? this.#patientPool : this.#pool;
  }

  #requestFor({ operation, query = {} }: Call, body: Buffer | undefined): Dispatcher.DispatchOptions {
    const path = `${this.#root}${operation}?${formatQuery(query)}`;
    return { method: body ? "POST" : "GET", path, headers: this.#headers, body };
  }

  #refusal(answer: Answer): TierlineError {
    const { error } = this.#json<{ error?: WireError }>(answer);
    return error?.code ? fromWire(error) : this.#foreignAnswer(answer.statusCode);
  }

  #json<T>({ text, statusCode }: Answer): T {
    try {
      return JSON.parse(text) as T;
    } catch {
      throw this.#foreignAnswer(statusCode);
    }
  }

  /** From a proxy, or from some other service. */
  #foreignAnswer(status: number): TierlineError {
    return new TierlineError(
      "SERVER_UNAVAILABLE",
      `The answer from ${this.#origin} (HTTP ${status}) is not Tierline's. Check the URL, and any proxy on the way.`,
      { retryable: status >= 500 || status === 429 },
    );
  }
}

export function fromWire({ code, message, retryable, details }: WireError): TierlineError {
  return new TierlineError(code as Uppercase<string>, message, { retryable, details });
}

/** Another server process, or this one a moment later, may do better. */
function isPassing(error: unknown): boolean {
  // The transaction may be one that a later call of this client's is to decide, which retries would hold up.
  if (hasCode(error, "TRANSACTION_PENDING")) return false;
  return isRetryable(error) || hasCode(error, "STORE_CLOSED", "NOT_PRIMARY");
}

function mayHaveTakenEffect(error: unknown): boolean {
  if (hasCode(error, "SERVER_UNAVAILABLE")) return !hasCode((error as Error).cause, ...NEVER_SENT);
  return hasCode(error, "NOT_PRIMARY", "TIMEOUT", "OUTCOME_UNKNOWN");
}

/** The server looked at the change, found no earlier try of it, and said no; or it said that it cannot tell. */
function isVerdict(error: unknown): boolean {
  return !isPassing(error) && !hasCode(error, ...NOT_LOOKED_AT);
}

export function outcomeUnknown(cause: unknown): TierlineError {
  return new TierlineError(
    "OUTCOME_UNKNOWN",
    `The change may or may not have taken effect: look before you repeat it. ${messageOf(cause)}`,
    { cause },
  );
}

function formatQuery(query: Query): string {
  try {
    return Object.entries(query)
      .flatMap(([key, values = []]) => [values].flat().map((value) => `${key}=${encodeURIComponent(value)}`))
      .join("&");
  } catch {
    throw invalidArgument("The text holds half of a surrogate pair. Give well-formed text.");
  }
}
