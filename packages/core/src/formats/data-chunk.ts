import type { BufferLoan } from "../base/buffer-loan.js";
import { asBuffer, totalLength } from "../base/bytes.js";
import type { CallOptions, ChunkStorage } from "../chunks/contract.js";
import { BLOCK_BYTES, blockCount, type Envelope } from "./envelope.js";
import { damaged, HEADER_BYTES, parseStoredJson } from "./header.js";

/** What the table keeps of a data chunk, so that a ranged read takes one request. */
export interface ChunkLayout {
  /** Decoded bytes of data. */
  length: number;
  /** Stored bytes in all. */
  size: number;
  footerAt: number;
  /** The stored size of each full block. Absent when they differ; the footer then says where each lies. */
  stride?: number;
}

/** The footer lists a chunk's contents in order, as they were when it was written. */
export type ChunkContent = [segment: string, offset: number, length: number];

/** Ten digits and a comma. */
const MAX_POSITION_CHARS = 11;
const CACHED_FOOTERS = 256;

export async function encodeDataChunk(
  envelope: Envelope,
  name: string,
  parts: readonly Uint8Array[],
  contents: readonly ChunkContent[],
  loan?: BufferLoan,
): Promise<{ bytes: Buffer; layout: ChunkLayout }> {
  const length = totalLength(parts);
  const footerStart = Buffer.from(`{"contents":${JSON.stringify(contents)},"blocks":`);
  const footerRoom = footerStart.length + (blockCount(length) + 1) * MAX_POSITION_CHARS;
  const file = envelope.allocate("data", [length, footerRoom], loan);
  const cursor = { name, position: HEADER_BYTES, index: 0 };
  const blocks = await envelope.writeSection(file, cursor, parts);
  const footerAt = cursor.position;
  await envelope.writeSection(file, cursor, [footerStart, Buffer.from(`${JSON.stringify(blocks)}}`)]);

  const stride = (blocks[1] ?? footerAt) - HEADER_BYTES;
  const isEven =
    blocks.every((position, index) => position === HEADER_BYTES + index * stride) &&
    footerAt <= HEADER_BYTES + blocks.length * stride;
  return {
    bytes: file.subarray(0, cursor.position),
    layout: { length, size: cursor.position, footerAt, ...(isEven && { stride }) },
  };
}

/** Reads ranges of decoded bytes, fetching and checking only the blocks that hold them. */
export class DataChunkReader {
  readonly #chunks: ChunkStorage;
  readonly #envelope: Envelope;
  readonly #footers = new Map<string, number[]>();

  constructor(chunks: ChunkStorage, envelope: Envelope) {
    this.#chunks = chunks;
    this.#envelope = envelope;
  }

  async read(
    name: string,
    layout: ChunkLayout,
    { position, length }: { position: number; length: number },
    options: CallOptions = {},
  ): Promise<Buffer> {
    const first = Math.floor(position / BLOCK_BYTES);
    const end = Math.ceil((position + length) / BLOCK_BYTES);
    const { stride, footerAt } = layout;
    const blocks = stride === undefined ? await this.#blockPositions(name, layout, options) : [];
    const positionOf = (index: number): number =>
      stride === undefined ? (blocks[index] ?? footerAt) : Math.min(HEADER_BYTES + index * stride, footerAt);

    const offset = positionOf(first);
    const bytes = asBuffer(
      await this.#chunks.read(name, { ...options, offset, length: positionOf(end) - offset }),
    );
    const cursor = { name, position: 0, index: first };
    const decoded: Buffer[] = [];
    while (cursor.index < end) decoded.push(this.#envelope.readBlock(bytes, cursor).data);
    const start = position - first * BLOCK_BYTES;
    if (totalLength(decoded) < start + length) throw damaged(name, "it holds less than the metadata says");
    return this.#join(decoded, bytes).subarray(start, start + length);
  }

  /** Plain blocks are closed up where they lie, over their headers, if that memory is ours. */
  #join(blocks: readonly Buffer[], bytes: Buffer): Buffer {
    if (blocks[0] && blocks.length === 1) return blocks[0];
    const isOurs = this.#chunks.capabilities?.keepsNoBuffers === true;
    if (!isOurs || !blocks.every((block) => liesIn(bytes, block))) return Buffer.concat(blocks);
    let filled = 0;
    for (const block of blocks) {
      bytes.set(block, filled);
      filled += block.length;
    }
    return bytes;
  }

  async #blockPositions(name: string, layout: ChunkLayout, options: CallOptions): Promise<number[]> {
    const cached = this.#footers.get(name);
    if (cached) return cached;
    const bytes = await this.#chunks.read(name, { ...options, offset: layout.footerAt });
    const cursor = { name, position: 0, index: blockCount(layout.length) };
    const footer = parseStoredJson(this.#envelope.readSection(asBuffer(bytes), cursor).toString(), name);
    const blocks = (footer as { blocks?: unknown } | null)?.blocks;
    if (!Array.isArray(blocks) || !blocks.every(Number.isSafeInteger)) {
      throw damaged(name, "its footer lists no blocks");
    }
    if (this.#footers.size === CACHED_FOOTERS) this.#footers.clear();
    this.#footers.set(name, blocks);
    return blocks;
  }
}

function liesIn(bytes: Buffer, { buffer, byteOffset }: Buffer): boolean {
  return (
    buffer === bytes.buffer && byteOffset >= bytes.byteOffset && byteOffset < bytes.byteOffset + bytes.length
  );
}
