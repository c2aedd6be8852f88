import { SerialQueue } from "../base/async.js";
import { Cache } from "../base/cache.js";
import type { Context } from "../base/context.js";
import { hasCode, TierlineError } from "../base/errors.js";
import type { ChunkStorage } from "../chunks/contract.js";
import { Envelope, type EnvelopeOptions } from "../formats/envelope.js";
import { type Cursor, copyingCursor, familiesCursor, frozenCursor, mergeCursors } from "./cursors.js";
import { FencedLog } from "./fenced-log.js";
import { hashFamily } from "./filter.js";
import { LogFiles } from "./log-files.js";
import { LogReader, refreshAfterLoss, type StateMachine } from "./log-reader.js";
import { isOneFamily, type KeyRange, keyAfter, type Row, type RowSource } from "./rows.js";
import { missingRun, RunReader } from "./run-reader.js";
import { decodeEdit, type Run, type TableChange, type TableEdit } from "./table-format.js";
import { TableKeeper, type TableSizes } from "./table-keeper.js";
import { TABLE_WINDOW, TableLog } from "./table-log.js";
import { type Layer, TableState } from "./table-state.js";

export interface PagedTableOptions extends Omit<EnvelopeOptions, "random" | "clock"> {
  /** Where its chunks lie. Ends with `/`. */
  prefix: string;
  readOnly?: boolean;
  context: Context;
  cache?: Cache;
  sizes?: Partial<TableSizes>;
  /** Told of every commit, those replayed at opening included. After a snapshot, any other row may have changed too. */
  onChanges?: (changes: readonly TableChange[], { isSnapshot }: { isSnapshot: boolean }) => void;
}

export interface TableCommit {
  changes: readonly TableChange[];
  /** Called once they are in the table. After a failed write, that is before the next commit is decided. */
  onLanded?: () => void;
}

export const DEFAULT_CACHE_BYTES = 32 * 1024 * 1024;
const DEFAULT_SIZES: TableSizes = {
  memoryBytes: 8 * 1024 * 1024,
  inlineBytes: 512 * 1024,
  pageBytes: 16 * 1024,
};

export function readOnlyError(): TierlineError {
  return new TierlineError(
    "READ_ONLY",
    "This store was opened read-only. Open it without readOnly to change it.",
  );
}

export function closedError(): TierlineError {
  return new TierlineError("STORE_CLOSED", "This store is closed. Open it again.");
}

/** A sorted key-value table with atomic commits: a fenced log in the binding, over runs that are read on demand. */
export class PagedTable implements RowSource {
  readonly #state = new TableState();
  readonly #runs: RunReader;
  readonly #refreshes = new SerialQueue();
  readonly #prefix: string;
  #owner: { log: TableLog; keeper: TableKeeper } | undefined;
  #follower: LogReader | undefined;
  #closing: Promise<void> | undefined;

  private constructor(runs: RunReader, prefix: string) {
    this.#runs = runs;
    this.#prefix = prefix;
  }

  static async open(chunks: ChunkStorage, options: PagedTableOptions): Promise<PagedTable> {
    const { context, onChanges, cache = new Cache(DEFAULT_CACHE_BYTES) } = options;
    const envelope = new Envelope({ ...options, ...context });
    const files = new LogFiles(chunks, envelope, options.prefix);
    const prefix = `${options.prefix}runs/`;
    const table = new PagedTable(new RunReader(chunks, envelope, prefix, cache), prefix);
    const state = table.#state;
    const apply = (edit: TableEdit): void => {
      state.apply(edit);
      // Only an import does both in one commit, and it replaces every row.
      onChanges?.(edit.changes, { isSnapshot: edit.layout?.freeze === true && edit.layout.flushed === true });
    };
    let replayed = { commits: 0, bytes: 0, snapshotBytes: 0 };
    const machine: StateMachine = {
      restore(bytes, name) {
        const edit = decodeEdit(bytes, name);
        state.restore(edit);
        onChanges?.(edit.changes, { isSnapshot: true });
        replayed = { commits: 0, bytes: 0, snapshotBytes: bytes.length };
      },
      apply(bytes, name) {
        apply(decodeEdit(bytes, name));
        replayed.commits++;
        replayed.bytes += bytes.length;
      },
    };
    if (options.readOnly) {
      table.#follower = new LogReader(files, machine);
      await table.#follower.readToEnd(TABLE_WINDOW);
      return table;
    }
    const fenced = await FencedLog.open({ files, machine, random: context.random, window: TABLE_WINDOW });
    const log = new TableLog(fenced, (edit, size) => {
      apply(edit);
      keeper.count(size);
    });
    const sizes = { ...DEFAULT_SIZES, ...options.sizes };
    const keeper = new TableKeeper(
      { chunks, envelope, prefix, context, state, log, reader: table.#runs, sizes },
      replayed,
    );
    table.#owner = { log, keeper };
    return table;
  }

  /** Rises with each owner. */
  get epoch(): number {
    return this.#owned().log.fenced.epoch;
  }

  /** Whether the owner before this one stopped without closing. */
  get tookOver(): boolean {
    return this.#owned().log.fenced.tookOver;
  }

  /** Newest first. */
  get runs(): readonly Run[] {
    return this.#state.runs;
  }

  /** For the owner's work on the table as a whole. */
  get keeper(): Pick<TableKeeper, "purge" | "removeOrphans" | "replaceRows"> {
    return this.#owned().keeper;
  }

  async get(key: string): Promise<string | undefined> {
    for (const { rows } of this.#state.layers) {
      const value = rows.get(key);
      if (value !== undefined) return value ?? undefined;
    }
    return (await this.#scan({ from: key, to: keyAfter(key) }, 1, hashFamily(key), false))[0]?.[1];
  }

  scan(range: KeyRange, limit = Infinity): Promise<Row[]> {
    return this.#scan(range, limit, isOneFamily(range) ? hashFamily(range.from) : undefined, true);
  }

  scanEach(families: readonly string[], limit = Infinity): Promise<Row[]> {
    return this.#merge(undefined, limit, (layers, runs) => [
      ...layers.map(({ rows }) => familiesCursor(rows, families)),
      ...runs.map((run) => this.#runs.familiesCursor(run, families)),
    ]);
  }

  /**
   * Commits what `decide` returns, atomically. It is called once every earlier commit is in the table.
   * If the write fails the outcome is unknown, and the changes take effect before the next commit does.
   */
  async commit(decide: () => TableCommit | Promise<TableCommit>): Promise<void> {
    const { log, keeper } = this.#owned();
    if (this.#closing) throw closedError();
    const room = keeper.room();
    if (room) await room;
    await log.commit(async () => {
      const { changes, onLanded } = await decide();
      return changes.length > 0 ? { layout: undefined, changes, onLanded } : undefined;
    });
    if (!this.#closing) keeper.startWhatIsDue();
  }

  /** Catches up with the owner, and says whether anything changed. For the owner nothing has. */
  async refresh(): Promise<boolean> {
    const follower = this.#follower;
    return follower ? this.#refreshes.run(() => follower.catchUp()) : false;
  }

  /** Fails with NOT_PRIMARY if this was the owner and no longer is. */
  async checkPrimary(): Promise<void> {
    await this.#owner?.log.fenced.checkPrimary();
  }

  close(): Promise<void> {
    this.#closing ??= this.#close().finally(() => this.#runs.clear());
    return this.#closing;
  }

  async #close(): Promise<void> {
    if (!this.#owner) return this.#refreshes.run(() => {});
    const { log, keeper } = this.#owner;
    await log.commit(() => undefined);
    await keeper.finish();
    await log.close();
  }

  #owned(): { log: TableLog; keeper: TableKeeper } {
    if (!this.#owner) throw readOnlyError();
    return this.#owner;
  }

  async #scan(range: KeyRange, limit: number, hash: number | undefined, inMemory: boolean): Promise<Row[]> {
    if (limit === 0) return [];
    return this.#merge(range.to, limit, (layers, runs, isRetry) => {
      const cursors =
        inMemory || isRetry
          ? layers.map(({ rows }, index) =>
              index === 0 ? copyingCursor(rows, range, limit) : frozenCursor(rows, range),
            )
          : [];
      for (const run of runs) {
        if (this.#runs.mayOverlap(run, range, hash))
          cursors.push(this.#runs.cursor(run, range, { hash, rows: limit }));
      }
      return cursors;
    });
  }

  async #merge(
    to: string | undefined,
    limit: number,
    open: (layers: readonly Layer[], runs: readonly Run[], isRetry: boolean) => Cursor[],
  ): Promise<Row[]> {
    for (let isRetry = false; ; isRetry = true) {
      const { layers, runs } = this.#state;
      const cursors = open(layers, runs, isRetry);
      const rows: Row[] = [];
      try {
        await mergeCursors(cursors, to, (key, value) => value === null || rows.push([key, value]) < limit);
        return rows;
      } catch (error) {
        if (!hasCode(error, "CHUNK_NOT_FOUND")) throw error;
        // A merge may have replaced the run meanwhile. To a former owner, that looks like damage.
        await refreshAfterLoss(this);
        if (this.#state.runs !== runs) continue;
        await this.checkPrimary();
        throw missingRun(this.#prefix, error);
      }
    }
  }
}
