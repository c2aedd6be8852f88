import { countWhile } from "../base/search.js";
import type { SyncStorage } from "../segments/contract.js";
import type { ListOptions } from "../streams/contract.js";
import { malformed, RecordCursor } from "../streams/record-decoder.js";
import type { Batch } from "./batch.js";
import { badEntry, type Change, EntryCursor } from "./entries.js";
import { PIECE_BYTES, PieceList } from "./pieces.js";
import { INDEX_STRIDE_BYTES } from "./record-index.js";
import {
  decodeShard,
  decodeStream,
  NEW_SHARD,
  SHARD_SEGMENT,
  type ShardRecord,
  STREAM_PREFIX,
} from "./segment-format.js";
import { StreamState } from "./stream-state.js";

/** Each edit moves half of the sorted names, so after this many it is cheaper to sort them anew when asked. */
const MAX_EDITS_BETWEEN_LISTINGS = 1000;

/** A shard's streams as of some position in its log. Live writes, recovery and followers all use `apply`. */
export class ShardState {
  /** Not a map: V8 keeps whole-number keys in an array while they are dense, which is much faster to look up. */
  readonly bySlot: Record<number, StreamState> = {};
  readonly byName = new Map<string, StreamState>();
  readonly pieces = new PieceList();
  /** Of the next group. */
  position = 0;
  nextSlot = 0;
  appendedBytes = 0;
  /** Made by a listing, and kept in order for as long as listings go on. */
  #sortedNames: string[] | undefined;
  #editsSinceListing = 0;

  static async load(segments: SyncStorage): Promise<{ state: ShardState; record: ShardRecord }> {
    const state = new ShardState();
    let record = NEW_SHARD;
    for await (const segment of segments.list()) {
      if (segment.name === SHARD_SEGMENT) record = decodeShard(segment);
      else if (segment.name.startsWith(STREAM_PREFIX)) state.#add(decodeStream(segment));
    }
    state.position = record.position;
    state.nextSlot = record.nextSlot;
    return { state, record };
  }

  /** Up to `limit` streams, in order of name. */
  page({ prefix = "", after }: ListOptions, limit: number): StreamState[] {
    const names = (this.#sortedNames ??= [...this.byName.keys()].sort());
    this.#editsSinceListing = 0;
    const first = countWhile(names, (name) => name < prefix || (after !== undefined && name <= after));
    const matches = names.slice(first, first + limit).filter((name) => name.startsWith(prefix));
    return matches.flatMap((name) => this.byName.get(name) ?? []);
  }

  /** Applies the next group, which is durable, and notes in `batch` what tier 2 needs of it. */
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
    batch.nextSlot = this.nextSlot;
    batch.nextPieceId = this.pieces.nextId;
  }

  wakeReaders(): void {
    for (const stream of this.byName.values()) stream.changed.notify();
  }

  #append({ slot, part, start, end }: EntryCursor, partAt: number, batch: Batch): void {
    const stream = this.#stream(slot);
    let { nextSequenceNumber: sequenceNumber, latestTimestamp } = stream;
    if (stream.unstagedIn !== batch.start) batch.touch(stream);
    batch.overheadBytes += PIECE_BYTES;
    stream.tail.add(this.pieces, {
      offset: stream.length,
      sequenceNumber,
      length: end - start,
      group: this.position,
      positionInGroup: partAt + start,
    });
    const cursor = new RecordCursor(part, start);
    for (; cursor.end < end; sequenceNumber++) {
      if (!cursor.advance() || cursor.end > end) throw malformed();
      const offset = stream.length + cursor.start - start;
      if (offset >= stream.indexFrom)
        stream.considerPoint({ sequenceNumber, offset, latestBefore: latestTimestamp });
      latestTimestamp = Math.max(latestTimestamp, cursor.timestamp);
    }
    stream.nextSequenceNumber = sequenceNumber;
    stream.latestTimestamp = latestTimestamp;
    stream.length += end - start;
    this.appendedBytes += end - start;
    stream.changed.notify();
  }

  #change(slot: number, change: Change, batch: Batch): void {
    const source = "source" in change ? this.#stream(change.source) : undefined;
    if (change.type === "create" || change.type === "fork") {
      const first = change.type === "create" ? change.firstSequenceNumber : 0;
      this.#add(
        new StreamState(slot, change.identity, source?.start ?? { sequenceNumber: first, offset: 0 }),
      );
      this.nextSlot = slot + 1;
    }
    const stream = this.#stream(slot);
    batch.plan(stream, change, source);
    switch (change.type) {
      case "create":
        break;
      case "fork":
        if (source) borrow(stream, source, change.at.sequenceNumber, change.at.offset);
        break;
      case "concat":
        if (source) borrow(stream, source, source.nextSequenceNumber, source.length);
        if (source) this.#remove(source);
        break;
      case "attributes":
        for (const [key, value] of Object.entries(change.changes)) {
          if (value === null) stream.attributes.delete(key);
          else stream.attributes.set(key, value);
        }
        return;
      case "retention":
        stream.retention = change.retention;
        return;
      case "truncate":
        stream.start = change.at;
        batch.forgetPages(stream, stream.index.dropThrough(change.at.sequenceNumber));
        break;
      case "seal":
        stream.sealed = true;
        break;
      case "delete":
        this.#remove(stream);
        break;
      default:
        throw badEntry("a change is of an unknown type");
    }
    stream.changed.notify();
  }

  #stream(slot: number): StreamState {
    const stream = this.bySlot[slot];
    if (!stream) throw badEntry(`an entry is for slot ${slot}, which holds no stream`);
    return stream;
  }

  #add(stream: StreamState): void {
    const { name } = stream.identity;
    this.bySlot[stream.slot] = stream;
    this.byName.set(name, stream);
    this.#namesToEdit()?.splice(this.#rank(name), 0, name);
  }

  #remove(stream: StreamState): void {
    const { name } = stream.identity;
    delete this.bySlot[stream.slot];
    this.byName.delete(name);
    this.#namesToEdit()?.splice(this.#rank(name), 1);
    stream.changed.notify();
  }

  #namesToEdit(): string[] | undefined {
    if (++this.#editsSinceListing > MAX_EDITS_BETWEEN_LISTINGS) this.#sortedNames = undefined;
    return this.#sortedNames;
  }

  #rank(name: string): number {
    return countWhile(this.#sortedNames ?? [], (other) => other < name);
  }
}

/** Adds the source's records, from its start up to the given end, to the end of the stream. */
function borrow(
  stream: StreamState,
  source: StreamState,
  endSequenceNumber: number,
  endOffset: number,
): void {
  const numberShift = stream.nextSequenceNumber - source.start.sequenceNumber;
  const offsetShift = stream.length - source.start.offset;
  const length = endOffset - source.start.offset;
  if (length === 0) return;
  // A point at each seam, or many short sources would add up to one long scan.
  const last = stream.index.points.at(-1) ?? stream.start;
  const seam =
    stream.length - last.offset >= INDEX_STRIDE_BYTES ? [{ ...source.start, latestBefore: 0 }] : [];
  const inside = source.index.points.filter(
    ({ offset }) => offset > source.start.offset && offset < endOffset,
  );
  for (const { sequenceNumber, offset, latestBefore } of [...seam, ...inside]) {
    stream.index.points.push({
      sequenceNumber: sequenceNumber + numberShift,
      offset: offset + offsetShift,
      latestBefore: Math.max(latestBefore, stream.latestTimestamp),
    });
  }
  stream.borrowed.push({ offset: stream.length, length, source, sourceOffset: source.start.offset });
  stream.nextSequenceNumber = endSequenceNumber + numberShift;
  stream.length += length;
  stream.latestTimestamp = Math.max(stream.latestTimestamp, source.latestTimestamp);
}
