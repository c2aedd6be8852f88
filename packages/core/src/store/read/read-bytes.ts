import { asBuffer, sliceParts } from "../../base/bytes.js";
import { hasCode } from "../../base/errors.js";
import { segmentNotFound } from "../../segments/errors.js";
import { streamTruncated } from "../../streams/errors.js";
import { segmentOf } from "../state/shard-record.js";
import type { Shard } from "../shard.js";
import type { StreamState } from "../state/stream-state.js";
import type { Tail } from "../state/tail.js";
import type { TailCache } from "../state/tail-cache.js";
import type { StreamView } from "./stream-view.js";

const MAX_CATCH_UPS = 8;

/** A stream's bytes from `from` up to `to`, from whichever tiers have them. The caller may keep them. */
export async function readRange(
  view: StreamView,
  from: number,
  to: number,
  signal?: AbortSignal,
): Promise<Buffer> {
  for (let attempt = 0; ; attempt++) {
    const { stream, cache } = view.current();
    if (from < stream.start.offset) throw streamTruncated(stream.identity.name, stream.start.sequenceNumber);
    try {
      return await readFromTiers(view.shard, cache, stream, from, to, signal);
    } catch (error) {
      // The last bytes of a deleted stream are never tiered, so they may be nowhere.
      view.current();
      // A batch can land, and its part of the log be recycled, between choosing a place and reading it.
      const hasMoved = hasCode(error, "SEGMENT_NOT_FOUND", "SEGMENT_TRUNCATED", "LOG_DAMAGED", "ENOENT");
      if (!hasMoved || attempt === MAX_CATCH_UPS) throw error;
      // To make room in a full binding, an owner truncates ahead of its position in the log.
      await view.shard.catchUp(hasCode(error, "SEGMENT_TRUNCATED"));
      await view.refresh();
    }
  }
}

async function readFromTiers(
  shard: Shard,
  cache: TailCache,
  stream: StreamState,
  from: number,
  to: number,
  signal?: AbortSignal,
): Promise<Buffer> {
  const parts: Buffer[] = [];
  const { generation } = stream;
  let cachedBytes = 0;
  for (let offset = from; offset < to; ) {
    let part = copyFromTail(stream.tail, offset, to, (position) => cache.get(position));
    cachedBytes += part.length;
    if (part.length === 0) part = await readUncached(shard, cache, stream, offset, to, signal);
    if (stream.generation !== generation) throw segmentNotFound(segmentOf({ slot: stream.slot, generation }));
    parts.push(part);
    offset += part.length;
  }
  countRead(shard, cachedBytes, to - from - cachedBytes);
  return parts[0] && parts.length === 1 ? parts[0] : Buffer.concat(parts);
}

/** As much of the range as lies in one place. */
async function readUncached(
  shard: Shard,
  cache: TailCache,
  stream: StreamState,
  from: number,
  to: number,
  signal?: AbortSignal,
): Promise<Buffer> {
  const { rewriting } = stream;
  const read = async (name: string, offset: number, length: number): Promise<Buffer> =>
    asBuffer(await shard.tier.segments.read({ name, readOnly: true }, offset, length, { signal }));
  if (rewriting && from < rewriting.to)
    return read(rewriting.copy, from - rewriting.from, Math.min(to, rewriting.to) - from);
  if (from < stream.tiered.offset)
    return read(rewriting?.rest ?? segmentOf(stream), from, Math.min(to, stream.tiered.offset) - from);
  const borrowed = stream.borrowed.find(({ offset, length }) => offset <= from && from < offset + length);
  if (borrowed) {
    const shift = borrowed.sourceOffset - borrowed.offset;
    const end = Math.min(to, borrowed.offset + borrowed.length);
    return readFromTiers(shard, cache, borrowed.source, from + shift, end + shift, signal);
  }
  const packet = stream.tail.from(from).next().value?.packet ?? -1;
  const parts = packet < 0 ? [] : await cache.reread(packet, packet + 1);
  const bytes = copyFromTail(stream.tail, from, to, (position) => (position === packet ? parts : undefined));
  // Once it is tiered, its pieces may be gone. The source of a concat is not told so, and its bytes are then the target's.
  if (bytes.length === 0 && from >= stream.tiered.offset) throw segmentNotFound(segmentOf(stream));
  return bytes;
}

/** From `from` on, for as long as the tail goes on without a gap in packets that are at hand. */
function copyFromTail(
  tail: Tail,
  from: number,
  to: number,
  partsOf: (packet: number) => readonly Buffer[] | undefined,
): Buffer {
  const slices: Uint8Array[] = [];
  let offset = from;
  for (const piece of tail.from(from)) {
    const parts = offset < to && piece.offset <= offset && partsOf(piece.packet);
    if (!parts) break;
    const skip = offset - piece.offset;
    const length = Math.min(piece.length - skip, to - offset);
    for (const slice of sliceParts(parts, piece.positionInPacket + skip, length)) slices.push(slice);
    offset += length;
  }
  return Buffer.concat(slices);
}

export function countRead({ context }: Shard, hitBytes: number, missBytes: number): void {
  const spec = {
    name: "tierline_cache_read_bytes_total",
    help: "Bytes read, by whether the tail cache had them.",
  };
  if (hitBytes > 0) context.metrics.counter({ ...spec, labels: { result: "hit" } }).add(hitBytes);
  if (missBytes > 0) context.metrics.counter({ ...spec, labels: { result: "miss" } }).add(missBytes);
}
