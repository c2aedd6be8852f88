import { Notifier } from "../base/async.js";
import { KeyedScheduler, type Turn } from "../base/scheduler.js";
import type { Take } from "../streams/queue-calls.js";
import type { Job } from "./job.js";

/** Enough for the next takes, while more are read. */
const ENOUGH_READY = 1024;
/** Jobs that are running, or that keep their key until a retry. */
const MAX_TAKEN = 100_000;
const JOB_OVERHEAD_BYTES = 400;

export function isSuspect({ state }: Job, attempts: number): boolean {
  return state.lapsed === true && state.attempts + 1 === attempts;
}

/** The due jobs that are in memory, and which of them may be taken. */
export class Lineup {
  /** Told when a job may have become ready. */
  readonly readied = new Notifier();
  readonly #scheduler = new KeyedScheduler<Job>(() => {
    this.#readyCount++;
    this.readied.notify();
  });
  /** Ready, but passed over by workers that were running one already. */
  readonly #suspects: Turn<Job>[] = [];
  #readyCount = 0;
  #takenCount = 0;
  #bytes = 0;

  constructor(private readonly limitBytes: () => number) {}

  get hasRoom(): boolean {
    return this.#readyCount < ENOUGH_READY && this.#takenCount < MAX_TAKEN && this.#bytes < this.limitBytes();
  }

  /** The next job has had no attempt, and holds up no key. */
  get isNextFresh(): boolean {
    const job = this.#scheduler.next;
    return job?.record !== undefined && job.state.attempts === 0 && job.state.lane === undefined;
  }

  hasReady(allowsSuspect: boolean): boolean {
    return this.#readyCount > 0 || (allowsSuspect && this.#suspects.length > 0);
  }

  /** One that has kept its key is first of that key again. */
  add(job: Job): void {
    this.#bytes += job.state.size + JOB_OVERHEAD_BYTES;
    if (job.turn) this.#scheduler.putBack(job.turn);
    else this.#scheduler.add(job.state.lane, job);
  }

  /** For a job that had its key before this owner came. Call it before any `add`. */
  restore(job: Job): void {
    this.add(job);
    this.take({ allowsSuspect: true, attempts: Infinity });
  }

  /** The job has its key until `release`. */
  take({ allowsSuspect, attempts }: Pick<Take, "allowsSuspect" | "attempts">): Job | undefined {
    let turn = allowsSuspect ? this.#suspects.shift() : undefined;
    while (!turn) {
      turn = this.#scheduler.take();
      if (!turn) return undefined;
      this.#readyCount--;
      if (allowsSuspect || !isSuspect(turn.item, attempts)) break;
      this.#suspects.push(turn);
      turn = undefined;
    }
    const job = turn.item;
    if (!job.turn) this.#takenCount++;
    job.turn = turn;
    this.#bytes -= job.state.size + JOB_OVERHEAD_BYTES;
    return job;
  }

  /** Undoes `take`. */
  putFirst(job: Job): void {
    this.#bytes += job.state.size + JOB_OVERHEAD_BYTES;
    if (job.turn) this.#scheduler.putFirst(job.turn);
  }

  release(job: Job): void {
    if (!job.turn) return;
    this.#takenCount--;
    this.#scheduler.finish(job.turn);
    job.turn = undefined;
  }
}
