import { ignore } from "../base/async.js";
import { leaseLost } from "../queues/checks.js";
import type { LeasedJob, Outcome } from "../streams/queue-calls.js";
import type { TopicQueue } from "../topics/queue.js";
import type { Attempt } from "./run-job.js";

/** A worker's dealings with one partition, and the leases that it holds there. */
export class Source {
  /** From when a job is taken until the owner has its outcome. */
  readonly attempts = new Set<Attempt>();
  ended: (readonly [Attempt, Outcome])[] = [];
  /** Taken ahead, and waiting for one of this partition's running jobs to end. */
  readonly ahead: Attempt[] = [];
  /** By the monotonic clock. Then they are given back. */
  aheadUntil = 0;
  cancelAheadTimer = ignore;
  /** Of a take that got no answer. Using it again gives its jobs back. */
  unanswered: string | undefined;
  suspect: Attempt | undefined;
  failures = 0;
  isExchanging = false;
  isWaiting = false;
  #isRenewing = false;

  constructor(readonly partition: number) {}

  get isIdle(): boolean {
    return this.attempts.size === 0 && !this.isExchanging && !this.isWaiting;
  }

  /** Interrupts the attempts whose leases have run out. Returns when the next one will. */
  expire(now: number): number {
    let next = Infinity;
    for (const attempt of this.attempts) {
      if (attempt.validUntil <= now) attempt.interrupt(leaseLost());
      else next = Math.min(next, attempt.validUntil);
    }
    return next;
  }

  /** Also those that have run out here, since a new owner grants every lease afresh. */
  async renew(queue: TopicQueue, now: number, leaseMs: number): Promise<void> {
    const attempts = [...this.attempts].filter(({ isLost }) => !isLost);
    if (attempts.length === 0 || this.#isRenewing) return;
    const jobs = attempts.map(({ job, lease }) => ({ offset: job.offset, lease }));
    this.#isRenewing = true;
    try {
      const { lost } = await queue.call(this.partition, { type: "exchange", renew: { jobs, leaseMs } });
      for (const attempt of attempts) attempt.validUntil = now + leaseMs;
      this.lose(lost);
    } finally {
      this.#isRenewing = false;
    }
  }

  lose(lost: readonly LeasedJob[]): void {
    if (lost.length === 0) return;
    const names = new Set(lost.map(({ lease, offset }) => `${lease}/${offset}`));
    for (const attempt of this.attempts) {
      if (!names.has(`${attempt.lease}/${attempt.job.offset}`)) continue;
      attempt.isLost = true;
      attempt.interrupt(leaseLost());
    }
  }
}
