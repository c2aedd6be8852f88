import type { SystemRecord } from "./system.js";

// What the owner of a partition does for one queue. Any call may be sent again when its answer is lost.

export type QueueOrdering = "none" | "key" | "partition";

/** Where a dead letter lies in its topic. */
export type Letter = [partition: number, offset: number];

export interface LeasedJob {
  offset: number;
  lease: string;
}

export type Outcome = LeasedJob &
  (
    | { as: "finished" }
    /** A transaction has removed its row. */
    | { as: "committed" }
    /** Given back, and the attempt does not count. */
    | { as: "unstarted" }
    /** Retention has taken both its record and its dead letter. */
    | { as: "dropped" }
    | { as: "failed"; retryAt: number }
    | { as: "dead"; letter: Letter }
  );

export interface Take {
  /** New for each take, and its worker's id up to the first dash. One that comes again first gives back what it got before, as unstarted. */
  lease: string;
  leaseMs: number;
  count: number;
  /** Up to so many more, to start when the others end. Only jobs that can spare an attempt are given so. */
  ahead?: number;
  attempts: number;
  /**
   * A suspect is a job whose worker vanished, and that has one attempt left. A worker runs one at a time, so that a
   * job that kills it does not take the others to the dead letters with it.
   */
  allowsSuspect: boolean;
  /** The jobs will be finished by transactions, with their `row`. */
  inTransaction?: boolean;
}

export interface TakenJob {
  offset: number;
  /** From 1. Beyond `attempts`, the job is to be buried and not run. */
  attempt: number;
  isSuspect?: true;
  /** The job's record, or else the dead letter that has outlived it. */
  record?: SystemRecord;
  letter?: Letter;
  /** Expect it and remove it, to finish the job in a transaction. */
  row?: readonly [key: string, value: string];
}

/** The jobs of one queue in one partition. */
export interface QueueCounts {
  /** Due, and not with a worker. */
  waiting: number;
  /** Not yet due, because of `deliverAt` or the pause before a retry. */
  delayed: number;
  running: number;
  /** Given up on, and not given back since. */
  dead: number;
  /** Unfinished jobs that retention has removed, in all. */
  dropped: number;
  paused: boolean;
}

export interface QueueSummary extends QueueCounts {
  /** No job below it is waiting, running or keeping its key. */
  floor: number;
  /** Of the job that has been due longest, or 0. */
  ageMs: number;
}

export interface QueueCalls {
  /** Makes the queue if there is none. Without an ordering, it takes the one that the queue has. */
  join: [{ ordering?: QueueOrdering; startAt?: number; paused?: boolean }, null];
  /** One write ends the last jobs and takes the next. It never waits for a job to be appended or to fall due. */
  exchange: [
    { outcomes?: Outcome[]; renew?: { jobs: LeasedJob[]; leaseMs?: number }; take?: Take },
    /** `lost` has the outcomes and renewals whose lease had ended. */
    { jobs: TakenJob[]; lost: LeasedJob[]; hasMore: boolean },
  ];
  /**
   * Tells whether there is a job to take, and takes none. It ends an earlier wait of the same waiter. A number names
   * a growth, other than `barrier`, that holds the next jobs up until someone says `pass`.
   */
  wait: [{ waiter: string; waitMs: number; allowsSuspect: boolean; barrier?: number }, boolean | number];
  pass: [{ barrier: number }, null];
  /** Of a queue that is not there, as if it began at the first record. A read-only store answers only this call and the next. */
  count: [object, QueueSummary];
  /** The ids of those that hold a lease or wait for a job. */
  workers: [object, string[]];
  pause: [{ paused: boolean }, null];
  /** Gives how many dead jobs are waiting again. */
  redrive: [{ offsets?: number[] }, number];
  /** Forgets every job, and starts again from that offset. */
  reset: [{ to: number }, null];
  delete: [{ onlyCheck?: boolean }, null];
}

export type QueueCall<Type extends keyof QueueCalls> = { type: Type } & QueueCalls[Type][0];
export type AnyQueueCall = { [Type in keyof QueueCalls]: QueueCall<Type> }[keyof QueueCalls];

export type QueueQuestion = "wait" | "count" | "workers";
export type QueueChange = Exclude<keyof QueueCalls, QueueQuestion>;

export type QueueReply<Type extends keyof QueueCalls> = QueueCalls[Type][1];
