import { asBuffer } from "../../base/bytes.js";
import { hasCode, TierlineError } from "../../base/errors.js";
import type { OpenedStorage } from "../../config/open-storage.js";
import { blockCount, Envelope } from "../../formats/envelope.js";
import { damaged, HEADER_BYTES, hasHeader } from "../../formats/header.js";
import { REMOTE_LOG_WINDOW, type RemotePacket, remoteLogMachine } from "../../log/remote-log.js";
import { epochOfChunk } from "../../metadata/chunk-names.js";
import { LogFiles } from "../../metadata/log-files.js";
import { LogReader, refreshAfterLoss } from "../../metadata/log-reader.js";
import { PagedTable, type PagedTableOptions } from "../../metadata/paged-table.js";
import { ALL_KEYS, pagesOf, type Row, type RowSource, withPrefix } from "../../metadata/rows.js";
import { RunReader } from "../../metadata/run-reader.js";
import type { RunFile } from "../../metadata/table-format.js";
import { pathOfChunk, REMOTE_LOG_FOLDER } from "../../segments/log-chunks.js";
import { type OpenedTable, openTable } from "../../segments/open-table.js";
import {
  CHUNKS_PREFIX,
  type ChunkRecord,
  decodeChunk,
  decodeSegment,
  familyOfSegment,
  MODE_KEY,
} from "../../segments/segment-rows.js";
import { Budget } from "../budget.js";
import { type StoreRoot, shardPrefix } from "../open/store-root.js";
import { decodeShard, NEW_SHARD, SHARD_SEGMENT, type ShardRecord } from "../state/shard-record.js";

export type StoredChunk = ChunkRecord & { name: string };

export interface ChunkFault {
  name: string;
  error: unknown;
}

export async function withStoredShard<T>(
  storage: OpenedStorage,
  root: StoreRoot,
  index: number,
  work: (shard: StoredShard) => Promise<T>,
): Promise<T> {
  const shard = new StoredShard(storage, root, index);
  try {
    return await work(shard);
  } finally {
    await shard.close();
  }
}

/** One shard's table and chunks, read below the store and without writing. */
export class StoredShard {
  readonly prefix: string;
  readonly dataPrefix: string;
  readonly tableFiles: LogFiles;
  readonly logFiles: LogFiles;
  /** As of the last `refresh`. */
  record: ShardRecord = NEW_SHARD;
  isEmpty = true;
  readonly #envelope: Envelope;
  readonly #budget: Budget;
  #opened: OpenedTable | undefined;

  constructor(
    readonly storage: OpenedStorage,
    readonly root: StoreRoot,
    readonly index: number,
  ) {
    const { chunks, settings, context } = storage;
    this.prefix = shardPrefix(index);
    this.dataPrefix = `${this.prefix}data/`;
    this.#budget = new Budget(settings);
    this.#envelope = new Envelope({ ...settings, storeId: root.id, random: context.random });
    this.tableFiles = new LogFiles(chunks, this.#envelope, `${this.prefix}table/`);
    this.logFiles = new LogFiles(chunks, this.#envelope, this.prefix + REMOTE_LOG_FOLDER);
  }

  /** Changes if a read finds that the owner has merged a run away, and so moves on to a later commit. */
  get moment(): unknown {
    return this.#opened?.table.runs;
  }

  /** Not for two callers at once. */
  async refresh(): Promise<void> {
    await this.#opened?.refresh();
    this.#opened ??= await this.#open();
    if (!this.#opened) return;
    const { rows } = this.#opened.catalog;
    this.isEmpty = (await rows.get(MODE_KEY)) === undefined;
    this.record = await recordIn(rows);
  }

  /** Refreshes, and gives what the remote log holds beyond the table. */
  async refreshWithLog(): Promise<Buffer[]> {
    await this.refresh();
    const { session } = this.record;
    if (session?.durability !== "remote" || session.closed) return [];
    const packets = await this.readLog();
    // Again, since packets that the log has dropped meanwhile are in the table.
    await this.refresh();
    return packetsAfter(this.record, packets);
  }

  /** What the remote log holds beyond its snapshot. */
  async readLog(): Promise<RemotePacket[]> {
    const packets: RemotePacket[] = [];
    const machine = remoteLogMachine((packet) => void packets.push(packet));
    await new LogReader(this.logFiles, machine).readToEnd(REMOTE_LOG_WINDOW);
    return packets;
  }

  pathOf(chunk: string): string {
    return pathOfChunk(this.prefix, chunk);
  }

  /** A shard that is gone altogether would otherwise pass for one without streams. */
  requireTable(): void {
    if (this.isEmpty && !this.storage.factory.createSyncStorage) throw noTable(this.index);
  }

  /** Every row, in order and in today's format. */
  async *rows(): AsyncGenerator<Row[]> {
    if (this.#opened) yield* pagesOf(this.#opened.catalog.rows, ALL_KEYS);
  }

  async *chunksInUse(): AsyncGenerator<StoredChunk> {
    if (!this.#opened) return;
    for await (const page of pagesOf(this.#opened.catalog.rows, withPrefix(CHUNKS_PREFIX))) {
      yield* chunksIn(page).filter(({ unusedSince }) => unusedSince === undefined);
    }
  }

  async chunk(name: string): Promise<ChunkRecord | undefined> {
    return this.#opened?.catalog.chunk(name);
  }

  /** The data folder, by the names that the table uses. The epoch is NaN if no owner gave the name. */
  async *listData(): AsyncGenerator<{ name: string; size: number; epoch: number }> {
    for await (const listed of this.storage.chunks.list(this.dataPrefix)) {
      const name = listed.name.slice(this.dataPrefix.length);
      yield { name, size: listed.size, epoch: epochOfChunk(name) };
    }
  }

  /** Checks the header and the footer, and with `whole` every block. Each is bound to the store and its key. */
  async checkChunk(chunk: StoredChunk, { whole }: { whole: boolean }): Promise<void> {
    const { chunks } = this.storage;
    const name = this.pathOf(chunk.name);
    // It has no footer, and reading the streams leaves out its outline.
    if (chunk.log) return void this.#envelope.decodeDocument("commit", name, await chunks.read(name));
    const head = asBuffer(await chunks.read(name, whole ? {} : { offset: 0, length: HEADER_BYTES }));
    if (!hasHeader(head, "data", name)) throw damaged(name, "its header is wrong");
    if (whole) {
      const cursor = { name, position: HEADER_BYTES, index: 0 };
      while (!this.#envelope.readBlock(head, cursor).last);
      this.#envelope.readSection(head, cursor);
    } else {
      const footer = asBuffer(await chunks.read(name, { offset: chunk.footerAt }));
      this.#envelope.readSection(footer, { name, position: 0, index: blockCount(chunk.length) });
    }
  }

  /** Reads every page of every run, also those that newer rows hide. It needs no row to be readable. */
  async checkRuns(signal: AbortSignal | undefined): Promise<ChunkFault[]> {
    const table = await PagedTable.open(this.storage.chunks, this.#readOnlyAt(this.tableFiles.prefix));
    const prefix = `${this.tableFiles.prefix}runs/`;
    const faults: ChunkFault[] = [];
    for (const file of table.runs.flat()) {
      signal?.throwIfAborted();
      await this.#checkRunFile(prefix, file).catch(async (error: unknown) => {
        if (!hasCode(error, "DATA_DAMAGED", "CHUNK_NOT_FOUND")) throw error;
        if (hasCode(error, "CHUNK_NOT_FOUND")) await refreshAfterLoss(table);
        if (table.runs.flat().some(({ name }) => name === file.name))
          faults.push({ name: prefix + file.name, error });
      });
    }
    await table.close();
    return faults;
  }

  async close(): Promise<void> {
    await this.#opened?.table.close();
  }

  async #checkRunFile(prefix: string, file: RunFile): Promise<void> {
    const { chunks } = this.storage;
    const name = prefix + file.name;
    const head = asBuffer(await chunks.read(name, { offset: 0, length: HEADER_BYTES }));
    if (!hasHeader(head, "run", name)) throw damaged(name, "its header is wrong");
    const cursor = new RunReader(chunks, this.#envelope, prefix, this.#budget.cache).wholeCursor([file]);
    let rows = 0;
    while (await cursor.turn()) rows += cursor.page.length / 2;
    if (rows !== file.rows) throw damaged(name, `it has ${rows} rows, not ${file.rows}`);
  }

  #readOnlyAt(prefix: string): PagedTableOptions {
    const { settings, context } = this.storage;
    const { compression, encryption } = settings;
    return {
      prefix,
      storeId: this.root.id,
      compression,
      encryption,
      context,
      readOnly: true,
      cache: this.#budget.cache,
    };
  }

  async #open(): Promise<OpenedTable | undefined> {
    try {
      return await openTable(
        this.storage.chunks,
        this.#readOnlyAt(this.prefix),
        this.root.noOp ? "noOp" : "rolling",
      );
    } catch (error) {
      if (hasCode(error, "METADATA_MISSING")) return undefined;
      throw error;
    }
  }
}

export function noTable(shard: number): TierlineError {
  return new TierlineError(
    "METADATA_MISSING",
    `There is no metadata under ${shardPrefix(shard)}: it is lost, unless nobody has opened that shard yet. Restore it with "tierline metadata import", or use a backup.`,
  );
}

export function chunksIn(rows: readonly Row[]): StoredChunk[] {
  return rows.flatMap(([key, value]) => {
    if (!key.startsWith(CHUNKS_PREFIX)) return [];
    const name = key.slice(CHUNKS_PREFIX.length);
    return [{ ...decodeChunk(name, value), name }];
  });
}

export async function recordIn(rows: RowSource): Promise<ShardRecord> {
  const segment = decodeSegment(SHARD_SEGMENT, await rows.scan(withPrefix(familyOfSegment(SHARD_SEGMENT))));
  return segment
    ? decodeShard({ name: SHARD_SEGMENT, attributes: Object.fromEntries(segment.attributes) })
    : NEW_SHARD;
}

/** The unbroken run of the session's packets that starts where the table ends. */
export function packetsAfter({ session, position }: ShardRecord, packets: readonly RemotePacket[]): Buffer[] {
  const run: Buffer[] = [];
  for (const candidate of packets) {
    if (candidate.session === session?.id && candidate.position === position + run.length) {
      run.push(candidate.packet);
    }
  }
  return run;
}

export function requireOwnTable({ name, factory }: OpenedStorage): void {
  if (!factory.createSyncStorage) return;
  throw new TierlineError(
    "MISSING_CAPABILITY",
    `The ${name} binding keeps its own metadata, which cannot be exported or imported. Use "tierline migrate".`,
  );
}
