import { mapConcurrently } from "../../base/async.js";
import type { Cache } from "../../base/cache.js";
import type { RowSource } from "../../metadata/rows.js";
import { splitLegacyAttributes } from "../../streams/legacy-attributes.js";
import { isReservedName } from "../../streams/names.js";
import { malformed, RecordCursor } from "../../streams/record-decoder.js";
import { COMPACTION_ALARM, FEED_ALARM, RETENTION_ALARM, retentionDueAt } from "./alarms.js";
import type { Batch } from "./batch.js";
import { badEntry, type Change } from "./changes.js";
import { DurableRows } from "./durable-rows.js";
import { EntryCursor } from "./entries.js";
import { isInFeed, runsFrom } from "./feed-index.js";
import { Horizon } from "./horizon.js";
import { PIECE_BYTES, PieceList } from "./pieces.js";
import { Residents } from "./residents.js";
import type { ShardRecord } from "./shard-record.js";
import { StreamEditor, showFeed } from "./stream-editor.js";
import { keys, ranges, slotInKey } from "./stream-rows.js";
import { StreamState } from "./stream-state.js";

const LOADS_AT_ONCE = 16;

/** A shard's streams as of some position in its log. Live writes, recovery and followers all use `apply`. */
export class ShardState {
  readonly streams: Residents;
  readonly rows: DurableRows;
  readonly pieces = new PieceList();
  /** Streams that the sequencer has made, and whose packets are not yet durable, by slot. */
  readonly unborn = new Map<number, StreamState>();
  readonly upgradedAt: number;
  /** Of the next packet. */
  position: number;
  nextSlot: number;
  streamCount: number;
  removedBefore: number;
  /** Tier 2 holds every packet below this position. */
  tieredPosition: number;
  /** They stay in memory, since any append may add to them. */
  feeds: readonly StreamState[] = [];
  appendedBytes = 0;
  /** While the packets are those of a log that format 1 wrote. */
  isLegacyLog: boolean;
  readonly #horizon: Horizon;

  constructor(record: ShardRecord, tiered: RowSource, cache: Cache) {
    ({ position: this.position, nextSlot: this.nextSlot, streamCount: this.streamCount } = record);
    ({
      upgradedAt: this.upgradedAt,
      removedBefore: this.removedBefore,
      position: this.tieredPosition,
    } = record);
    this.isLegacyLog = record.session !== undefined && record.session.format === undefined;
    this.#horizon = new Horizon(record.position);
    this.streams = new Residents(tiered, this.#horizon, cache);
    this.rows = new DurableRows(tiered, this.#horizon);
  }

  static async open(record: ShardRecord, tiered: RowSource, cache: Cache): Promise<ShardState> {
    const state = new ShardState(record, tiered, cache);
    const alarms = record.feedCount === 0 ? [] : await tiered.scan(ranges.alarmsUntil(FEED_ALARM, Infinity));
    const places = await mapConcurrently(alarms, LOADS_AT_ONCE, ([key]) =>
      state.streams.pinSlot(slotInKey(key)),
    );
    state.feeds = places.flatMap((place) => place?.durable ?? []);
    return state;
  }

  /** For a packet that another process wrote: runs `work` with the streams that it names in memory. */
  async withStreamsOf<T>(packet: Buffer, work: () => T | Promise<T>): Promise<T> {
    const slots = new Set<number>();
    for (const entry = new EntryCursor(packet); entry.advance(); ) {
      const change = entry.holdsRecords ? undefined : entry.readChange();
      slots.add(entry.slot);
      if (change && "source" in change) slots.add(change.source);
    }
    const { streams, nextSlot } = this;
    const places = await mapConcurrently(
      [...slots].filter((slot) => slot < nextSlot),
      LOADS_AT_ONCE,
      (slot) => streams.pinSlot(slot),
    );
    try {
      return await work();
    } finally {
      for (const place of places) if (place) streams.unpin(place);
    }
  }

  /** Applies the next packet, which is durable and whose streams are in memory. Notes in `batch` what tier 2 needs. */
  apply(parts: readonly Buffer[], batch: Batch): void {
    let partAt = 0;
    for (const part of parts) {
      for (const entry = new EntryCursor(part); entry.advance(); ) {
        if (entry.holdsRecords) this.#append(entry, partAt, batch);
        else this.#change(entry.slot, entry.readChange(), batch);
      }
      partAt += part.length;
    }
    batch.end = ++this.position;
    const { nextSlot, streamCount, removedBefore } = this;
    batch.totals = { nextSlot, streamCount, removedBefore, feedCount: this.feeds.length };
    batch.nextPieceId = this.pieces.nextId;
  }

  markTiered(batch: Batch): void {
    const { streams } = this;
    this.tieredPosition = batch.end;
    for (const [stream, end] of batch.reached) {
      if (stream.rewriting?.batchStart === batch.start) stream.rewriting = undefined;
      stream.tiered = end;
      if (stream.borrowed.length > 0)
        stream.borrowed = stream.borrowed.filter(({ offset }) => offset >= end.offset);
    }
    this.#horizon.markTiered(batch.end, () => {
      this.rows.forget(batch);
      for (const changed of [batch.reached.keys(), batch.others]) {
        for (const stream of changed) {
          // A later batch offers it.
          if (stream.changedIn < batch.end) streams.offer(streams.find(stream.identity.name));
        }
      }
    });
  }

  #append({ slot, part, start, end }: EntryCursor, partAt: number, batch: Batch): void {
    const stream = this.#stream(slot);
    let { nextSequenceNumber: sequenceNumber, liveEnd, latestTimestamp, latestStoredAt } = stream;
    const shownEnd = stream.stableEnd;
    if (stream.unstagedIn !== batch.start) batch.touch(stream);
    batch.overheadBytes += PIECE_BYTES;
    stream.tail.add(this.pieces, {
      offset: stream.length,
      sequenceNumber,
      length: end - start,
      packet: this.position,
      positionInPacket: partAt + start,
    });
    const storedBy = this.isLegacyLog ? this.upgradedAt : Infinity;
    const shift = stream.length - start;
    const oldestOffset = stream.start.offset;
    for (const cursor = new RecordCursor(part, start); cursor.end < end; ) {
      if (!cursor.advance() || cursor.end > end) throw malformed();
      const offset = cursor.start + shift;
      if (offset >= stream.indexFrom) {
        stream.considerPoint({
          sequenceNumber,
          offset,
          latestBefore: latestTimestamp,
          storedBefore: latestStoredAt,
        });
      }
      if (cursor.isGap) {
        sequenceNumber += cursor.count;
        continue;
      }
      const { timestamp } = cursor;
      let storedAt = cursor.hasOwnTime ? cursor.storedAt : timestamp;
      if (storedAt > storedBy) storedAt = storedBy;
      if (offset === oldestOffset) stream.oldestStoredAt = storedAt;
      if (timestamp > latestTimestamp) latestTimestamp = timestamp;
      if (storedAt > latestStoredAt) latestStoredAt = storedAt;
      liveEnd = ++sequenceNumber;
    }
    stream.nextSequenceNumber = sequenceNumber;
    stream.liveEnd = liveEnd;
    stream.latestTimestamp = latestTimestamp;
    stream.latestStoredAt = latestStoredAt;
    stream.length += end - start;
    this.appendedBytes += end - start;
    if (stream.hasRetention) this.#setAlarms(stream, batch);
    if (this.feeds.length > 0) this.#publish(stream, shownEnd, batch, stream.length - (end - start));
    stream.changed.notify();
  }

  #setAlarms(stream: StreamState, batch: Batch): void {
    const { alarms, retention } = stream;
    const dueAt = retentionDueAt(stream);
    if (dueAt !== alarms?.get(RETENTION_ALARM)) this.#edit(stream, batch).setAlarm(RETENTION_ALARM, dueAt);
    if (retention.compact && alarms?.get(COMPACTION_ALARM) !== 0) this.#edit(stream, batch).wakeCompaction();
  }

  /** Records enter feeds when readers can first see them. `from` is as far as they could before, and starts at `offset`. */
  #publish(stream: StreamState, from: number, batch: Batch, offset?: number): void {
    if (stream.stableEnd <= from) return;
    for (const partition of this.feeds) {
      const feed = partition.feed!;
      if (!isInFeed(stream.identity.name, feed.prefix)) continue;
      batch.touch(partition);
      const keep = (index: number, page: string): void =>
        this.rows.set(keys.feedPage(partition.slot, "live", index), page, batch);
      for (const run of runsFrom(stream, from, offset)) feed.live.add(run, stream.latestTimestamp, keep);
      showFeed(partition, feed);
    }
  }

  #change(slot: number, change: Change, batch: Batch): void {
    const source = "source" in change ? this.#stream(change.source) : undefined;
    if (change.type === "create" || change.type === "fork") this.#add(slot, change, source);
    const stream = this.#stream(slot);
    const editor = this.#edit(stream, batch);
    if (change.type === "attributes" && this.isLegacyLog) {
      const { attributes, rows, alarms } = splitLegacyAttributes(
        stream.identity.name,
        change.changes,
        this.upgradedAt,
      );
      editor.setAttributes(attributes);
      editor.setRows(rows);
      return editor.apply({ type: "alarms", alarms }, undefined);
    }
    const { stableEnd: shownEnd, start } = stream;
    editor.apply(change, source);
    if (change.type === "create" && stream.feed) this.#addFeed(stream);
    if (this.feeds.length > 0 && !stream.isDeleted) this.#publish(stream, shownEnd, batch);
    if (stream.start.offset > start.offset) this.removedBefore = this.position + 1;
    if (source) batch.others.add(source);
    if (change.type === "delete") this.#remove(stream);
    if (change.type === "concat" && source) {
      this.#edit(source, batch).removeRows();
      this.#remove(source);
    }
  }

  #edit(stream: StreamState, batch: Batch): StreamEditor {
    return new StreamEditor(stream, this.rows, batch);
  }

  /** For an entry of the packet that is being applied. */
  #stream(slot: number): StreamState {
    const stream = this.streams.bySlot[slot];
    if (!stream) throw badEntry(`an entry is for slot ${slot}, which holds no stream`);
    if (stream.changedIn < this.position) stream.changedIn = this.position;
    return stream;
  }

  #add(slot: number, change: Change & { type: "create" | "fork" }, source: StreamState | undefined): void {
    const { identity } = change;
    const start = source?.start ?? {
      sequenceNumber: change.type === "create" ? change.firstSequenceNumber : 0,
      offset: 0,
    };
    const accepted = this.unborn.get(slot);
    const stream = accepted ?? new StreamState(slot, identity, start);
    const place = this.streams.placeFor(identity.name);
    if (place.durable) throw badEntry("it makes a stream whose name is taken");
    this.unborn.delete(slot);
    stream.startAt(start);
    place.durable = this.streams.bySlot[slot] = stream;
    if (!accepted) place.accepted = stream;
    place.changedIn = Math.max(place.changedIn, this.position);
    this.nextSlot = slot + 1;
    if (!isReservedName(identity.name)) this.streamCount++;
  }

  #addFeed(stream: StreamState): void {
    this.feeds = [...this.feeds, stream];
    this.streams.placeFor(stream.identity.name).pins++;
  }

  #remove(stream: StreamState): void {
    const { name } = stream.identity;
    const place = this.streams.placeFor(name);
    this.removedBefore = this.position + 1;
    if (stream.feed) {
      this.feeds = this.feeds.filter((feed) => feed !== stream);
      place.pins--;
    }
    delete this.streams.bySlot[stream.slot];
    place.durable = undefined;
    if (place.accepted === stream) place.accepted = undefined;
    place.changedIn = Math.max(place.changedIn, this.position);
    if (!isReservedName(name)) this.streamCount--;
  }
}
