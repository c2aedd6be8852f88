import { ignore } from "../base/async.js";
import type { Clock } from "../base/clock.js";
import type { LeasedJob } from "../streams/queue-calls.js";
import type { Job } from "./job.js";

/** The running jobs of one queue in one partition, with one timer for all. */
export class JobLeases {
  readonly #byLease = new Map<string, Map<number, Job>>();
  #checkAt = Infinity;
  #cancelTimer = ignore;
  size = 0;

  /** `onLapsed` gets jobs whose lease it has ended. */
  constructor(
    private readonly clock: Clock,
    private readonly onLapsed: (jobs: Job[]) => void,
  ) {}

  /** Under the lease in its state. */
  add(job: Job, now: number): void {
    const { lease = "", leaseMs = 0 } = job.state;
    const jobs = this.#byLease.get(lease) ?? new Map<number, Job>();
    this.#byLease.set(lease, jobs.set(job.offset, job));
    this.size++;
    this.#expire(job, now + leaseMs);
  }

  /** Returns whether the lease still held. */
  renew({ lease, offset }: LeasedJob, leaseMs: number | undefined): boolean {
    const job = this.#byLease.get(lease)?.get(offset);
    const now = this.clock.monotonic();
    // A handler that has blocked this very process renews before the timer can end its lease.
    if (!job || job.expiresAt <= now) return false;
    this.#expire(job, now + (leaseMs ?? job.state.leaseMs ?? 0));
    return true;
  }

  /** Gives the job, if the lease still held. */
  end({ lease, offset }: LeasedJob): Job | undefined {
    const jobs = this.#byLease.get(lease);
    const job = jobs?.get(offset);
    if (!jobs?.delete(offset)) return undefined;
    if (jobs.size === 0) this.#byLease.delete(lease);
    this.size--;
    return job;
  }

  get names(): string[] {
    return [...this.#byLease.keys()];
  }

  offsetsOf(lease: string): number[] {
    return [...(this.#byLease.get(lease)?.keys() ?? [])];
  }

  close(): void {
    this.#cancelTimer();
    this.#checkAt = -Infinity;
  }

  #expire(job: Job, at: number): void {
    job.expiresAt = at;
    if (at >= this.#checkAt) return;
    this.#cancelTimer();
    this.#checkAt = at;
    const waitMs = Math.ceil(at - this.clock.monotonic());
    this.#cancelTimer = this.clock.setTimer(() => this.#check(), waitMs, { background: true });
  }

  #check(): void {
    const now = this.clock.monotonic();
    const lapsed: Job[] = [];
    let next: Job | undefined;
    for (const [lease, jobs] of this.#byLease) {
      for (const job of jobs.values()) {
        if (job.expiresAt <= now) {
          this.end({ lease, offset: job.offset });
          lapsed.push(job);
        } else if (!next || job.expiresAt < next.expiresAt) next = job;
      }
    }
    this.#checkAt = Infinity;
    if (next) this.#expire(next, next.expiresAt);
    if (lapsed.length > 0) this.onLapsed(lapsed);
  }
}
