import { asBuffer } from "../base/bytes.js";
import { hasCode } from "../base/errors.js";
import { streamTruncated } from "../streams/errors.js";
import { segmentOf } from "./segment-format.js";
import type { StreamRef } from "./sequencer.js";
import { resolveStream, type Shard } from "./shard.js";
import type { StreamState } from "./stream-state.js";
import { sliceTail, type TailCache } from "./tail-cache.js";

const MAX_CATCH_UPS = 8;

/** A stream's bytes from `from` up to `to`, from whichever tiers have them. The caller may keep them. */
export async function readRange(
  shard: Shard,
  ref: StreamRef,
  from: number,
  to: number,
  signal?: AbortSignal,
): Promise<Buffer> {
  for (let attempt = 0; ; attempt++) {
    const stream = resolveStream(shard, ref);
    if (from < stream.start.offset) throw streamTruncated(stream.identity.name, stream.start.sequenceNumber);
    try {
      return await readFromTiers(shard, shard.cache, stream, from, to, signal);
    } catch (error) {
      // The last bytes of a deleted stream are never tiered, so they may be nowhere.
      resolveStream(shard, ref);
      // A batch can land, and its part of the log be recycled, between choosing a place and reading it.
      const hasMoved = hasCode(error, "SEGMENT_NOT_FOUND", "SEGMENT_TRUNCATED", "LOG_DAMAGED", "ENOENT");
      if (!hasMoved || attempt === MAX_CATCH_UPS) throw error;
      await shard.catchUp();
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
  const parts: Uint8Array[] = [];
  let cachedBytes = 0;
  for (let offset = from; offset < to; ) {
    const piece = stream.tail.at(stream.tail.indexAfter(offset));
    const pieceEnd = piece && piece.offset <= offset ? Math.min(to, piece.offset + piece.length) : undefined;
    const cached = piece && pieceEnd !== undefined ? cache.get(piece.group) : undefined;
    const borrowed = stream.borrowed.find(
      (range) => range.offset <= offset && offset < range.offset + range.length,
    );
    let end: number;
    if (cached && pieceEnd !== undefined) {
      end = pieceEnd;
      parts.push(...sliceTail(stream, offset, end, cached));
      cachedBytes += end - offset;
    } else if (offset < stream.tiered.offset) {
      end = Math.min(to, stream.tiered.offset);
      parts.push(
        await shard.segments.read({ name: segmentOf(stream), readOnly: true }, offset, end - offset, {
          signal,
        }),
      );
    } else if (borrowed) {
      end = Math.min(to, borrowed.offset + borrowed.length);
      const start = borrowed.sourceOffset + offset - borrowed.offset;
      parts.push(await readFromTiers(shard, cache, borrowed.source, start, start + end - offset, signal));
    } else {
      end = await readFromLog(cache, stream, offset, to, parts);
    }
    offset = end;
  }
  countRead(shard, cachedBytes, to - from - cachedBytes);
  // Cached bytes are copied, or a reader could change what is yet to be tiered.
  return parts[0] && parts.length === 1 && cachedBytes === 0
    ? asBuffer(parts[0])
    : Buffer.concat(parts, to - from);
}

/** Rereads the group that holds the offset, and takes all that it has of the range. Returns where that ends. */
async function readFromLog(
  cache: TailCache,
  stream: StreamState,
  from: number,
  to: number,
  parts: Uint8Array[],
): Promise<number> {
  let index = stream.tail.indexAfter(from);
  const group = stream.tail.at(index)?.group ?? -1;
  let end = from;
  for (
    let piece = stream.tail.at(index);
    piece?.group === group && piece.offset <= end;
    piece = stream.tail.at(++index)
  ) {
    end = Math.min(to, piece.offset + piece.length);
  }
  const [loaded = []] = await cache.load(group, group + 1);
  // Tiered meanwhile, so its pieces may be gone.
  if (from < stream.tiered.offset) return from;
  parts.push(Buffer.concat(sliceTail(stream, from, end, loaded)));
  return end;
}

export function countRead({ context }: Shard, hitBytes: number, missBytes: number): void {
  const spec = {
    name: "tierline_cache_read_bytes_total",
    help: "Bytes read, by whether the tail cache had them.",
  };
  if (hitBytes > 0) context.metrics.counter({ ...spec, labels: { result: "hit" } }).add(hitBytes);
  if (missBytes > 0) context.metrics.counter({ ...spec, labels: { result: "miss" } }).add(missBytes);
}
