import { collect } from "../base/async.js";
import { randomId } from "../base/clock.js";
import type { ChunkStorage } from "../chunks/contract.js";
import type { OpenedStorage } from "../config/open-storage.js";
import { STORE_PREFIX, type StoreRoot } from "../store/open/store-root.js";
import { lookAtShard } from "./sessions.js";

// Each writer of a shard leaves a mark at the position where it took the log up. A log only grows, so the marks below
// a position that was once reached never change, unless the store is set back: a disk snapshot itself leaves no trace,
// but the writer that opens it does.

const MARKS_KEPT = 1000;

interface Mark {
  name: string;
  position: number;
}

const prefixOf = (shard: number): string => `${STORE_PREFIX}openings/${String(shard).padStart(4, "0")}/`;

/** In order of position. */
export async function listOpenings(chunks: ChunkStorage, shard: number): Promise<Mark[]> {
  const names = (await collect(chunks.list(prefixOf(shard)))).map(({ name }) => name).sort();
  return names.flatMap((name) => {
    const position = /\/(\d{16})-[0-9a-f]{24}$/.exec(name)?.[1];
    return position === undefined ? [] : { name, position: Number(position) };
  });
}

/** The mark of the writer that brought the log to `position`, if that is still known. */
export function writerUpTo(marks: readonly Mark[], position: number): string | undefined {
  return marks.findLast((mark) => mark.position < position)?.name;
}

/** Call it once the shard is open, and before anything is appended to it. `known` spares it a look for the position. */
export async function markOpening(
  storage: OpenedStorage,
  root: StoreRoot,
  shard: number,
  known?: number,
): Promise<void> {
  const { chunks, context } = storage;
  const position = known ?? (await lookAtShard(storage, root, shard)).position;
  const name = `${prefixOf(shard)}${String(position).padStart(16, "0")}-${randomId(context.random)}`;
  const [listed] = await Promise.all([listOpenings(chunks, shard), chunks.create(name, new Uint8Array())]);
  const marks = listed.filter((mark) => mark.name !== name);
  for (const [index, mark] of marks.entries()) {
    // One at the same position is of a writer that wrote nothing.
    if (mark.position === position || index <= marks.length - MARKS_KEPT) await chunks.delete(mark.name);
  }
}
