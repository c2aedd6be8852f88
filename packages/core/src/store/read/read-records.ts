import { setMaxListeners } from "node:events";
import { ignore, type Notifier } from "../../base/async.js";
import { hasCode } from "../../base/errors.js";
import { outOfRange, streamTruncated } from "../../streams/errors.js";
import { malformed, type RecordCursor, wholeRecords } from "../../streams/record-decoder.js";
import type { PageOptions, RecordPage, SystemRecord } from "../../streams/system.js";
import type { Located, Shard, StreamRef } from "../shard.js";
import type { Position } from "../state/changes.js";
import { covers, NO_RANGES, type Ranges } from "../state/ranges.js";
import { furthest, type StreamState } from "../state/stream-state.js";
import { FeedReader } from "./read-feed.js";
import { readSpans } from "./read-spans.js";
import { loadSettledStream, loadStream, StreamView, withStream } from "./stream-view.js";

/** Small enough that a batch is garbage before the collector would promote it. */
const MAX_BATCH_RECORDS = 1024;

/** One read, from its first page to its last. */
class Reading {
  #isEnded = false;
  #waitsFor: Notifier | undefined;
  /** Everything before this has been delivered or passed over. */
  #next = 0;
  /** Until a record of this time or later has come. */
  #since: number | undefined;
  /** Where the last scan ended, if that is known. */
  #reached: Located | undefined;

  constructor(
    private readonly shard: Shard,
    private readonly options: PageOptions,
  ) {}

  end(): void {
    this.#isEnded = true;
    this.#waitsFor?.notify();
  }

  async *pages(ref: StreamRef): AsyncGenerator<RecordPage> {
    const { shard, options } = this;
    const { follow = false, signal } = options;
    // Many chunks or streams are read at once, and each read listens.
    if (signal instanceof EventTarget) setMaxListeners(0, signal);
    const isOver = (): boolean => signal?.aborted === true || (follow && shard.isClosed);
    let stream = await (follow || options.uncommitted
      ? loadStream(shard, ref)
      : loadSettledStream(shard, ref, signal));
    const view = new StreamView(shard, stream);
    this.#next = options.from ?? stream.start.sequenceNumber;
    this.#since = options.since === undefined ? undefined : Number(options.since);
    if (this.#next > stream.nextSequenceNumber) throw outOfRange(ref.name, this.#next, stream.stableEnd);
    const to = Math.min(options.to ?? Infinity, follow ? Infinity : this.#endOf(stream));

    try {
      for (; !this.#isEnded && !isOver(); stream = follow && shard.isClosed ? stream : await view.reload()) {
        const first = stream.start.sequenceNumber;
        // One that starts from a time has asked for no number.
        if (this.#since !== undefined && options.from === undefined) this.#next = Math.max(this.#next, first);
        if (this.#next < first) throw streamTruncated(ref.name, first);
        if (this.#next >= to || (this.#next === stream.nextSequenceNumber && stream.sealed)) return;
        if (this.#next >= this.#endOf(stream)) {
          await this.#waitForChange(view);
          continue;
        }
        try {
          const end = Math.min(to, this.#endOf(stream));
          yield* stream.feed ? this.#scanFeed(stream, end) : this.#scan(view, stream, end);
          if (this.#next >= to) return;
        } catch (error) {
          // The scan starts before the record that it wants, which may be there still. The loop's top decides.
          if (!hasCode(error, "STREAM_TRUNCATED")) throw error;
        }
      }
    } catch (error) {
      if (!isOver()) throw error;
    }
  }

  #endOf(stream: StreamState): number {
    return this.options.uncommitted ? stream.nextSequenceNumber : stream.stableEnd;
  }

  #waitForChange({ shard, ref }: StreamView): Promise<void> {
    return withStream(shard, ref, async (stream) => {
      const isAtEnd = this.#next === stream.nextSequenceNumber && stream.sealed;
      if (this.#isEnded || isAtEnd || this.#next < this.#endOf(stream)) return;
      // Polling runs in the background, so without this a process that only follows would end.
      const keepAlive = shard.settings.readOnly ? shard.context.clock.setTimer(ignore, Infinity) : ignore;
      this.#waitsFor = stream.changed;
      await stream.changed.wait(this.options.signal);
      this.#waitsFor = undefined;
      keepAlive();
    });
  }

  async *#scan(view: StreamView, stream: StreamState, to: number): AsyncGenerator<RecordPage> {
    const { signal, uncommitted } = this.options;
    const early = this.#since === undefined ? undefined : lastPlaceBefore(stream, this.#since);
    const { generation } = view;
    if (this.#reached?.generation !== generation) this.#reached = undefined;
    if (early && early.sequenceNumber >= to) return yield { records: [], next: (this.#next = to) };
    const start = furthest(furthest(stream.floor(this.#next), this.#reached), early);
    const end = stream.ceiling(to);
    const scan = { at: start.sequenceNumber, to, hidden: uncommitted ? NO_RANGES : stream.aborted };
    for await (const cursor of wholeRecords(readSpans(view, start.offset, end.offset, signal))) {
      for (;;) {
        const records = this.#take(cursor, scan);
        if (Math.min(scan.at, to) <= this.#next) break;
        if (signal?.aborted) return;
        this.#next = Math.min(scan.at, to);
        this.#reached = scan.at === end.sequenceNumber && to === scan.at ? { ...end, generation } : undefined;
        yield { records, next: this.#next };
      }
      if (this.#next >= to) return;
    }
    throw malformed();
  }

  async *#scanFeed(partition: StreamState, to: number): AsyncGenerator<RecordPage> {
    const { shard } = this;
    const { signal, withAge } = this.options;
    const feed = new FeedReader(partition, {
      shard,
      signal,
      withAge,
      readStream: (ref, range) => readPages(shard, ref, { ...range, follow: true, signal, withAge }),
    });
    if (this.#since !== undefined)
      this.#next = Math.max(this.#next, Math.min(to, await feed.lastOffsetBefore(this.#since)));
    if (this.#next === to) return yield { records: [], next: to };
    for await (const page of feed.read(this.#next, to)) {
      // Either ends the reads of its streams early, and without a word.
      if (signal?.aborted) return;
      shard.checkReadable();
      const since = this.#since;
      const first = since === undefined ? 0 : page.records.findIndex(({ timestamp }) => timestamp >= since);
      if (first >= 0) this.#since = undefined;
      this.#next = page.next;
      yield first === 0 ? page : { records: first < 0 ? [] : page.records.slice(first), next: page.next };
    }
  }

  #take(cursor: RecordCursor, scan: { at: number; to: number; hidden: Ranges }): SystemRecord[] {
    const { to, hidden } = scan;
    const next = this.#next;
    const isPlain = hidden.length === 0 && this.#since === undefined && !this.options.withAge;
    const records: SystemRecord[] = [];
    let { at } = scan;
    while (at < to && records.length < MAX_BATCH_RECORDS && cursor.advance()) {
      if (cursor.isGap) at += cursor.count;
      else if (at++ < next) continue;
      else if (isPlain) records.push(cursor.decode(at - 1));
      else if (!covers(hidden, at - 1) && cursor.timestamp >= (this.#since ?? 0))
        records.push(this.#decodeRare(cursor, at - 1));
    }
    scan.at = at;
    return records;
  }

  #decodeRare(cursor: RecordCursor, sequenceNumber: number): SystemRecord {
    this.#since = undefined;
    const { storedAt } = cursor;
    const record: SystemRecord = cursor.decode(sequenceNumber);
    if (this.options.withAge) record.storedAt = storedAt;
    return record;
  }
}

/** No record before it has a timestamp of that time or later. */
function lastPlaceBefore(stream: StreamState, time: number): Position | undefined {
  return stream.latestTimestamp < time
    ? stream.end
    : stream.index.last(({ latestBefore }) => latestBefore < time);
}

/** The options must have been checked. */
export function readPages(shard: Shard, ref: StreamRef, options: PageOptions): AsyncGenerator<RecordPage> {
  const reading = new Reading(shard, options);
  const pages = reading.pages(ref);
  const end = pages.return.bind(pages);
  // A generator queues `return` behind a `next` that may be waiting for ever.
  pages.return = (value) => {
    reading.end();
    return end(value);
  };
  return pages;
}
