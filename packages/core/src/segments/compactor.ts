import { mapConcurrently } from "../base/async.js";
import { totalLength } from "../base/bytes.js";
import type { Context } from "../base/context.js";
import { hasCode, messageOf } from "../base/errors.js";
import { countWhile } from "../base/search.js";
import type { MetadataTable } from "../metadata/metadata-table.js";
import type { Catalog, ChunkRange } from "./catalog.js";
import type { ChunkWriter } from "./chunk-writer.js";
import { type Move, planCompaction } from "./compaction-plan.js";
import { Draft } from "./draft.js";

export interface CompactorOptions {
  table: MetadataTable;
  catalog: Catalog;
  writer: ChunkWriter;
  context: Context;
  readRange(range: ChunkRange): Promise<Buffer>;
}

/** A source range, and where its bytes go in its move's buffer. */
interface Copy {
  source: ChunkRange;
  buffer: Buffer;
  at: number;
}

/** Keeps extent lists short, and frees chunks that are mostly dead. */
export class Compactor {
  /** Left where they are, for `verify` to report. */
  readonly #damaged = new Set<string>();

  constructor(private readonly options: CompactorOptions) {}

  /** Does a bounded piece of work. Resolves to whether there was any. */
  async step(): Promise<boolean> {
    const { catalog, writer } = this.options;
    const moves = planCompaction(catalog, 2 * writer.options.packedLength, this.#damaged);
    if (moves.length === 0) return false;
    try {
      await this.#carryOut(moves);
    } catch (error) {
      for (const { segment, sources } of moves) {
        const id = catalog.segments.get(segment)?.id;
        if (id !== undefined) catalog.grownSegments.add(id);
        for (const { chunk } of sources) catalog.thinnedChunks.add(chunk);
      }
      if (!hasCode(error, "DATA_DAMAGED", "CHUNK_NOT_FOUND")) throw error;
    }
    return true;
  }

  async #carryOut(moves: readonly Move[]): Promise<void> {
    const { table, catalog, writer, context } = this.options;
    const copiesByChunk = new Map<string, Copy[]>();
    const filled = moves.map((move) => {
      const buffer = Buffer.allocUnsafe(totalLength(move.sources));
      let at = 0;
      for (const source of move.sources) {
        const copies = copiesByChunk.get(source.chunk) ?? [];
        copiesByChunk.set(source.chunk, copies);
        copies.push({ source, buffer, at });
        at += source.length;
      }
      return { ...move, buffer };
    });
    await mapConcurrently(copiesByChunk, 2, ([chunk, copies]) => this.#fetch(chunk, copies));

    await writer.withUpload(async (upload) => {
      const homes = new Map<Buffer, ChunkRange | undefined>(
        filled.map(({ segment, offset, buffer }) => [
          buffer,
          upload.add(segment, offset, [buffer], Infinity)[0],
        ]),
      );
      await upload.send();
      // Extents are matched by where their bytes lie, now, so whatever happened to them meanwhile is kept.
      const copyOf = ({ chunk, position, length }: ChunkRange): ChunkRange[] | undefined => {
        const copies = copiesByChunk.get(chunk) ?? [];
        const copy = copies[countWhile(copies, ({ source }) => source.position <= position) - 1];
        const home = copy && homes.get(copy.buffer);
        if (!home || position + length > copy.source.position + copy.source.length) return undefined;
        return [
          { chunk: home.chunk, position: home.position + copy.at + position - copy.source.position, length },
        ];
      };
      await table.commit(() => {
        const segmentIds = new Set<number>();
        for (const chunk of copiesByChunk.keys()) {
          for (const extent of catalog.extentsIn(chunk)) if (copyOf(extent)) segmentIds.add(extent.segmentId);
        }
        const draft = new Draft(catalog);
        for (const id of segmentIds) draft.relocate(catalog.body(id).name, copyOf);
        upload.isCommitSent = true;
        return draft.finish(upload.stored, context.clock.now());
      });
    });
  }

  /** One request per chunk, however many segments have bytes in it. Leaves `copies` sorted. */
  async #fetch(chunk: string, copies: Copy[]): Promise<void> {
    copies.sort((a, b) => a.source.position - b.source.position || a.source.length - b.source.length);
    const position = copies[0]?.source.position ?? 0;
    const end = copies.reduce((max, { source }) => Math.max(max, source.position + source.length), 0);
    try {
      const bytes = await this.options.readRange({ chunk, position, length: end - position });
      for (const { source, buffer, at } of copies) {
        bytes.copy(buffer, at, source.position - position, source.position - position + source.length);
      }
    } catch (error) {
      if (hasCode(error, "DATA_DAMAGED", "CHUNK_NOT_FOUND")) {
        await this.options.table.checkPrimary();
        this.#damaged.add(chunk);
        this.options.context.logger.error(
          { chunk, reason: messageOf(error) },
          "Compaction found a damaged chunk",
        );
      }
      throw error;
    }
  }
}
