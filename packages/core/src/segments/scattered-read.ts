import { mapConcurrently } from "../base/async.js";
import { countWhile } from "../base/search.js";
import { BLOCK_BYTES } from "../formats/envelope.js";
import type { Catalog } from "./catalog.js";
import type { ChunkRange, Segment } from "./segment-rows.js";

/** Asks for a range of one segment, to be put at `at`. Returns false if the segment does not have all of it. */
export type AskForRange = (offset: number, length: number, at: number) => boolean;

/** Small ranges of very many segments. */
export interface ScatteredRead {
  readonly segments: readonly string[];
  /** Called once for each of those that exists, in any order. */
  chooseRanges(index: number, ask: AskForRange): void;
  readonly target: Buffer;
}

type ReadChunk = (range: ChunkRange) => Promise<Buffer[]>;

const CHUNKS_AT_ONCE = 4;
const SPANS_AT_ONCE = 4;

/** Pays for each page of the table and each block once, where single reads would pay for each range. */
export async function readScattered(
  read: ScatteredRead,
  catalog: Catalog,
  readChunk: ReadChunk,
): Promise<void> {
  /** By chunk, three numbers each: a position, a length and the place in the target. */
  const copies = new Map<string, number[]>();
  let segment: Segment;
  const ask: AskForRange = (offset, length, at) => {
    const { extents, startOffset } = segment;
    const end = offset + length;
    if (offset < startOffset) return false;
    let next = offset;
    for (let index = countWhile(extents, (extent) => extent.offset <= offset) - 1; next < end; index++) {
      const extent = extents[index];
      const size = extent ? Math.min(end, extent.offset + extent.length) - next : 0;
      if (!extent || extent.offset > next || size <= 0) return false;
      let ofChunk = copies.get(extent.chunk);
      if (!ofChunk) copies.set(extent.chunk, (ofChunk = []));
      ofChunk.push(extent.position + next - extent.offset, size, at + next - offset);
      next += size;
    }
    return true;
  };
  await catalog.visit(read.segments, (found, index) => {
    segment = found;
    read.chooseRanges(index, ask);
  });
  await mapConcurrently(copies, CHUNKS_AT_ONCE, ([chunk, ofChunk]) =>
    copyFrom(chunk, ofChunk, read.target, readChunk),
  );
}

async function copyFrom(
  chunk: string,
  copies: readonly number[],
  target: Buffer,
  readChunk: ReadChunk,
): Promise<void> {
  const spans = await mapConcurrently(spansOf(copies), SPANS_AT_ONCE, async ({ position, end }) => {
    const parts = await readChunk({ chunk, position, length: end - position });
    return { position, bytes: parts.length === 1 ? parts[0]! : Buffer.concat(parts) };
  });
  for (let at = 0; at < copies.length; at += 3) {
    const start = copies[at]!;
    const { position, bytes } = spans[countWhile(spans, (span) => span.position <= start) - 1]!;
    bytes.copy(target, copies[at + 2], start - position, start - position + copies[at + 1]!);
  }
}

/** The runs of blocks that hold the copies, in order. */
function spansOf(copies: readonly number[]): { position: number; end: number }[] {
  /** By block: where the furthest copy that starts in it ends. */
  const ends: (number | undefined)[] = [];
  for (let at = 0; at < copies.length; at += 3) {
    const block = Math.floor(copies[at]! / BLOCK_BYTES);
    ends[block] = Math.max(ends[block] ?? 0, copies[at]! + copies[at + 1]!);
  }
  const spans: { position: number; end: number }[] = [];
  for (const [block, end] of ends.entries()) {
    if (end === undefined) continue;
    const last = spans.at(-1);
    if (last && Math.ceil(last.end / BLOCK_BYTES) >= block) last.end = Math.max(last.end, end);
    else spans.push({ position: block * BLOCK_BYTES, end });
  }
  return spans;
}
