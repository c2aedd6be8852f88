import { deferred, sleep } from "../base/async.js";
import type { Context } from "../base/context.js";
import { hasCode, invalidArgument, isRetryable, messageOf, stackOf, TierlineError } from "../base/errors.js";
import { retry } from "../base/retry.js";
import { leaseLost } from "../queues/checks.js";
import type { Outcome, TakenJob } from "../streams/queue-calls.js";
import type { Row } from "../streams/system.js";
import type { TopicRecord } from "../topics/contract.js";
import { toTopicRecords } from "../topics/partition-reader.js";
import type { RetryPolicy, TopicQueue } from "../topics/queue.js";
import { Draft } from "../transactions/draft.js";
import type { TransactionalDelivery } from "./exactly-once.js";
import type { Delivery, HandlingOptions } from "./handling.js";

const BURIAL_ATTEMPTS = 6;
const PAUSE_AFTER_DOUBT_MS = 200;
const BLAMELESS_CODES = [
  "ROW_MISMATCH",
  "OUTCOME_UNKNOWN",
  "NOT_PRIMARY",
  "STORE_CLOSED",
  "TRANSACTION_ABORTED",
];

/** The second argument of a queue's handler. */
export interface JobDelivery extends Delivery {
  /** From 1. It is stored before the handler runs, so a crash or a timeout counts. */
  attempt: number;
  /** Aborts after `timeoutMs`, and when another worker may already have the job. */
  signal: AbortSignal;
  /** Once the handler has ended, this attempt has failed, and the next, if one is left, comes at that time. */
  retryAt: (time: Date | number) => void;
  /** Once the handler has ended, the job goes to the dead letters, whatever attempts are left. */
  fail: (reason: unknown) => void;
}

/** The job is finished when it returns, or when its promise resolves. */
export type JobHandler = (record: TopicRecord, delivery: JobDelivery) => unknown;

/** Runs one job under `exactlyOnce`. What it appends is stored only if this attempt finishes the job. */
export type TransactionalJobHandler = (
  record: TopicRecord,
  delivery: JobDelivery & TransactionalDelivery,
) => unknown;

export interface JobOptions extends RetryPolicy, Pick<HandlingOptions, "counters" | "onError"> {
  handler: JobHandler;
  timeoutMs?: number;
  context: Context;
}

interface Verdict {
  error: unknown;
  retryAt?: number;
  isFinal?: boolean;
}

/** One attempt at one job. */
export class Attempt {
  /** Made when it is asked for, since it costs more than the rest of a quick job. */
  #controller: AbortController | undefined;
  #verdict: Verdict | undefined;
  /** Only where the job is finished by a transaction. */
  #draft: Draft | undefined;
  #isHandling = false;
  /** Its lease may have ended. */
  isInterrupted = false;
  /** The owner has said that it has. */
  isLost = false;

  constructor(
    readonly partition: number,
    readonly job: TakenJob,
    readonly lease: string,
    /** By the monotonic clock. */
    public validUntil: number,
  ) {}

  interrupt(reason: unknown): void {
    this.isInterrupted = true;
    if (this.#isHandling) this.#abort(reason);
  }

  /** Rejects if the job could be neither run nor buried, and must be left to its lease. */
  async run(queue: TopicQueue, options: JobOptions): Promise<Outcome> {
    const { partition, job, lease } = this;
    const { offset, attempt } = job;
    const record = job.record
      ? toTopicRecords(partition, [job.record])[0]
      : await queue.revive(partition, job);
    if (!record) return { as: "dropped", offset, lease };
    let verdict: Verdict | undefined;
    if (attempt <= options.attempts) {
      // It has not run, so its signal could not tell it.
      if (this.isInterrupted) return { as: "unstarted", offset, lease };
      verdict =
        (await this.#handle(record, options)) ?? (job.row && (await this.#commit(queue, job.row, options)));
      if (!verdict) {
        options.counters.records.add(1);
        return { as: job.row ? "committed" : "finished", offset, lease };
      }
      // No job is to blame, so none may become a dead letter.
      if (job.row && hasCode(verdict.error, "TRANSACTION_UNSUPPORTED")) throw verdict.error;
      // A handler that was told to stop has not failed.
      if (this.isInterrupted) return { as: "unstarted", offset, lease };
      this.#report(verdict, queue.group, options);
    }
    const failure = verdict && {
      ...verdict,
      reason: messageOf(verdict.error),
      stack: stackOf(verdict.error),
    };
    const { clock, random } = options.context;
    // Left to its lease, the job would come back without its reason.
    const outcome = await retry({ attempts: BURIAL_ATTEMPTS, clock, random }, () =>
      queue.afterFailure({ partition, offset, lease, attempt }, record, failure, options),
    );
    if (outcome.as === "dead") {
      options.counters.records.add(1);
      options.counters.deadLetters.add(1);
    }
    return outcome;
  }

  /** Gives nothing if it succeeded. */
  async #handle(
    record: TopicRecord,
    { handler, timeoutMs, context }: JobOptions,
  ): Promise<Verdict | undefined> {
    let cancelTimer: (() => void) | undefined;
    this.#isHandling = true;
    this.#draft = this.job.row && new Draft();
    try {
      if (timeoutMs === undefined) {
        await handler(record, this.#delivery());
      } else {
        const timeUp = deferred();
        cancelTimer = context.clock.setTimer(() => {
          const message = `The job ran for longer than ${timeoutMs} ms. Make it quicker, or raise timeoutMs.`;
          const error = new TierlineError("TIMEOUT", message);
          timeUp.reject(error);
          this.#abort(error);
        }, timeoutMs);
        await Promise.race([timeUp.promise, handler(record, this.#delivery())]);
      }
      return this.#verdict;
    } catch (error) {
      return this.#verdict?.isFinal ? this.#verdict : { ...this.#verdict, error };
    } finally {
      cancelTimer?.();
      this.#draft?.drop();
      this.#isHandling = false;
    }
  }

  async #commit(
    { layout }: TopicQueue,
    row: Row,
    { context, onError }: JobOptions,
  ): Promise<Verdict | undefined> {
    const { stream } = layout.partition(this.partition);
    try {
      this.#draft?.end();
      const finish = { stream, expectedRows: [row], rows: [[row[0], null] as const] };
      await layout.host.transactions.commit(this.#draft ? [this.#draft] : [], finish);
      return undefined;
    } catch (error) {
      // No fault of the job's, and it may even be finished. The owner finds out, from its row.
      if (isRetryable(error) || hasCode(error, ...BLAMELESS_CODES)) {
        this.isInterrupted = true;
        onError(hasCode(error, "ROW_MISMATCH") ? leaseLost() : error);
        await sleep(context.clock, PAUSE_AFTER_DOUBT_MS);
      }
      return { error };
    }
  }

  #delivery(): JobDelivery {
    const signal = (): AbortSignal => (this.#controller ??= new AbortController()).signal;
    const delivery: JobDelivery = {
      attempt: this.job.attempt,
      get signal() {
        return signal();
      },
      retryAt: (time) => {
        const date = new Date(typeof time === "number" || time instanceof Date ? time : Number.NaN);
        if (Number.isNaN(date.getTime()))
          throw invalidArgument("retryAt takes a Date, or milliseconds since 1970.");
        const error = `The handler asked to be retried at ${date.toISOString()}.`;
        this.#verdict = { error, retryAt: Math.max(0, Math.ceil(Number(time))) };
      },
      fail: (error) => {
        this.#verdict = { error, isFinal: true };
      },
    };
    return this.#draft ? Object.assign(delivery, { transaction: this.#draft }) : delivery;
  }

  #report({ error, retryAt }: Verdict, group: string, { context, counters, onError }: JobOptions): void {
    if (retryAt !== undefined && typeof error === "string") return;
    const { offset, attempt } = this.job;
    const fields = {
      group,
      partition: this.partition,
      offset: String(offset),
      attempt,
      error: messageOf(error),
    };
    counters.failures.add(1);
    context.logger.warn(fields, "A handler failed");
    onError(error);
  }

  #abort(reason: unknown): void {
    (this.#controller ??= new AbortController()).abort(reason);
  }
}
