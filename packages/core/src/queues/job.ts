import { crc32 } from "node:zlib";
import { isPlanted } from "../base/faults.js";
import type { Turn } from "../base/scheduler.js";
import type { JobState } from "../streams/keyspace.js";
import type { QueueOrdering } from "../streams/queue-calls.js";
import type { SystemRecord } from "../streams/system.js";

/** An unfinished job that is in memory. */
export class Job {
  /** Of its row. One that has none lies at or beyond the head's `next`. */
  key: string | undefined;
  /** Only while it waits to be taken, or was taken ahead and so may come back. */
  record: SystemRecord | undefined;
  /** From when it is taken until its key passes on. */
  turn: Turn<Job> | undefined;
  /** Of its lease, by the monotonic clock. Renewals are not stored: a new owner grants each lease afresh. */
  expiresAt = 0;

  constructor(
    readonly offset: number,
    public state: JobState,
  ) {}

  static of(record: SystemRecord, now: number): Job {
    let size = record.value.length + (record.key?.length ?? 0);
    for (const [name, value] of record.headers) size += name.length + value.length;
    return new Job(record.sequenceNumber, { size, since: dueSince(record, now), attempts: 0 });
  }

  /** Its state without a lease or a pause. */
  get atRest(): JobState {
    const { size, since, attempts, lane, lapsed, ahead, letter } = this.state;
    return { size, since, attempts, lane, lapsed, ahead, letter };
  }
}

export function dueSince({ timestamp, deliverAt = 0 }: SystemRecord, now: number): number {
  return Math.max(0, Math.min(timestamp, now), isPlanted("ignore a job's time") ? 0 : deliverAt);
}

/** Two keys with one checksum take turns, which costs time but never order. */
export function laneOf({ key }: SystemRecord, ordering: QueueOrdering): number | undefined {
  if (ordering === "partition") return 0;
  return ordering === "key" && key ? crc32(key) : undefined;
}
