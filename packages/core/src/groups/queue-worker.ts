import { deferred, ignore, sleep } from "../base/async.js";
import { randomId } from "../base/clock.js";
import { codeOf, hasCode, messageOf, TierlineError } from "../base/errors.js";
import { backoffMs } from "../base/retry.js";
import type { QueueOrdering } from "../streams/queue-calls.js";
import { FATAL_CODES } from "../topics/consumer.js";
import type { MembershipOptions, Subscription } from "../topics/contract.js";
import { POLL_MS, type TopicQueue } from "../topics/queue.js";
import { Source } from "./queue-source.js";
import { Attempt, type JobOptions } from "./run-job.js";

const RENEWALS_PER_LEASE = 3;
/** The longest that a growth of the topic goes unnoticed. */
const MAX_TICK_MS = 3000;
/** How long a stop without jobs waits for owners that do not answer. */
const FAREWELL_MS = 3000;
/** A job that is quicker than this costs less than the write that takes it, so such jobs are taken ahead. */
const QUICK_MS = 1;
/** One is taken ahead for so many quick ones in a row, since each slow one costs a write to give them back. */
const QUICK_JOBS_PER_AHEAD = 4;
const MAX_AHEAD = 32;
/** How long a job that was taken ahead waits for a slow one, before other workers may have it. */
const MAX_AHEAD_MS = 50;

export interface QueueWorkerOptions extends JobOptions {
  concurrency: number;
  exactlyOnce: boolean;
  leaseMs: number;
  drainTimeoutMs: number;
  ordering: QueueOrdering;
  startAt: MembershipOptions["startAt"];
}

/** Takes as many jobs as it has room for, from any partition. The call that reports the last ones takes the next. */
export class QueueWorker {
  readonly subscription: Subscription;
  readonly #id: string;
  readonly #sources: Source[] = [];
  /** Those that may have jobs, in the order in which they get room. */
  readonly #promising = new Set<Source>();
  /** Those whose owner has something to be told. */
  readonly #owed = new Set<Source>();
  readonly #done = deferred();
  readonly #ended = new AbortController();
  #room: number;
  #takes = 0;
  #quickInARow = 0;
  #isScheduled = false;
  #isLooking = false;
  #stoppedAt: number | undefined;
  #cancelTick = ignore;

  constructor(
    private readonly queue: TopicQueue,
    private readonly options: QueueWorkerOptions,
  ) {
    this.#id = randomId(options.context.random);
    this.#room = options.concurrency;
    const partitions = (): number[] =>
      this.#ended.signal.aborted ? [] : this.#sources.map((each) => each.partition);
    this.subscription = {
      get partitions() {
        return partitions();
      },
      done: this.#done.promise,
      stop: () => this.#stop(),
    };
    this.#tick();
  }

  #schedule(): void {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    // Jobs that end in one turn share one write.
    this.options.context.clock.defer(() => {
      this.#isScheduled = false;
      if (!this.#ended.signal.aborted) this.#dispatch();
    });
  }

  #dispatch(): void {
    let left = this.#promising.size;
    for (const source of this.#stoppedAt === undefined ? this.#promising : []) {
      if (this.#room === 0) break;
      if (!source.isExchanging) void this.#exchange(source, Math.ceil(this.#room / left));
      left--;
    }
    for (const source of this.#owed) if (!source.isExchanging) void this.#exchange(source, 0);
    if (this.#stoppedAt !== undefined && this.#sources.every(({ isIdle }) => isIdle)) this.#end();
  }

  async #exchange(source: Source, count: number): Promise<void> {
    const { leaseMs, attempts, exactlyOnce, context } = this.options;
    const { ended, unanswered } = source;
    const lease = unanswered ?? `${this.#id}-${++this.#takes}`;
    const ahead = Math.min(MAX_AHEAD, Math.floor(this.#quickInARow / QUICK_JOBS_PER_AHEAD));
    const take =
      count > 0 || unanswered
        ? {
            lease,
            leaseMs,
            count,
            ahead: count > 0 && source.ahead.length === 0 ? ahead : 0,
            attempts,
            allowsSuspect: !source.suspect,
            inTransaction: exactlyOnce || undefined,
          }
        : undefined;
    const validUntil = context.clock.monotonic() + leaseMs;
    source.ended = [];
    source.isExchanging = true;
    this.#owed.delete(source);
    if (count > 0) this.#promising.delete(source);
    this.#room -= count;
    try {
      const outcomes = ended.map(([, outcome]) => outcome);
      const reply = await this.queue
        .call(source.partition, { type: "exchange", outcomes, take })
        .finally(() => {
          this.#room += count;
        });
      [source.failures, source.unanswered] = [0, undefined];
      source.lose(reply.lost);
      for (const [attempt] of ended) source.attempts.delete(attempt);
      const mayStart = this.#stoppedAt === undefined && context.clock.monotonic() < validUntil;
      const taken = reply.jobs.map((job) => new Attempt(source.partition, job, lease, validUntil));
      for (const attempt of taken) source.attempts.add(attempt);
      if (mayStart) {
        if (taken.length > count) this.#keepAhead(source, taken.splice(count), validUntil);
        for (const attempt of taken) void this.#run(source, attempt);
      } else this.#giveBack(source, taken);
      if (reply.hasMore) this.#promising.add(source);
      else if (count > 0) void this.#wait(source);
    } catch (error) {
      source.ended = [...ended, ...source.ended];
      source.unanswered = take?.lease;
      this.#schedule();
      await this.#recover(source, error);
      this.#promising.add(source);
      if (source.ended.length > 0 || source.unanswered) this.#owed.add(source);
    }
    source.isExchanging = false;
    this.#schedule();
  }

  /** Goes on with the jobs that were taken ahead. */
  async #run(source: Source, first: Attempt): Promise<void> {
    const { clock } = this.options.context;
    this.#room--;
    for (let attempt: Attempt | undefined = first; attempt; attempt = this.#nextAhead(source)) {
      const startedAt = clock.monotonic();
      if (attempt.job.isSuspect) source.suspect = attempt;
      try {
        const outcome = await attempt.run(this.queue, this.options);
        source.ended.push([attempt, outcome]);
        this.#owed.add(source);
      } catch (error) {
        source.attempts.delete(attempt);
        this.#report(error);
      }
      if (source.suspect === attempt) source.suspect = undefined;
      this.#quickInARow = clock.monotonic() - startedAt < QUICK_MS ? this.#quickInARow + 1 : 0;
      this.#schedule();
    }
    this.#room++;
    // Its key has passed on.
    this.#promising.add(source);
  }

  #keepAhead(source: Source, attempts: readonly Attempt[], validUntil: number): void {
    const { clock } = this.options.context;
    source.ahead.push(...attempts);
    source.aheadUntil = Math.min(clock.monotonic() + MAX_AHEAD_MS, validUntil);
    source.cancelAheadTimer = clock.setTimer(
      () => this.#giveBack(source, source.ahead.splice(0)),
      MAX_AHEAD_MS,
    );
  }

  #nextAhead(source: Source): Attempt | undefined {
    if (source.ahead.length === 0) return undefined;
    // A handler that blocks keeps the timer from running.
    if (this.#stoppedAt !== undefined || this.options.context.clock.monotonic() >= source.aheadUntil)
      this.#giveBack(source, source.ahead.splice(0));
    if (source.ahead.length <= 1) source.cancelAheadTimer();
    return source.ahead.shift();
  }

  #giveBack(source: Source, attempts: readonly Attempt[]): void {
    for (const attempt of attempts) {
      source.ended.push([attempt, { as: "unstarted", offset: attempt.job.offset, lease: attempt.lease }]);
      this.#owed.add(source);
      this.#promising.add(source);
    }
    this.#schedule();
  }

  async #wait(source: Source): Promise<void> {
    if (source.isWaiting) return;
    source.isWaiting = true;
    for (let hasJobs = false; !hasJobs && this.#stoppedAt === undefined; ) {
      const call = {
        waiter: this.#id,
        waitMs: POLL_MS,
        allowsSuspect: !source.suspect,
      } as const;
      hasJobs = await this.queue.wait(source.partition, call).catch(async (error: unknown) => {
        if (this.#stoppedAt === undefined) await this.#recover(source, error);
        return true;
      });
    }
    source.isWaiting = false;
    this.#promising.add(source);
    this.#schedule();
  }

  /** Its timer also keeps the process alive. */
  #tick(): void {
    const { leaseMs, drainTimeoutMs, context } = this.options;
    const now = context.clock.monotonic();
    const hasJobs = this.#sources.some(({ attempts }) => attempts.size > 0);
    const drainedBy =
      (this.#stoppedAt ?? Infinity) + Math.min(drainTimeoutMs, hasJobs ? Infinity : FAREWELL_MS);
    if (now >= drainedBy) return this.#end(hasJobs ? drainTimeout() : undefined);
    let next = Math.min(now + Math.min(leaseMs / RENEWALS_PER_LEASE, MAX_TICK_MS), drainedBy);
    void this.#findPartitions();
    for (const source of this.#sources) {
      next = Math.min(next, source.expire(now));
      source.renew(this.queue, now, leaseMs).catch((error: unknown) => this.#report(error));
    }
    this.#cancelTick = context.clock.setTimer(() => this.#tick(), Math.ceil(next - now));
  }

  async #findPartitions(): Promise<void> {
    const { layout } = this.queue;
    if (this.#isLooking || this.#stoppedAt !== undefined) return;
    this.#isLooking = true;
    if (this.#sources.length > 0) await layout.refresh().catch((error: unknown) => this.#report(error));
    this.#isLooking = false;
    for (const { index } of layout.partitions.slice(this.#sources.length)) {
      const source = new Source(index);
      this.#sources.push(source);
      this.#promising.add(source);
      this.#schedule();
    }
  }

  async #recover(source: Source, error: unknown): Promise<void> {
    const { clock, random } = this.options.context;
    // The partition is new, or the queue was made in a part of a local log that was lost.
    if (hasCode(error, "GROUP_NOT_FOUND") && this.#stoppedAt === undefined)
      await this.queue.join(this.options).catch((failure: unknown) => this.#report(failure));
    else this.#report(error);
    await sleep(clock, backoffMs({ random }, ++source.failures), { signal: this.#ended.signal }).catch(
      ignore,
    );
  }

  #report(error: unknown): void {
    if (this.#ended.signal.aborted) return;
    const { context, onError } = this.options;
    const fields = { topic: this.queue.layout.name, group: this.queue.group, code: codeOf(error) };
    if (hasCode(error, ...FATAL_CODES)) {
      context.logger.error({ ...fields, error: messageOf(error) }, "A consumer has stopped");
      return this.#end(error);
    }
    context.logger.warn({ ...fields, error: messageOf(error) }, "A consumer met an error");
    onError(error);
  }

  #stop(): Promise<void> {
    if (this.#stoppedAt === undefined) {
      this.#stoppedAt = this.options.context.clock.monotonic();
      this.#endWaits();
      this.#cancelTick();
      this.#tick();
      this.#schedule();
    }
    // A worker that had already ended has nothing left to fail at.
    return this.#done.promise.catch((error: unknown) => {
      if (!hasCode(error, ...FATAL_CODES)) throw error;
    });
  }

  #endWaits(): void {
    const call = { waiter: this.#id, waitMs: 0, allowsSuspect: false } as const;
    for (const { partition, isWaiting } of this.#sources)
      if (isWaiting) this.queue.wait(partition, call).catch(ignore);
  }

  #end(error?: unknown): void {
    if (this.#stoppedAt === undefined) this.#endWaits();
    this.#stoppedAt ??= this.options.context.clock.monotonic();
    this.#ended.abort();
    this.#cancelTick();
    for (const { attempts } of this.#sources) for (const attempt of attempts) attempt.interrupt(error);
    if (error === undefined) this.#done.resolve();
    else this.#done.reject(error);
  }
}

function drainTimeout(): TierlineError {
  const message =
    "Some jobs were not finished within drainTimeoutMs of the stop, and run again when their leases lapse. Make handlers heed their signal, or raise drainTimeoutMs.";
  return new TierlineError("DRAIN_TIMEOUT", message);
}
