import { setMaxListeners } from "node:events";
import { Notifier } from "../base/async.js";
import { asBuffer } from "../base/bytes.js";
import { invariant } from "../base/errors.js";
import type { Assignment, TopicRecord } from "../topics/contract.js";
import type { Committer } from "./committer.js";
import { type HandlingOptions, recordHandler } from "./record-handler.js";
import type { Task } from "./slots.js";

/** How far one partition reads ahead of its slowest keys. */
const MAX_PENDING_RECORDS = 4096;
const MAX_PENDING_BYTES = 32 * 1024 * 1024;
/** And only this far while some lack nothing but a slot: a record that waits long is dear to the garbage collector. */
const AMPLE_RECORDS = 256;
/** While there is work for the slots, the reader is woken for this many records at a time. */
const REFILL_RECORDS = 32;

/** A record's first attempt, and the next record of its key. */
interface KeyedTask extends Task {
  next: KeyedTask | undefined;
}

/** One record at a time. */
export async function inPartitionOrder(
  assignment: Assignment,
  committer: Committer,
  options: HandlingOptions,
): Promise<void> {
  const { revoked } = assignment;
  const handler = recordHandler(assignment, revoked, options);
  const { pacer } = options;
  // Asking the signal would cost more than a quick handler.
  let isRevoked = revoked.aborted;
  revoked.addEventListener("abort", () => (isRevoked = true));
  let done = 0;

  // On its own and indexed: each `await` saves and restores its function's state, iterators included.
  async function handleAll(records: readonly TopicRecord[]): Promise<void> {
    for (done = 0; done < records.length; done++) {
      const record = records[done] as TopicRecord;
      committer.advance(record.offset);
      if (pacer.isDue()) await pacer.breathe();
      if (isRevoked) return;
      try {
        const result = handler.begin(record);
        if (result !== undefined) await (result as Promise<unknown>);
      } catch (error) {
        await handler.recover(record, error);
      }
    }
  }

  for await (const { records, nextOffset } of assignment.batches()) {
    // It holds nothing back, but tells the committer that the partition is not idle.
    const busy = committer.hold(nextOffset);
    try {
      await handleAll(records);
      if (done < records.length) return;
      committer.advance(nextOffset);
    } finally {
      busy.release();
      options.counters.records.add(done);
    }
  }
}

/** One record at a time for each key. Records without a key are in no order. */
export async function inKeyOrder(
  assignment: Assignment,
  committer: Committer,
  options: HandlingOptions,
): Promise<void> {
  const { slots } = options;
  invariant(slots, "key order has a limit on its handlers");
  const stop = new AbortController();
  const stopped = stop.signal;
  setMaxListeners(0, stopped);
  let furthestStarted = -1n;
  /** Set with `stopped`: the records from here on are left to the next owner. */
  let cutoff: bigint | undefined;

  function stopAt(offset: bigint, reason: unknown): void {
    if (cutoff === undefined || offset < cutoff) cutoff = offset;
    stop.abort(reason);
  }

  function admit({ offset }: TopicRecord): void {
    if (cutoff !== undefined && offset >= cutoff) throw stopped.reason;
    if (offset > furthestStarted) furthestStarted = offset;
  }

  // What waits below a started record still runs, or the next owner would repeat all that lies above it.
  const revoke = (): void => stopAt(furthestStarted, assignment.revoked.reason);
  const abandon = (): void => stopAt(0n, assignment.revoked.reason);
  assignment.revoked.addEventListener("abort", revoke);
  assignment.lost.addEventListener("abort", abandon);
  const handler = recordHandler(assignment, stopped, options, admit);
  /** The last unfinished record of each key. */
  const tails = new Map<string, KeyedTask>();
  const progress = new Notifier();
  const pending = { records: 0, bytes: 0, forSlots: 0 };
  const isFull = (): boolean =>
    pending.records >= (pending.forSlots > 0 ? AMPLE_RECORDS : MAX_PENDING_RECORDS) ||
    pending.bytes >= MAX_PENDING_BYTES;

  const start = (task: Task): void => {
    pending.forSlots++;
    slots.submit(task);
  };

  const submit = (record: TopicRecord): void => {
    const { value, offset } = record;
    const key = record.key && asBuffer(record.key).toString("latin1");
    const hold = committer.hold(offset);
    const leave = (): void => {
      pending.bytes -= value.length;
      if (--pending.records % REFILL_RECORDS === 0 || pending.forSlots === 0) progress.notify();
      if (task.next) start(task.next);
      else if (key !== undefined) tails.delete(key);
      // Or one task that has grown old would keep all later ones of its key from being collected young.
      task.next = undefined;
    };
    const resolve = (): void => {
      hold.release();
      options.counters.records.add(1);
      leave();
    };
    const task: KeyedTask = {
      next: undefined,
      work() {
        if (--pending.forSlots === 0) progress.notify();
        return handler.beginInSlot(record);
      },
      resolve,
      reject: (firstError) =>
        void handler.recover(record, firstError).then(resolve, (error: unknown) => {
          // No later record may start: it could have the same key.
          stopAt(offset, error);
          leave();
        }),
    };
    pending.records++;
    pending.bytes += value.length;
    const previous = key === undefined ? undefined : tails.get(key);
    if (key !== undefined) tails.set(key, task);
    if (previous) previous.next = task;
    else start(task);
  };

  async function feed(): Promise<void> {
    for await (const { records, nextOffset } of assignment.batches()) {
      for (const record of records) {
        committer.advance(record.offset);
        while (isFull()) await progress.wait();
        if (stopped.aborted) return;
        submit(record);
      }
      committer.advance(nextOffset);
    }
  }

  // The read may be waiting for a record, and ends with the assignment.
  feed().then(revoke, (error) => stopAt(furthestStarted, error));
  await new Notifier().wait(stopped);
  const cancel = options.context.clock.setTimer(abandon, options.drainTimeoutMs / 2);
  while (pending.records > 0) await progress.wait();
  cancel();
  throw stopped.reason;
}
