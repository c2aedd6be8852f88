import { mapConcurrently } from "../../base/async.js";
import { hasCode } from "../../base/errors.js";
import { visitFamilies } from "../../metadata/visit-families.js";
import { copyOf } from "../../streams/pages.js";
import { malformed, RecordCursor } from "../../streams/record-decoder.js";
import type { PageOptions, RecordPage, SystemRecord } from "../../streams/system.js";
import { sizeOf } from "../../streams/whole-batches.js";
import { refOf, type Shard, type StreamRef } from "../shard.js";
import { COUNT, FIRST, LENGTH, OFFSET, PAGE_RECORDS, RUN_NUMBERS, SLOT } from "../state/feed-index.js";
import { segmentOf } from "../state/shard-record.js";
import { keys } from "../state/stream-rows.js";

export interface FeedReading extends Pick<PageOptions, "signal" | "withAge"> {
  readonly shard: Shard;
  readStream(stream: StreamRef, range: { from: number; to: number }): AsyncIterable<RecordPage>;
}

/** One stream's part in a window. */
interface Source {
  readonly slot: number;
  name: string | undefined;
  lastRun: number;
  /** Those of its records that were read by their numbers, and how many of them have been given out. */
  records: SystemRecord[] | undefined;
  taken: number;
}

const STREAMS_AT_ONCE = 16;

/**
 * The records of consecutive runs of a feed. Where the index says which bytes a run has and tier 2 still has them, they
 * are fetched for all streams together, and no stream is loaded. Each stream is asked for the rest by their numbers.
 */
export class FeedWindow {
  usedBytes: number;
  readonly #runCount: number;
  readonly #sources: Source[] = [];
  // These four are by run.
  readonly #sourceOf: Source[] = [];
  /** The same stream's run before it, or -1. */
  readonly #earlier: number[] = [];
  /** Where its bytes go in `#bytes`. One more says where the last ends. */
  readonly #startOf = [0];
  readonly #isFetched: Uint8Array;
  #bytes: Buffer = Buffer.alloc(0);

  constructor(
    private readonly reading: FeedReading,
    private readonly runs: readonly number[],
    private readonly maxBytes: number,
  ) {
    this.#runCount = runs.length / RUN_NUMBERS;
    this.#isFetched = new Uint8Array(this.#runCount);
    const bySlot = new Map<number, Source>();
    for (let run = 0; run < this.#runCount; run++) {
      const slot = this.#field(run, SLOT);
      let source = bySlot.get(slot);
      if (!source) {
        bySlot.set(slot, (source = { slot, name: undefined, lastRun: -1, records: undefined, taken: 0 }));
        this.#sources.push(source);
      }
      this.#sourceOf.push(source);
      this.#earlier.push(source.lastRun);
      this.#startOf.push(this.#startOf[run]! + this.#field(run, LENGTH));
      source.lastRun = run;
    }
    this.usedBytes = this.#startOf[this.#runCount]!;
  }

  /** Resolves to false if it has turned out to hold too much. */
  async fill(): Promise<boolean> {
    if (this.usedBytes > this.maxBytes) return false;
    await this.#fetchTogether();
    const rest = new Map<Source, { from: number; to: number }>();
    for (let run = 0; run < this.#runCount; run++) {
      if (this.#isFetched[run]) continue;
      const [source, from] = [this.#sourceOf[run]!, this.#field(run, FIRST)];
      this.usedBytes -= this.#field(run, LENGTH);
      rest.set(source, { from: rest.get(source)?.from ?? from, to: from + this.#field(run, COUNT) });
    }
    await mapConcurrently(rest, STREAMS_AT_ONCE, ([source, range]) => this.#readByNumber(source, range));
    return this.usedBytes <= this.maxBytes;
  }

  /** `offset` is that of its first record in the feed. Records that have been removed are gaps. */
  *pages(offset: number): Generator<RecordPage> {
    for (let [run, next] = [0, offset]; run < this.#runCount; ) {
      let end = run;
      for (let count = 0; end < this.#runCount && count < PAGE_RECORDS; end++)
        count += this.#field(end, COUNT);
      const start = this.#startOf[run]!;
      // A copy, or one record that is kept would keep the whole window.
      const cursor = new RecordCursor(Buffer.from(this.#bytes.subarray(start, this.#startOf[end])));
      const records: SystemRecord[] = [];
      for (; run < end; next += this.#field(run++, COUNT)) {
        cursor.end = this.#startOf[run]! - start;
        if (this.#isFetched[run]) this.#decode(run, cursor, next, records);
        else this.#take(run, next, records);
      }
      yield { records, next };
    }
  }

  #field(run: number, field: number): number {
    return this.runs[run * RUN_NUMBERS + field]!;
  }

  async #fetchTogether(): Promise<void> {
    const { shard, signal } = this.reading;
    const { tier, state } = shard;
    if (!tier.readScattered) return;
    // Before tier 2 is asked: a stream that is not in memory now has no change that tier 2 lacks.
    const { bySlot } = state.streams;
    const unnamed = this.#sources.filter((source) => !(source.name = bySlot[source.slot]?.identity.name));
    const slotKeys = unnamed.map(({ slot }) => keys.slot(slot));
    await visitFamilies(tier.rows, slotKeys, ([row], index) => (unnamed[index]!.name = row![1]));
    const sources = this.#sources.filter((source) => this.#markTiered(source));
    if (sources.length === 0) return;

    this.#bytes = Buffer.allocUnsafe(this.usedBytes);
    const wanted = this.#isFetched.slice();
    this.#isFetched.fill(0);
    try {
      await tier.readScattered(
        {
          segments: sources.map(({ slot }) => segmentOf({ slot, generation: 0 })),
          target: this.#bytes,
          chooseRanges: (index, ask) => {
            for (let run = sources[index]!.lastRun; run >= 0; run = this.#earlier[run]!) {
              if (wanted[run] && ask(this.#field(run, OFFSET), this.#field(run, LENGTH), this.#startOf[run]!))
                this.#isFetched[run] = 1;
            }
          },
        },
        { signal },
      );
    } catch (error) {
      // Reading by number follows bytes that have moved, and gets past damage that holds none of the records.
      if (!hasCode(error, "CHUNK_NOT_FOUND", "DATA_DAMAGED")) throw error;
      this.#isFetched.fill(0);
    }
  }

  /** Marks the runs of which tier 2 has the last word, and returns whether there are any. */
  #markTiered({ slot, name, lastRun }: Source): boolean {
    if (name === undefined) return false;
    const place = this.reading.shard.state.streams.find(name);
    const stream = place?.durable;
    if (place && (stream?.slot !== slot || stream.generation > 0)) return false;
    const [from, to] = stream ? [stream.start.offset, stream.tiered.offset] : [0, Infinity];
    let hasAny = false;
    for (let run = lastRun; run >= 0; run = this.#earlier[run]!) {
      const offset = this.#field(run, OFFSET);
      const length = this.#field(run, LENGTH);
      if (length === 0 || offset < from || offset + length > to) continue;
      this.#isFetched[run] = 1;
      hasAny = true;
    }
    return hasAny;
  }

  async #readByNumber(source: Source, range: { from: number; to: number }): Promise<void> {
    if (this.usedBytes > this.maxBytes) return;
    const stream = await this.reading.shard.state.streams.loadSlot(source.slot);
    if (!stream) return;
    source.name = stream.identity.name;
    const kept: SystemRecord[] = (source.records = []);
    const { to } = range;
    for (let from = Math.max(range.from, stream.start.sequenceNumber); from < to; ) {
      try {
        for await (const { records, next } of this.reading.readStream(refOf(stream), { from, to })) {
          const bytes = records.reduce((sum, record) => sum + sizeOf(record), 0);
          const isSparse = (records[0]?.value.buffer.byteLength ?? 0) > Math.max(2 * bytes, Buffer.poolSize);
          for (const record of records) kept.push(isSparse ? copyOf(record) : record);
          this.usedBytes += bytes;
          if (this.usedBytes > this.maxBytes) return;
          from = next;
        }
        return;
      } catch (error) {
        if (hasCode(error, "STREAM_NOT_FOUND")) return;
        if (!hasCode(error, "STREAM_TRUNCATED")) throw error;
        from = Number(error.details.firstSequenceNumber);
      }
    }
  }

  /** `offset` is that of the run's first record in the feed. */
  #decode(run: number, cursor: RecordCursor, offset: number, into: SystemRecord[]): void {
    const stream = this.#sourceOf[run]!.name!;
    const first = this.#field(run, FIRST);
    const end = cursor.end + this.#field(run, LENGTH);
    let taken = 0;
    for (; cursor.end < end && cursor.advance(); taken += cursor.count) {
      if (cursor.isGap) continue;
      const storedAt = this.reading.withAge ? cursor.storedAt : undefined;
      const record: SystemRecord = cursor.decode(offset + taken);
      record.origin = { stream, sequenceNumber: first + taken };
      if (storedAt !== undefined) record.storedAt = storedAt;
      into.push(record);
    }
    if (cursor.end !== end || taken !== this.#field(run, COUNT)) throw malformed();
  }

  #take(run: number, offset: number, into: SystemRecord[]): void {
    const source = this.#sourceOf[run]!;
    const { records = [], name = "" } = source;
    const first = this.#field(run, FIRST);
    for (; source.taken < records.length; source.taken++) {
      const record = records[source.taken]!;
      const { sequenceNumber } = record;
      if (sequenceNumber >= first + this.#field(run, COUNT)) return;
      if (sequenceNumber < first) continue;
      record.origin = { stream: name, sequenceNumber };
      record.sequenceNumber = offset + sequenceNumber - first;
      into.push(record);
    }
  }
}
