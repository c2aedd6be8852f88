import { mapConcurrently } from "../base/async.js";
import { totalLength } from "../base/bytes.js";
import type { Context } from "../base/context.js";
import { hasCode, messageOf } from "../base/errors.js";
import { countWhile } from "../base/search.js";
import { chunkNotFound } from "../chunks/errors.js";
import type { DataChunkReader } from "../formats/data-chunk-reader.js";
import { damaged } from "../formats/header.js";
import type { PagedTable } from "../metadata/paged-table.js";
import { type KeyRange, pagesOf } from "../metadata/rows.js";
import type { Catalog } from "./catalog.js";
import type { ChunkWriter } from "./chunk-writer.js";
import { type Move, mayNeedMerging, Plan, runsToMerge } from "./repacking-plan.js";
import { Draft } from "./draft.js";
import { commitOf } from "./draft-commit.js";
import { unionOf } from "./extents.js";
import {
  type ChunkRange,
  type ChunkRecord,
  chunkInKey,
  contentLength,
  ranges,
  rows,
  type Segment,
} from "./segment-rows.js";

export interface RepackerOptions {
  table: PagedTable;
  catalog: Catalog;
  writer: ChunkWriter;
  reader: DataChunkReader;
  context: Context;
}

/** A source range, and where its bytes go in its move's buffer. */
interface Copy {
  source: ChunkRange;
  buffer: Buffer;
  at: number;
}

/** Beyond this, a segment waits for its next write. */
const MAX_GROWN_SEGMENTS = 100_000;
/** Keeps a step's commit, and the segments that it holds in memory, small. */
const MAX_MOVES = 8192;
const THINNED_CHUNKS_AT_ONCE = 64;

/** Keeps extent lists short, and rewrites chunks that hold dead bytes. */
export class Repacker {
  /** Left where they are, for `verify` to report. */
  readonly damagedChunks = new Set<string>();
  /** What has changed since repacking last looked. */
  readonly #grown = new Set<string>();

  constructor(private readonly options: RepackerOptions) {}

  consider(segment: Pick<Segment, "name" | "extents" | "maxLength">): void {
    if (this.#grown.size < MAX_GROWN_SEGMENTS && mayNeedMerging(segment)) this.#grown.add(segment.name);
  }

  /** Does a bounded piece of work, and resolves to whether there was any. */
  step(): Promise<boolean> {
    return this.#step(async (plan) => {
      await this.#planMerges(plan);
      // Merging thins chunks, often to nothing, so they are judged only afterwards.
      return (
        plan.moves.length > 0 ||
        this.#planRewrites(plan, ranges.sparse, (chunk) => !this.damagedChunks.has(chunk))
      );
    });
  }

  /** A step of rewriting each of those chunks that holds any dead byte. */
  rewriteAll(includes: (chunk: string) => boolean): Promise<boolean> {
    return this.#step((plan) =>
      this.#planRewrites(plan, ranges.thinned, (chunk) => {
        if (includes(chunk) && this.damagedChunks.has(chunk))
          throw damaged(chunk, "so what was removed from it cannot be purged");
        return includes(chunk);
      }),
    );
  }

  async #step(makePlan: (plan: Plan) => Promise<boolean>): Promise<boolean> {
    const plan = new Plan(this.damagedChunks);
    try {
      if (!(await makePlan(plan))) return false;
      if (plan.moves.length > 0) await this.#carryOut(plan.moves);
    } catch (error) {
      for (const { segment } of plan.moves) this.#grown.add(segment);
      if (!(error instanceof FoundDamage)) throw error;
    }
    return true;
  }

  #isFull({ bytes, moves }: Plan): boolean {
    return bytes >= 2 * this.options.writer.options.packedLength || moves.length >= MAX_MOVES;
  }

  async #planMerges(plan: Plan): Promise<void> {
    const { catalog } = this.options;
    // A copy, since writes go on adding to it.
    for (const name of Array.from(this.#grown)) {
      const segment = catalog.peek(name) ?? (await catalog.segment(name));
      for (const run of runsToMerge(segment?.extents ?? [], segment?.maxLength ?? 0)) {
        if (this.#isFull(plan)) return;
        plan.add(name, run[0]?.offset ?? 0, run);
      }
      this.#grown.delete(name);
    }
  }

  /** Resolves to whether there was a chunk to judge. */
  async #planRewrites(plan: Plan, range: KeyRange, includes: (chunk: string) => boolean): Promise<boolean> {
    const { catalog, table } = this.options;
    for await (const page of pagesOf(catalog.rows, range, THINNED_CHUNKS_AT_ONCE)) {
      const names = page.map(chunkInKey).filter(includes);
      const whole = new Map<string, ChunkRecord>();
      const records = await catalog.chunks(names);
      for (const [chunk, record] of records) {
        if (this.#isFull(plan)) break;
        if (!(await this.#planRewrite(plan, chunk, record))) whole.set(chunk, record);
      }
      // One that has lost bytes since it was judged has another sum.
      await table.commit(async () => {
        const still = [...(await catalog.chunks(whole.keys()))].filter(
          ([chunk, { usedBytes }]) => usedBytes === whole.get(chunk)?.usedBytes,
        );
        const cleared = (record: ChunkRecord): ChunkRecord => ({ ...record, fill: undefined });
        return {
          changes: still.flatMap(([chunk, record]) => [...rows.chunk(chunk, record, cleared(record))]),
          onLanded: () => still.forEach(([chunk, record]) => catalog.setChunk(chunk, cleared(record))),
        };
      });
      // A row that names no chunk must not keep repacking going for ever.
      if (records.size > 0) return true;
    }
    return false;
  }

  /** Resolves to false if there is nothing to rewrite. */
  async #planRewrite(plan: Plan, chunk: string, record: ChunkRecord): Promise<boolean> {
    const { catalog, reader, writer } = this.options;
    const written = await this.#reading(chunk, () => reader.segmentsIn(writer.options.pathOf(chunk), record));
    const segments = await catalog.segments([
      ...written,
      ...(record.isShared ? await catalog.borrowersOf(chunk) : []),
    ]);
    const extents = [...segments.values()].flatMap(({ name, extents: all }) =>
      all.filter((extent) => extent.chunk === chunk).map((extent) => ({ ...extent, name })),
    );
    const live = unionOf(extents);
    if (live.length === 0 || totalLength(live) === contentLength(record)) return false;
    const startingAt = new Map(extents.map((extent) => [extent.position, extent]));
    for (const range of live) {
      const first = startingAt.get(range.position);
      if (first) plan.add(first.name, first.offset, [range]);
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
      await table.commit(async () => {
        const shared = new Set(
          [...(await catalog.chunks(copiesByChunk.keys()))].flatMap(([chunk, { isShared }]) =>
            isShared ? chunk : [],
          ),
        );
        const borrowers = await mapConcurrently(shared, 4, (chunk) => catalog.borrowersOf(chunk));
        // Extents are matched by where their bytes lie, now, so whatever happened to them meanwhile is kept.
        const copyOf = ({ chunk, position, length }: ChunkRange) => {
          const copies = copiesByChunk.get(chunk) ?? [];
          const copy = copies[countWhile(copies, ({ source }) => source.position <= position) - 1];
          const home = copy && homes.get(copy.buffer);
          if (!home || position + length > copy.source.position + copy.source.length) return undefined;
          const moved = home.position + copy.at + position - copy.source.position;
          return { chunk: home.chunk, position: moved, length, isShared: shared.has(chunk) };
        };
        const segments = await catalog.segments([
          ...moves.map(({ segment }) => segment),
          ...borrowers.flat(),
        ]);
        const draft = new Draft(segments);
        for (const { name, extents } of segments.values())
          if (extents.some(copyOf)) draft.relocate(name, copyOf);
        const commit = await commitOf(draft, catalog, { newChunks: upload.stored, now: context.clock.now() });
        upload.isCommitSent = true;
        for (const segment of draft.segments.values()) this.consider(segment);
        return commit;
      });
    });
  }

  /** One request per chunk, however many segments have bytes in it. Leaves `copies` sorted. */
  async #fetch(chunk: string, copies: Copy[]): Promise<void> {
    const { catalog, reader, writer } = this.options;
    copies.sort((a, b) => a.source.position - b.source.position || a.source.length - b.source.length);
    const position = copies[0]?.source.position ?? 0;
    const end = copies.reduce((max, { source }) => Math.max(max, source.position + source.length), 0);
    const layout = await catalog.chunk(chunk);
    const bytes = await this.#reading(chunk, async () => {
      if (!layout) throw chunkNotFound(chunk);
      return reader.readOnce(writer.options.pathOf(chunk), layout, { position, length: end - position });
    });
    for (const { source, buffer, at } of copies) {
      bytes.copy(buffer, at, source.position - position, source.position - position + source.length);
    }
  }

  async #reading<T>(chunk: string, read: () => Promise<T>): Promise<T> {
    try {
      return await read();
    } catch (error) {
      if (!hasCode(error, "DATA_DAMAGED", "CHUNK_NOT_FOUND")) throw error;
      await this.options.table.checkPrimary();
      this.damagedChunks.add(chunk);
      this.options.context.logger.error(
        { chunk, reason: messageOf(error) },
        "Repacking found a damaged chunk",
      );
      throw new FoundDamage();
    }
  }
}

/** The next plan leaves that chunk out. */
class FoundDamage extends Error {}
