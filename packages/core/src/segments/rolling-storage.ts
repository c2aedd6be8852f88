import { mapConcurrently, SerialQueue } from "../base/async.js";
import { totalLength } from "../base/bytes.js";
import { hasCode, messageOf, TierlineError } from "../base/errors.js";
import { isPlanted } from "../base/faults.js";
import { runPeriodically } from "../base/periodic.js";
import type { CallOptions, ChunkStorage } from "../chunks/contract.js";
import { DataChunkReader } from "../formats/data-chunk-reader.js";
import { Envelope } from "../formats/envelope.js";
import { damaged } from "../formats/header.js";
import { refreshAfterLoss } from "../metadata/log-reader.js";
import { readOnlyError } from "../metadata/paged-table.js";
import type { RowChange } from "../metadata/rows.js";
import { checkOperation, checkPolicy } from "./base-storage.js";
import { ChunkWriter, type Upload } from "./chunk-writer.js";
import { Repacker } from "./repacker.js";
import type {
  GarbageOptions,
  GarbageReport,
  RollingPolicy,
  SegmentHandle,
  SegmentOperation,
  StartedRead,
} from "./contract.js";
import { segmentsNamedIn, type TierOperation } from "./draft.js";
import { sliceExtents } from "./extents.js";
import { type Deleted, GarbageCollector } from "./garbage-collector.js";
import { LogChunks, pathOfChunk } from "./log-chunks.js";
import { type OpenedTable, openTable, type TableStorageOptions } from "./open-table.js";
import { readScattered, type ScatteredRead } from "./scattered-read.js";
import type { ChunkRange, Extent, Segment } from "./segment-rows.js";
import { checkRange, DEFAULT_MAX_LENGTH, TableStorage } from "./table-storage.js";

/** What a `RollingStorage` is opened with. */
export interface RollingStorageOptions extends TableStorageOptions {
  /** For segments created without one; 8 MiB by default. Also the size of a chunk that segments share. */
  policy?: RollingPolicy;
  /** Chunks written at once, 4 by default. */
  concurrency?: number;
  /** How long an unused chunk is kept for readers, a minute by default. */
  gcGraceMs?: number;
  /** How often repacking and garbage collection look for work, every 5 s by default. */
  maintenanceIntervalMs?: number;
}

interface Ownership {
  writer: ChunkWriter;
  repacker: Repacker;
  collector: GarbageCollector;
  stopMaintenance: () => Promise<void>;
}

const READ_CONCURRENCY = 8;

/** Segments as lists of extents in immutable chunks. Data goes first; a table commit makes it count. */
export class RollingStorage extends TableStorage {
  readonly keepsNoBuffers = true;
  /** @internal */
  readonly logChunks: LogChunks;
  readonly #reader: DataChunkReader;
  readonly #pathOf: (chunk: string) => string;
  readonly #maxLength: number;
  readonly #gcGraceMs: number;
  readonly #ownership: Ownership | undefined;

  readonly #maintenance = new SerialQueue();
  #isClosing = false;

  private constructor(chunks: ChunkStorage, opened: OpenedTable, options: RollingStorageOptions) {
    super(opened);
    const { table, catalog, cache, context, prefix, dataPrefix } = opened;
    const envelope = new Envelope({ ...options, ...context });
    this.#reader = new DataChunkReader(chunks, envelope, cache);
    this.logChunks = new LogChunks(catalog);
    this.#pathOf = (chunk) => pathOfChunk(prefix, chunk);
    this.#maxLength = options.policy?.maxLength ?? DEFAULT_MAX_LENGTH;
    this.#gcGraceMs = options.gcGraceMs ?? 60_000;
    if (options.readOnly) return;

    const writer = new ChunkWriter({
      chunks,
      envelope,
      prefix: dataPrefix,
      pathOf: this.#pathOf,
      epoch: table.epoch,
      random: context.random,
      packedLength: Math.min(this.#maxLength, DEFAULT_MAX_LENGTH * 8),
      concurrency: options.concurrency ?? 4,
    });
    const schedule = {
      intervalMs: options.maintenanceIntervalMs ?? 5000,
      what: "Repacking or garbage collection",
    };
    const repacker = new Repacker({ table, catalog, writer, context, reader: this.#reader });
    this.commits.onChanged = (segment) => repacker.consider(segment);
    this.#ownership = {
      writer,
      repacker,
      collector: new GarbageCollector(table, catalog, writer, this.logChunks, context.clock),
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
    return this.commit(operations, []);
  }

  /** @internal */
  async commit(operations: readonly TierOperation[], rows: readonly RowChange[]): Promise<void> {
    this.checkOpen();
    await this.#owner().writer.withUpload((upload) => {
      let stored: (ChunkRange[] | undefined)[] = [];
      const send = async (): Promise<Upload> => {
        stored = await this.#placeWrites(operations, upload);
        await upload.send();
        return upload;
      };
      return this.commits.add({
        segments: segmentsNamedIn(operations),
        uploaded: send(),
        edit: (draft) =>
          operations.forEach((operation, index) => draft.apply(operation, this.#maxLength, stored[index])),
        rows,
      });
    });
  }

  async read(
    handle: SegmentHandle,
    offset: number,
    length: number,
    options?: CallOptions,
  ): Promise<Uint8Array> {
    for (;;) {
      const extents = locate(await this.segment(handle.name), offset, length);
      try {
        return Buffer.concat(await this.#readExtents(extents, options), length);
      } catch (error) {
        if (!hasCode(error, "CHUNK_NOT_FOUND")) throw error;
        // Repacking may have moved the bytes since they were located.
        await refreshAfterLoss(this);
        const chunks = new Set(
          locate(await this.segment(handle.name), offset, length).map(({ chunk }) => chunk),
        );
        if (extents.every(({ chunk }) => chunks.has(chunk))) {
          // To a former owner, what the new one has collected looks like damage.
          await this.table.checkPrimary();
          throw damaged(`Segment ${JSON.stringify(handle.name)}`, `a chunk is missing (${messageOf(error)})`);
        }
      }
    }
  }

  startRead(handle: SegmentHandle, offset: number, maxLength: number, options?: CallOptions): StartedRead {
    this.checkOpen();
    const segment = this.catalog.peek(handle.name);
    if (!segment) {
      return {
        length: maxLength,
        parts: this.read(handle, offset, maxLength, options).then((bytes) => [bytes]),
      };
    }
    const extents = locate(segment, offset, maxLength);
    // The last is most likely cut, and the next read can take it whole.
    if (extents.length > 1) extents.pop();
    return { length: totalLength(extents), parts: this.#readExtents(extents, options) };
  }

  /** @internal */
  async readScattered(read: ScatteredRead, options?: CallOptions): Promise<void> {
    this.checkOpen();
    await readScattered(read, this.catalog, (range) => this.#readChunk(range, options));
  }

  async collectGarbage({ graceMs = this.#gcGraceMs, purge }: GarbageOptions = {}): Promise<GarbageReport> {
    this.checkOpen();
    const deleted = await (purge ? this.#purge() : this.#maintain(graceMs, true));
    return { ...deleted, waitingChunks: await this.#owner().collector.countWaiting() };
  }

  protected async finishWork(): Promise<void> {
    this.#isClosing = true;
    if (this.#ownership) {
      await this.#ownership.stopMaintenance();
      await this.commits.settled();
      // A store that is only ever open for a moment must be tidied too.
      await this.#maintain(this.#gcGraceMs).catch((error: unknown) => {
        this.context.logger.debug(
          { reason: messageOf(error) },
          "Tidying at close failed; the next owner will do it",
        );
      });
    }
    this.#reader.clear();
  }

  #owner(): Ownership {
    if (!this.#ownership) throw readOnlyError();
    return this.#ownership;
  }

  async #placeWrites(
    operations: readonly TierOperation[],
    upload: Upload,
  ): Promise<(ChunkRange[] | undefined)[]> {
    const policies = new Map<string, number>();
    const others: string[] = [];
    for (const operation of operations) {
      if (operation.type === "create")
        policies.set(operation.name, operation.policy?.maxLength ?? this.#maxLength);
      else if (operation.type === "write" && !policies.has(operation.name)) others.push(operation.name);
    }
    const segments = await this.catalog.segments(others);
    return operations.map((operation) => {
      if (operation.type === "adopt") upload.adopted.set(operation.range.chunk, operation.layout);
      if (operation.type !== "write") return undefined;
      const { name, offset, data } = operation;
      return upload.add(
        name,
        offset,
        data,
        policies.get(name) ?? segments.get(name)?.maxLength ?? this.#maxLength,
      );
    });
  }

  async #readExtents(extents: readonly Extent[], options?: CallOptions): Promise<Buffer[]> {
    return (
      await mapConcurrently(extents, READ_CONCURRENCY, (extent) => this.#readChunk(extent, options))
    ).flat();
  }

  async #readChunk(range: ChunkRange, options?: CallOptions): Promise<Buffer[]> {
    const name = this.#pathOf(range.chunk);
    const layout = await this.catalog.chunk(range.chunk);
    if (layout) return this.#reader.read(name, layout, range, options);
    throw new TierlineError("CHUNK_NOT_FOUND", `The metadata no longer lists ${name}. Read again.`);
  }

  #maintain(graceMs: number, searchForOrphans = false): Promise<Deleted> {
    const { repacker, collector } = this.#owner();
    return this.#maintenance.run(async () => {
      const deleted = { deletedChunks: 0, deletedBytes: 0 };
      // First, because repacking needs room, and must not starve this under a steady load.
      await collector.collect(graceMs, deleted, { searchForOrphans });
      while (await repacker.step()) {
        await collector.collect(graceMs, deleted);
        if (this.#isClosing) break;
      }
      return deleted;
    });
  }

  #purge(): Promise<Deleted> {
    const { writer, repacker, collector } = this.#owner();
    return this.#maintenance.run(async () => {
      const deleted = { deletedChunks: 0, deletedBytes: 0 };
      // Later chunks can hold only what was removed later, and waiting for them too might never end.
      const [isNamed, isReleased] = [writer.namedSoFar(), this.logChunks.releasedSoFar()];
      const isEarlier = (chunk: string): boolean => isNamed(chunk) && isReleased(chunk);
      await collector.collect(0, deleted, { searchForOrphans: true });
      if (isPlanted("purge without rewriting chunks")) return deleted;
      while (await repacker.rewriteAll(isEarlier)) await collector.collect(0, deleted);
      await this.table.keeper.purge();
      return deleted;
    });
  }
}

function locate(segment: Segment, offset: number, length: number): Extent[] {
  checkRange(segment, offset, length);
  const extents = sliceExtents(segment.extents, offset, offset + length);
  if (totalLength(extents) !== length)
    throw damaged(`Segment ${JSON.stringify(segment.name)}`, "an extent is missing");
  return extents;
}
