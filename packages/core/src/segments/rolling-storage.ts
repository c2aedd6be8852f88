import { mapConcurrently, SerialQueue } from "../base/async.js";
import { totalLength } from "../base/bytes.js";
import { hasCode, messageOf, TierlineError } from "../base/errors.js";
import { runPeriodically } from "../base/periodic.js";
import type { CallOptions, ChunkStorage } from "../chunks/contract.js";
import { DataChunkReader } from "../formats/data-chunk.js";
import { Envelope } from "../formats/envelope.js";
import { damaged } from "../formats/header.js";
import { readOnlyError } from "../metadata/metadata-table.js";
import { checkOperation, checkPolicy } from "./base-storage.js";
import type { ChunkRange, Extent } from "./catalog.js";
import { ChunkWriter, type Upload } from "./chunk-writer.js";
import { CommitQueue } from "./commit-queue.js";
import { Compactor } from "./compactor.js";
import type {
  GarbageOptions,
  GarbageReport,
  RollingPolicy,
  SegmentHandle,
  SegmentOperation,
  StartedRead,
} from "./contract.js";

import { sliceExtents } from "./extents.js";
import { GarbageCollector } from "./garbage-collector.js";
import {
  DEFAULT_MAX_LENGTH,
  type OpenedTable,
  openTable,
  TableStorage,
  type TableStorageOptions,
} from "./table-storage.js";

export interface RollingStorageOptions extends TableStorageOptions {
  /** For segments created without one; 8 MiB by default. Also the size of a chunk that segments share. */
  policy?: RollingPolicy;
  /** Chunks written at once, 4 by default. */
  concurrency?: number;
  /** How long an unused chunk is kept for readers, a minute by default. */
  gcGraceMs?: number;
  /** How often compaction and garbage collection look for work, every 5 s by default. */
  maintenanceIntervalMs?: number;
}

interface Ownership {
  writer: ChunkWriter;
  commits: CommitQueue;
  compactor: Compactor;
  collector: GarbageCollector;
  stopMaintenance: () => Promise<void>;
}

const READ_CONCURRENCY = 8;

/** Segments as lists of extents in immutable chunks. Data goes first; a table commit makes it count. */
export class RollingStorage extends TableStorage {
  readonly keepsNoBuffers = true;
  readonly #reader: DataChunkReader;
  readonly #dataPrefix: string;
  readonly #maxLength: number;
  readonly #gcGraceMs: number;
  readonly #ownership: Ownership | undefined;

  readonly #maintenance = new SerialQueue();
  #isClosing = false;

  private constructor(chunks: ChunkStorage, opened: OpenedTable, options: RollingStorageOptions) {
    super(opened);
    const { table, catalog, context, dataPrefix } = opened;
    const envelope = new Envelope({ ...options, ...context });
    this.#reader = new DataChunkReader(chunks, envelope);
    this.#dataPrefix = dataPrefix;
    this.#maxLength = options.policy?.maxLength ?? DEFAULT_MAX_LENGTH;
    this.#gcGraceMs = options.gcGraceMs ?? 60_000;
    if (options.readOnly) return;

    const writer = new ChunkWriter({
      chunks,
      envelope,
      prefix: dataPrefix,
      epoch: table.epoch,
      random: context.random,
      packedLength: Math.min(this.#maxLength, DEFAULT_MAX_LENGTH * 8),
      concurrency: options.concurrency ?? 4,
    });
    const schedule = {
      intervalMs: options.maintenanceIntervalMs ?? 5000,
      what: "Compaction or garbage collection",
    };
    this.#ownership = {
      writer,
      commits: new CommitQueue(table, catalog, context.clock),
      compactor: new Compactor({
        table,
        catalog,
        writer,
        context,
        readRange: (range) => this.#readRange(range),
      }),
      collector: new GarbageCollector(table, catalog, writer, context.clock),
      stopMaintenance: runPeriodically(context, schedule, () => this.#maintain(this.#gcGraceMs)),
    };
  }

  /** Unless `readOnly`, takes the segments over: an earlier owner's next change is NOT_PRIMARY. */
  static async open(chunks: ChunkStorage, options: RollingStorageOptions = {}): Promise<RollingStorage> {
    if (options.policy) checkPolicy(options.policy);
    return new RollingStorage(chunks, await openTable(chunks, options, "rolling"), options);
  }

  /** Batches upload side by side, and commit in the order of the calls. */
  async apply(operations: readonly SegmentOperation[]): Promise<void> {
    this.checkOpen();
    operations.forEach(checkOperation);
    const { writer, commits } = this.#owner();
    await writer.withUpload((upload) => {
      const stored = this.#placeWrites(operations, upload);
      return commits.add(upload, (draft) =>
        operations.forEach((operation, index) => draft.apply(operation, this.#maxLength, stored[index])),
      );
    });
  }

  async read(
    handle: SegmentHandle,
    offset: number,
    length: number,
    options?: CallOptions,
  ): Promise<Uint8Array> {
    for (;;) {
      const extents = this.#locate(handle.name, offset, length);
      try {
        return Buffer.concat(await this.#readExtents(extents, options), length);
      } catch (error) {
        if (!hasCode(error, "CHUNK_NOT_FOUND")) throw error;
        // Compaction may have moved the bytes since they were located.
        await this.refresh();
        const chunks = new Set(this.#locate(handle.name, offset, length).map(({ chunk }) => chunk));
        if (extents.every(({ chunk }) => chunks.has(chunk))) {
          // To a former owner, what the new one has collected looks like damage.
          await this.table.checkPrimary();
          throw damaged(`Segment ${JSON.stringify(handle.name)}`, `a chunk is missing (${messageOf(error)})`);
        }
      }
    }
  }

  startRead(handle: SegmentHandle, offset: number, maxLength: number, options?: CallOptions): StartedRead {
    const extents = this.#locate(handle.name, offset, maxLength);
    // The last is most likely cut, and the next read can take it whole.
    if (extents.length > 1) extents.pop();
    return { length: totalLength(extents), parts: this.#readExtents(extents, options) };
  }

  async collectGarbage({ graceMs = this.#gcGraceMs }: GarbageOptions = {}): Promise<GarbageReport> {
    this.checkOpen();
    return this.#maintain(graceMs, true);
  }

  protected async finishWork(): Promise<void> {
    this.#isClosing = true;
    if (!this.#ownership) return;
    await this.#ownership.stopMaintenance();
    await this.#ownership.commits.settled();
    // A store that is only ever open for a moment must be tidied too.
    await this.#maintain(this.#gcGraceMs).catch((error: unknown) => {
      this.context.logger.debug(
        { reason: messageOf(error) },
        "Tidying at close failed; the next owner will do it",
      );
    });
  }

  #owner(): Ownership {
    if (!this.#ownership) throw readOnlyError();
    return this.#ownership;
  }

  #placeWrites(operations: readonly SegmentOperation[], upload: Upload): (ChunkRange[] | undefined)[] {
    const policies = new Map<string, number>();
    return operations.map((operation) => {
      const { name } = operation;
      if (operation.type === "create") policies.set(name, operation.policy?.maxLength ?? this.#maxLength);
      if (operation.type !== "write") return undefined;
      const maxLength = policies.get(name) ?? this.catalog.segments.get(name)?.maxLength ?? this.#maxLength;
      return upload.add(name, operation.offset, operation.data, maxLength);
    });
  }

  #locate(name: string, offset: number, length: number): Extent[] {
    const { id } = this.checkRange(name, offset, length);
    const extents = sliceExtents(this.catalog.body(id).extents, offset, offset + length);
    if (totalLength(extents) !== length)
      throw damaged(`Segment ${JSON.stringify(name)}`, "an extent is missing");
    return extents;
  }

  #readExtents(extents: readonly Extent[], options?: CallOptions): Promise<Buffer[]> {
    return mapConcurrently(extents, READ_CONCURRENCY, (extent) => this.#readRange(extent, options));
  }

  async #readRange(range: ChunkRange, options?: CallOptions): Promise<Buffer> {
    const name = this.#dataPrefix + range.chunk;
    const layout = this.catalog.chunks.get(range.chunk);
    if (layout) return this.#reader.read(name, layout, range, options);
    throw new TierlineError("CHUNK_NOT_FOUND", `The metadata no longer lists ${name}. Read again.`);
  }

  #maintain(graceMs: number, searchForOrphans = false): Promise<GarbageReport> {
    const { compactor, collector } = this.#owner();
    return this.#maintenance.run(async () => {
      // First, because compaction needs room, and must not starve this under a steady load.
      const report = await collector.collect(graceMs, { searchForOrphans });
      while (await compactor.step()) {
        const { deletedChunks, deletedBytes, waitingChunks } = await collector.collect(graceMs);
        report.deletedChunks += deletedChunks;
        report.deletedBytes += deletedBytes;
        report.waitingChunks = waitingChunks;
        if (this.#isClosing) break;
      }
      return report;
    });
  }
}
