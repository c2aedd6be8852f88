import { ignore, SerialQueue } from "../base/async.js";
import { hasCode, invariant } from "../base/errors.js";
import { SortedMap } from "../base/sorted-map.js";
import type { CallOptions } from "../chunks/contract.js";
import { type RowChange, type RowSource, rowsIn } from "../metadata/rows.js";
import type { SegmentOperation, SyncStorage } from "./contract.js";
import type { TierOperation } from "./draft.js";
import type { LogChunks } from "./log-chunks.js";
import type { NoOpStorage } from "./no-op-storage.js";
import type { RollingStorage } from "./rolling-storage.js";
import type { ScatteredRead } from "./scattered-read.js";

/** Tier 2 as a store sees it: segments, and sorted rows that change atomically with them. */
export interface Tier {
  readonly segments: SyncStorage;
  readonly rows: RowSource;
  /** The most that one call should borrow, where that means copying. */
  readonly borrowBytes: number;
  /** Present if segments can adopt bytes from the remote log. */
  readonly logChunks?: LogChunks;
  /** Present if segments are extents. Fails with CHUNK_NOT_FOUND if some of the bytes move meanwhile. */
  readonly readScattered?: (read: ScatteredRead, options: CallOptions) => Promise<void>;
  /** As `SyncStorage.apply`. */
  apply(operations: readonly TierOperation[], rows: readonly RowChange[]): Promise<void>;
  /** Afterwards `rows` are at least as new as anything that `segments` had shown before. */
  refresh(): Promise<void>;
}

export function tableTier(segments: RollingStorage | NoOpStorage): Tier {
  return {
    segments,
    rows: segments.rows,
    borrowBytes: Infinity,
    logChunks: "logChunks" in segments ? segments.logChunks : undefined,
    readScattered: "readScattered" in segments ? segments.readScattered.bind(segments) : undefined,
    apply: (operations, rows) => segments.commit(operations, rows),
    refresh: () => segments.refresh().then(ignore),
  };
}

/** Part of the format. Its attributes are the rows, with their keys percent-encoded. */
const ROWS_SEGMENT = "rows";

/** On a binding's own `SyncStorage`, which knows only segments and attributes. The rows are all held in memory. */
export async function attributeTier(
  segments: SyncStorage,
  { readOnly }: { readOnly: boolean },
): Promise<Tier> {
  let rows = new SortedMap<string>();
  /** Calls start in order, and none while the rows are being reloaded. */
  const starts = new SerialQueue();

  const load = async (): Promise<boolean> => {
    try {
      const { attributes } = await segments.info(ROWS_SEGMENT);
      rows = new SortedMap();
      for (const [key, value] of Object.entries(attributes)) rows.set(decodeURIComponent(key), value);
      return true;
    } catch (error) {
      if (hasCode(error, "SEGMENT_NOT_FOUND")) return false;
      throw error;
    }
  };
  if (!(await load()) && !readOnly) await segments.create(ROWS_SEGMENT);

  const send = async (
    operations: readonly SegmentOperation[],
    changed: readonly RowChange[],
  ): Promise<void> => {
    const changes = Object.fromEntries(changed.map(([key, value]) => [encodeURIComponent(key), value]));
    await segments.apply([...operations, { type: "attributes", name: ROWS_SEGMENT, changes }]);
  };
  let lastApplied: Promise<void> = Promise.resolve();

  return {
    segments,
    borrowBytes: 8 * 1024 * 1024,
    rows: { get: (key) => rowsIn(rows).get(key), scan: (range, limit) => rowsIn(rows).scan(range, limit) },

    async apply(operations, changed) {
      const { applied } = await starts.run(async () => {
        const borrows = operations.some(({ type }) => type === "borrow");
        if (borrows) await lastApplied;
        const plain = await withoutBorrowing(segments, operations);
        // Replies may come out of order.
        const sending = Promise.all([send(plain, changed), lastApplied]).then(() => {
          for (const [key, value] of changed) {
            if (value === null) rows.delete(key);
            else rows.set(key, value);
          }
        });
        lastApplied = Promise.allSettled([lastApplied, sending]).then(ignore);
        return { applied: sending };
      });
      return applied;
    },

    refresh: () =>
      starts.run(async () => {
        await lastApplied;
        if (!readOnly || (await segments.refresh?.()) !== false) await load();
      }),
  };
}

/** Turns each borrowing into a write. Earlier calls have ended, and this one may only have written to a source. */
async function withoutBorrowing(
  segments: SyncStorage,
  operations: readonly TierOperation[],
): Promise<SegmentOperation[]> {
  const plain: SegmentOperation[] = [];
  for (const operation of operations) {
    invariant(operation.type !== "adopt", "only a tier with log chunks adopts");
    if (operation.type !== "borrow") {
      plain.push(operation);
      continue;
    }
    const { name, offset, source, from, to } = operation;
    const writes = plain.flatMap((earlier) =>
      earlier.type === "write" && earlier.name === source ? earlier : [],
    );
    const storedTo = Math.min(to, writes[0]?.offset ?? to);
    const stored = await segments.read({ name: source, readOnly: true }, from, storedTo - from);
    plain.push({ type: "write", name, offset, data: [stored, ...writes.flatMap(({ data }) => data)] });
  }
  return plain;
}
