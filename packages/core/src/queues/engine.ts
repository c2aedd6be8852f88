import { ignore, SerialQueue } from "../base/async.js";
import type { Context } from "../base/context.js";
import { deadJobRows, heldJobRows, type QueueHead } from "../streams/keyspace.js";
import { copyOf } from "../streams/pages.js";
import type { LeasedJob, Outcome, QueueCall, QueueReply, Take, TakenJob } from "../streams/queue-calls.js";
import { MAX_RUNNING_JOBS } from "./checks.js";
import { Intake } from "./intake.js";
import type { Job } from "./job.js";
import { JobLeases } from "./job-leases.js";
import { type Journal, type QueueSite, ROWS_PER_WRITE, scanJobs } from "./journal.js";
import { isSuspect, Lineup } from "./lineup.js";

const MAX_TAKE_BYTES = 4 * 1024 * 1024;
/** How long a take waits for what is stored to be read. */
const CATCH_UP_MS = 1000;
const CLOCK_CHECK_MS = 10_000;
/** One that a crash may cost a job that was taken ahead, one whose failure gives that back, and the last. */
const MIN_ATTEMPTS_AHEAD = 3;

/** `undefined` where the lease lapsed. */
type Ending = readonly [job: Job, outcome: Outcome | undefined];

/**
 * One queue in one partition, at the owner of its shard. It decides in memory, and answers once the rows agree.
 * When a write fails it is thrown away, and the next engine starts from the rows.
 */
export class Engine {
  readonly #lineup: Lineup;
  readonly #intake: Intake;
  readonly #leases: JobLeases;
  /** Jobs that keep their key until they are tried again, each with what cancels its timer. */
  readonly #resting = new Map<Job, () => void>();
  readonly #waits = new Map<string, AbortController>();
  readonly #redrives = new SerialQueue();

  constructor(
    private readonly site: QueueSite,
    private readonly journal: Journal,
    held: readonly Job[],
    limitBytes: () => number,
    private readonly context: Context,
  ) {
    this.#lineup = new Lineup(limitBytes);
    this.#intake = new Intake(site, journal, this.#lineup, context);
    this.#leases = new JobLeases(context.clock, (jobs) => void this.#lapse(jobs).catch(ignore));
    for (const job of held) this.#lineup.restore(job);
    for (const job of held) {
      if (job.state.lease === undefined) this.#rest(job, job.state.retryAt ?? 0);
      else this.#leases.add(job, context.clock.monotonic());
    }
    journal.stopped.addEventListener("abort", () => {
      this.#leases.close();
      for (const cancel of this.#resting.values()) cancel();
      for (const wait of this.#waits.values()) wait.abort();
    });
    this.#intake.run().catch((error: unknown) => journal.stop(error));
  }

  static async start(
    site: QueueSite,
    journal: Journal,
    limitBytes: () => number,
    context: Context,
  ): Promise<Engine> {
    return new Engine(site, journal, await scanJobs(site, heldJobRows), limitBytes, context);
  }

  get head(): Readonly<QueueHead> {
    return this.journal.head;
  }

  get isUsable(): boolean {
    return !this.journal.stopped.aborted && !this.#intake.hasClockGoneBack;
  }

  get hasWorkers(): boolean {
    return this.#leases.size > 0 || this.#waits.size > 0;
  }

  get workers(): string[] {
    const holders = this.#leases.names.map((lease) => lease.replace(/-.*/s, ""));
    return [...new Set([...holders, ...this.#waits.keys()])];
  }

  stop(reason: unknown): void {
    this.journal.stop(reason);
  }

  async exchange({ outcomes = [], renew, take }: QueueCall<"exchange">): Promise<QueueReply<"exchange">> {
    const lost: LeasedJob[] = renew?.jobs.filter((job) => !this.#leases.renew(job, renew.leaseMs)) ?? [];
    const endings: Ending[] = [];
    const unheardOf = (take ? this.#leases.offsetsOf(take.lease) : []).map(
      (offset): Outcome => ({ as: "unstarted", offset, lease: take?.lease ?? "" }),
    );
    for (const outcome of [...outcomes, ...unheardOf]) {
      const job = this.#leases.end(outcome);
      if (job) endings.push([job, outcome]);
      else lost.push({ offset: outcome.offset, lease: outcome.lease });
    }
    const ending = this.#endAll(endings);
    if (ending) await ending;
    if (take && outcomes.length === 0 && !this.#hasReady(take.allowsSuspect)) await this.#catchUp(take);
    const jobs = take ? this.#take(take) : [];
    await this.journal.commit();
    return { jobs, lost, hasMore: this.#hasReady(false) };
  }

  async wait({ waiter, waitMs, allowsSuspect, barrier }: QueueCall<"wait">): Promise<boolean | number> {
    const over = new AbortController();
    const cancel = this.context.clock.setTimer(() => over.abort(), waitMs, { background: true });
    this.#waits.get(waiter)?.abort();
    this.#waits.set(waiter, over);
    try {
      while (waitMs > 0 && !over.signal.aborted && !this.journal.stopped.aborted) {
        if (this.#hasReady(allowsSuspect)) return true;
        if (this.#intake.problem !== undefined) throw this.#intake.problem;
        const heldUpBy = this.#intake.barrier ?? barrier;
        if (heldUpBy !== undefined && heldUpBy !== barrier) return heldUpBy;
        await this.#lineup.readied.wait(over.signal);
      }
      return false;
    } finally {
      cancel();
      if (this.#waits.get(waiter) === over) this.#waits.delete(waiter);
    }
  }

  async amend(change: Partial<Pick<QueueHead, "paused" | "passed">>): Promise<void> {
    Object.assign(this.journal.head, change);
    this.#intake.wake();
    this.#lineup.readied.notify();
    await this.journal.commit();
  }

  redrive(offsets: readonly number[] | undefined): Promise<number> {
    const wanted = offsets && new Set(offsets);
    return this.#redrives.run(async () => {
      let count = 0;
      for (let after: string | undefined; ; ) {
        await this.journal.commit();
        const dead = await scanJobs(this.site, deadJobRows, { after, limit: ROWS_PER_WRITE });
        after = dead.at(-1)?.key;
        if (after === undefined) return count;
        const since = Math.floor(this.context.clock.now());
        for (const job of dead.filter(({ offset }) => wanted?.has(offset) ?? true)) {
          job.state = { ...job.state, attempts: 0, lapsed: undefined, since };
          this.#intake.postpone(job, since);
          count++;
        }
      }
    });
  }

  #hasReady(allowsSuspect: boolean): boolean {
    return this.#canHandOut() && this.#lineup.hasReady(allowsSuspect);
  }

  #canHandOut(): boolean {
    return !this.journal.head.paused && this.#leases.size < MAX_RUNNING_JOBS;
  }

  /** So that a take finds what was appended before it. */
  async #catchUp({ allowsSuspect }: Take): Promise<void> {
    const { system, stream } = this.site;
    const end = (await system.describe(stream)).nextSequenceNumber;
    const over = new AbortController();
    const cancel = this.context.clock.setTimer(() => over.abort(), CATCH_UP_MS);
    while (!over.signal.aborted && !this.#lineup.hasReady(allowsSuspect) && this.#intake.isBehind(end))
      await this.#intake.stepped.wait(over.signal);
    cancel();
  }

  #take({ lease, leaseMs, count, ahead = 0, attempts, allowsSuspect, inTransaction }: Take): TakenJob[] {
    const jobs: TakenJob[] = [];
    const now = this.context.clock.monotonic();
    const wanted = { allowsSuspect, attempts };
    const most = count + (attempts < MIN_ATTEMPTS_AHEAD || inTransaction ? 0 : ahead);
    for (let bytes = 0; jobs.length < most && bytes < MAX_TAKE_BYTES && this.#canHandOut(); ) {
      const isAhead = jobs.length >= count;
      if (isAhead && !this.#lineup.isNextFresh) break;
      const job = this.#lineup.take(isAhead ? { attempts, allowsSuspect: false } : wanted);
      if (!job) break;
      const { offset, record } = job;
      const { size, since, lane, lapsed, letter } = job.state;
      const taken: TakenJob = { offset, attempt: job.state.attempts + 1, record };
      if (isSuspect(job, attempts)) [taken.isSuspect, wanted.allowsSuspect] = [true, false];
      // In the order of the schema, since conditions on rows compare text.
      const state = {
        size,
        since,
        attempts: taken.attempt,
        lane,
        lapsed,
        ahead: taken.attempt > 1 ? job.state.ahead : isAhead || undefined,
        letter,
        lease,
        leaseMs,
        inTransaction,
      };
      const row = this.journal.hold(job, state);
      if (inTransaction) taken.row = row;
      if (!record) taken.letter = letter;
      job.record = isAhead && record ? copyOf(record) : undefined;
      this.#intake.pass(offset);
      this.#leases.add(job, now);
      jobs.push(taken);
      bytes += size;
    }
    this.#intake.wake();
    return jobs;
  }

  async #lapse(jobs: readonly Job[]): Promise<void> {
    const fields = { stream: this.site.stream.name, group: this.site.group, jobs: jobs.length };
    this.context.logger.warn(fields, "A worker fell silent, and its jobs are tried again");
    await this.#endAll(jobs.map((job) => [job, undefined]));
    await this.journal.commit();
  }

  /** Synchronous, unless a transaction could still finish one of the jobs. */
  #endAll(endings: readonly Ending[]): Promise<unknown> | undefined {
    const wasFull = this.#leases.size + endings.length >= MAX_RUNNING_JOBS;
    const revoking: Promise<void>[] = [];
    const unstarted: Job[] = [];
    for (const [job, outcome] of endings) {
      if (job.record && outcome?.as === "unstarted") unstarted.unshift(job);
      else if (job.state.inTransaction && outcome?.as !== "committed")
        revoking.push(this.#revoke(job, outcome));
      else this.#end(job, outcome);
    }
    for (const job of unstarted) this.#putFirst(job);
    this.#intake.wake();
    if (wasFull) this.#lineup.readied.notify();
    return revoking.length > 0 ? Promise.all(revoking) : undefined;
  }

  /** A job that was taken ahead in vain keeps its place in the line. */
  #putFirst(job: Job): void {
    job.state = { ...job.atRest, attempts: 0, ahead: undefined };
    this.journal.postpone(job, 0);
    this.#lineup.putFirst(job);
  }

  async #revoke(job: Job, outcome: Outcome | undefined): Promise<void> {
    if (await this.journal.revoke(job)) this.#end(job, outcome);
    else this.#lineup.release(job);
  }

  #end(job: Job, outcome: Outcome | undefined): void {
    if (outcome?.as === "dropped") this.#intake.countDropped(1);
    if (outcome?.as === "finished" || outcome?.as === "dropped") this.journal.remove(job);
    else if (outcome?.as === "dead") {
      job.state = { ...job.atRest, letter: outcome.letter };
      this.journal.bury(job);
    } else if (outcome?.as !== "committed") {
      job.state = job.atRest;
      if (outcome?.as === "unstarted") job.state.attempts--;
      else job.state.lapsed = outcome ? undefined : true;
      if (outcome?.as === "failed" && job.state.ahead) {
        // It fails without killing its worker, so it was hardly what ended an attempt that it may never have had.
        if (job.state.attempts > 1) job.state.attempts--;
        job.state.ahead = undefined;
      }
      const retryAt = outcome?.as === "failed" ? outcome.retryAt : 0;
      if (job.state.lane !== undefined) {
        this.journal.hold(job, { ...job.state, retryAt });
        return this.#rest(job, retryAt);
      }
      this.#intake.postpone(job, retryAt);
    }
    this.#lineup.release(job);
  }

  #rest(job: Job, until: number): void {
    const { clock } = this.context;
    const waitMs = Math.min(until - clock.now(), CLOCK_CHECK_MS);
    this.#resting.delete(job);
    if (this.journal.stopped.aborted) return;
    if (waitMs <= 0) return this.#intake.retry(job);
    this.#resting.set(
      job,
      clock.setTimer(() => this.#rest(job, until), waitMs, { background: true }),
    );
  }
}
