import {
  encodeArguments,
  encodedSize,
  hasCode,
  type OutgoingRecord,
  randomId,
  streamsOfCall,
  TierlineError,
  toOutgoing,
  type Write,
  type WriteResult,
} from "@tierline/core/light";
import { outcomeUnknown } from "./connection.js";
import { Appends, areNew, hasOnly, Merge, type OutgoingWrite } from "./merges.js";
import type { Session } from "./session.js";

const QUEUE_BYTES = 256 * 1024 * 1024;
/** Roughly what a row takes in memory beside its text. */
const ROW_BYTES = 64;

/** Sends writes, as a producer, so that the store recognises one that comes again. */
export class Writer {
  readonly #session: Session;
  readonly #id: string;
  #serial = 0;
  #queuedBytes = 0;

  constructor(session: Session) {
    this.#session = session;
    this.#id = randomId(session.connection.context.random);
  }

  /**
   * A short way for an append that is like those that wait for its stream: what they share has been checked.
   * `undefined` for any other write.
   */
  join(write: Write | undefined): Promise<WriteResult[]> | undefined {
    if (!write?.stream || !write.records) return undefined;
    const last = this.#session.changes.lastWaiting(write.stream.name);
    if (!(last instanceof Appends) || !last.isLike(write)) return undefined;
    const records = toOutgoing(write.records);
    const size = sizeOfRecords(records);
    if (!areNew(records) || !last.hasRoomFor(size)) return undefined;
    this.#reserve(size);
    last.size += size;
    return last.add({ records });
  }

  /** All but their records must have been checked. */
  write(checked: readonly Write[]): Promise<WriteResult[]> {
    const { changes } = this.#session;
    const writes = checked.map((write) => ({ ...write, records: toOutgoing(write.records ?? []) }));
    const [first] = writes;
    if (!first) return Promise.resolve([]);
    const size = writes.reduce((sum, write) => sum + sizeOf(write), 0);
    this.#reserve(size);

    const merge = writes.length === 1 ? this.#mergeFor(first, size) : undefined;
    if (merge) {
      merge.size += size;
      return merge.add(first);
    }
    return changes.run(streamsOfCall("write", [writes]), (retryUntil) =>
      this.#send(writes, retryUntil).finally(() => (this.#queuedBytes -= size)),
    );
  }

  #reserve(size: number): void {
    if (this.#queuedBytes + size > QUEUE_BYTES) throw queueFull();
    this.#queuedBytes += size;
  }

  #mergeFor(write: OutgoingWrite, size: number): Merge | undefined {
    const { changes } = this.#session;
    const last = changes.lastWaiting(write.stream.name);
    if (last instanceof Merge && last.hasRoomFor(size) && last.suits(write)) return last;
    const merge = Merge.suiting(write);
    if (!merge) return undefined;
    const send = (retryUntil: number): Promise<unknown> =>
      merge
        .send({
          write: (writes) => this.#send(writes, retryUntil),
          getRows: (...args) => this.#session.ask("getRows", args),
        })
        .finally(() => (this.#queuedBytes -= merge.size));
    merge.outcome = changes.run([write.stream.name], send, merge);
    return merge;
  }

  async #send(writes: OutgoingWrite[], retryUntil: number): Promise<WriteResult[]> {
    const hasOwnProducer = writes.some(({ producer }) => producer && producer.count !== 0);
    const frame = encodeArguments([hasOwnProducer ? writes : this.#withProducers(writes)]);
    const deletes = writes.filter((write) => write.delete);
    let wasRepeated = false;
    try {
      const { result } = await this.#session.connection.change<{ result: WriteResult[] }>({
        operation: "system/write",
        query: { stream: writes[0]?.stream.name },
        body: (repeated) => {
          wasRepeated = repeated;
          return frame;
        },
        retryUntil,
        // A second try could delete a later stream of the same name.
        unrepeatable: deletes.some(({ stream }) => stream.id === undefined),
        // A server that is away is not awaited for state alone, such as a stopped consumer's leases.
        shouldGiveUp: () => this.#session.isClosing && writes.every(({ records }) => records.length === 0),
      });
      return hasOwnProducer
        ? result
        : result.map(({ sequenceNumber, nextSequenceNumber }) => ({ sequenceNumber, nextSequenceNumber }));
    } catch (error) {
      if (!wasRepeated || deletes.length === 0 || !hasCode(error, "STREAM_NOT_FOUND")) throw error;
      // What a stream knew of the first try has gone with it. If that was all that the call did, it is done.
      if (writes.length > 1) throw outcomeUnknown(error);
      return [{ sequenceNumber: 0, nextSequenceNumber: 0 }];
    }
  }

  /** One producer makes the whole call a repeat, but each write with records needs its own to learn where they went. */
  #withProducers(writes: OutgoingWrite[]): OutgoingWrite[] {
    const sequence = ++this.#serial;
    const counts = new Map<string, number>();
    return writes.map((write) => {
      const isNeeded = write.records.length > 0 || (counts.size === 0 && isStored(write));
      if (!isNeeded || write.producer || write.delete) return write;
      const earlier = counts.get(write.stream.name) ?? 0;
      counts.set(write.stream.name, earlier + 1);
      const id = earlier === 0 ? this.#id : `${this.#id}.${earlier}`;
      return { ...write, producer: { kind: "client", id, epoch: 0, sequence } };
    });
  }
}

/** A producer's row would make a heartbeat cost a write to the log. */
function isStored({ rows, ...rest }: Write): boolean {
  return (
    Boolean(rows?.length) ||
    !hasOnly(rest, "volatileRows", "expectedRows", "expectedAttributes", "expectedSequenceNumber")
  );
}

function sizeOf({ records, rows, volatileRows }: OutgoingWrite): number {
  let size = sizeOfRecords(records);
  for (const [key, value] of rows ?? []) size += ROW_BYTES + key.length + (value?.length ?? 0);
  for (const [key, value] of volatileRows ?? []) size += ROW_BYTES + key.length + value.length;
  return size;
}

function sizeOfRecords(records: readonly OutgoingRecord[]): number {
  let size = 0;
  for (const record of records) size += encodedSize(record);
  return size;
}

function queueFull(): TierlineError {
  return new TierlineError(
    "BACKLOG_FULL",
    `${QUEUE_BYTES} bytes of appends are waiting for the server, so this one was not taken. Await earlier appends first.`,
    { retryable: true },
  );
}
