import { SerialQueue } from "../base/async.js";
import { Cache } from "../base/cache.js";
import { type Context, createContext } from "../base/context.js";
import { invalidArgument, TierlineError } from "../base/errors.js";
import { SortedMap } from "../base/sorted-map.js";
import type { ChunkStorage } from "../chunks/contract.js";
import type { EnvelopeOptions } from "../formats/envelope.js";
import { DEFAULT_CACHE_BYTES, PagedTable } from "../metadata/paged-table.js";
import { ALL_KEYS, type RowChange, type RowSource, rowsIn, scanEach } from "../metadata/rows.js";
import type { TableSizes } from "../metadata/table-keeper.js";
import { Catalog } from "./catalog.js";
import { convertTable } from "./format-1.js";
import { logChunksPrefix } from "./log-chunks.js";
import { FORMAT_KEY, MODE_KEY } from "./segment-rows.js";

/** A listing can miss the snapshot that has just taken another's place, and so can the next. */
const LOOKS_FOR_A_TABLE = 20;

export interface TableStorageOptions extends Omit<EnvelopeOptions, "random" | "clock"> {
  /** Where its chunks lie, `segments/` by default. It lists and deletes nothing elsewhere. */
  prefix?: string;
  /** Follow the segments with `refresh`, without taking them from their owner. */
  readOnly?: boolean;
  context?: Partial<Context>;
  /** @internal */
  cache?: Cache;
  /** @internal */
  sizes?: Partial<TableSizes>;
}

export interface OpenedTable {
  table: PagedTable;
  catalog: Catalog;
  cache: Cache;
  context: Context;
  prefix: string;
  dataPrefix: string;
  /** Use it instead of the table's. */
  refresh: () => Promise<boolean>;
}

export function noOpMismatch(wantsNoOp: boolean): TierlineError {
  return new TierlineError(
    "NO_OP_MISMATCH",
    wantsNoOp
      ? "This store holds real data, and no-op mode would drop what is added to it. Turn noOp.enable off, or use an empty location."
      : "This store was made in no-op mode and holds no data. Turn noOp.enable on, or use an empty location.",
  );
}

export function metadataMissing(prefix: string): TierlineError {
  return new TierlineError(
    "METADATA_MISSING",
    `There is data under ${prefix} but not the metadata that describes it. Restore that with "tierline metadata import", or use an empty location.`,
  );
}

export async function hasChunks(chunks: ChunkStorage, prefix: string): Promise<boolean> {
  for await (const _ of chunks.list(prefix)) return true;
  return false;
}

/** An owner upgrades a table of format 1, in one commit. A follower reads a converted copy, until an owner has. */
export async function openTable(
  chunks: ChunkStorage,
  options: TableStorageOptions,
  mode: "rolling" | "noOp",
): Promise<OpenedTable> {
  const { prefix = "segments/", readOnly = false, cache = new Cache(DEFAULT_CACHE_BYTES) } = options;
  if (prefix !== "" && !prefix.endsWith("/")) throw invalidArgument('A prefix must end with "/".');
  const dataPrefix = `${prefix}data/`;
  const context = createContext(options.context);
  let converted: RowSource | undefined;
  const source = (): RowSource => converted ?? table;
  const catalog = new Catalog(
    {
      get: (key) => source().get(key),
      scan: (range, limit) => source().scan(range, limit),
      scanEach: (families, limit) => scanEach(source(), families, limit),
    },
    cache,
  );
  const forget = (changes: readonly RowChange[], { isSnapshot }: { isSnapshot: boolean }): void => {
    if (isSnapshot) catalog.clear();
    else for (const [key] of changes) catalog.forgetRow(key);
  };
  const table = await PagedTable.open(chunks, {
    ...options,
    prefix: `${prefix}table/`,
    context,
    cache,
    onChanges: readOnly ? forget : undefined,
  });

  const hasData = async (): Promise<boolean> =>
    (await hasChunks(chunks, dataPrefix)) || hasChunks(chunks, logChunksPrefix(prefix));
  // Taken for a new table, this would have its data collected as orphans.
  if ((await table.get(MODE_KEY)) === undefined && (await hasData())) {
    // Unless a later owner has written both since the table was read.
    await table.checkPrimary();
    for (let looks = 0; (await table.get(MODE_KEY)) === undefined; looks++) {
      if (looks === LOOKS_FOR_A_TABLE) throw metadataMissing(prefix);
      await table.refresh();
    }
  }
  const storedMode = await table.get(MODE_KEY);
  if (storedMode !== undefined && storedMode !== mode) {
    await table.close();
    throw noOpMismatch(mode === "noOp");
  }

  if (!readOnly) {
    await table.commit(async () => {
      if (await table.get(FORMAT_KEY)) return { changes: [] };
      const old = await table.scan(ALL_KEYS);
      const removals = old.map(([key]): RowChange => [key, null]);
      return { changes: [...removals, ...convertTable([...old, [MODE_KEY, mode]], context.clock.now())] };
    });
  }
  const convert = async (): Promise<void> => {
    // One scan, since an owner may upgrade it at any moment.
    const old = (await table.get(FORMAT_KEY)) ? [] : await table.scan(ALL_KEYS);
    const isOld = old.length > 0 && !old.some(([key]) => key === FORMAT_KEY);
    if (!isOld && !converted) return;
    const rows = new SortedMap<string>();
    for (const [key, value] of isOld ? convertTable(old, context.clock.now()) : [])
      rows.set(key, value ?? "");
    converted = isOld ? rowsIn(rows) : undefined;
    catalog.clear();
  };
  await convert();
  const refreshes = new SerialQueue();
  const refresh = (): Promise<boolean> =>
    refreshes.run(async () => {
      const hasChanged = await table.refresh();
      if (hasChanged) await convert();
      return hasChanged;
    });
  return { table, catalog, cache, context, prefix, dataPrefix, refresh };
}
