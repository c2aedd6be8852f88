import { createHash } from "node:crypto";
import { readdir, stat, writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { ignore } from "../base/async.js";
import { TierlineError } from "../base/errors.js";
import type { ChunkStorage } from "../chunks/contract.js";
import { tolerating } from "../chunks/file-operations.js";
import type { StoreSettings } from "./settings.js";

export type FindStore = (chunks: ChunkStorage) => Promise<unknown>;

const exists = async (path: string): Promise<boolean> =>
  (await tolerating(stat(path), "ENOENT", "ENOTDIR", "EACCES")) !== undefined;

/** Where the filesystem binding keeps its chunks, unless it is told otherwise. */
export function defaultRoot(dataDir: string): string {
  return join(dataDir, "storage");
}

function noteOf(dataDir: string, root: string): string {
  return join(dataDir, `root-${createHash("sha256").update(resolve(root)).digest("hex").slice(0, 16)}`);
}

/**
 * A `remote` store is not bound to its data directory, which several may share, so each leaves a note there that its
 * folder is in use. It needs no such directory either, so none is made for the note, and a failure is no error.
 */
export async function noteRoot({ dataDir, durability }: StoreSettings, root: string): Promise<void> {
  if (durability !== "remote" || resolve(root) === resolve(defaultRoot(dataDir))) return;
  await writeFile(noteOf(dataDir, root), `${resolve(root)}\n`, { flag: "wx" }).catch(ignore);
}

async function refuseNotedRoot(dataDir: string, root: string): Promise<void> {
  const note = noteOf(dataDir, root);
  if (!(await exists(note))) return;
  const entries = await tolerating(readdir(root), "ENOENT");
  if (entries?.length) return;
  throw new TierlineError(
    "STORAGE_NOT_FOUND",
    `The folder ${root} is ${entries ? "empty" : "missing"}, but it has held a store. Mount or restore it. To start a new store there, delete ${note}.`,
  );
}

/**
 * Refuses an empty storage if the data directory belongs to a store. It runs before the first write, which would
 * make the folder or container again where a disk is not mounted. `root` is the filesystem binding's.
 */
export async function refuseVanishedStore(
  {
    name,
    chunks,
    settings,
    root,
  }: { name: string; chunks: ChunkStorage; settings: StoreSettings; root?: string },
  findStore: FindStore,
): Promise<void> {
  const { dataDir, durability } = settings;
  if (root !== undefined) await refuseNotedRoot(dataDir, root);
  if (name === "memory" || durability !== "local") return;
  if (!(await exists(join(dataDir, "identity"))) || (await findStore(chunks))) return;
  // With chunks in the default place, it is the setting that has changed.
  if (root !== undefined && !(await exists(root)) && !(await exists(defaultRoot(dataDir)))) {
    throw new TierlineError(
      "STORAGE_NOT_FOUND",
      `The folder ${root} is missing, but ${dataDir} belongs to a store. Mount or restore the folder, or correct filesystem.root.`,
    );
  }
  throw new TierlineError(
    "DATA_DIR_MISMATCH",
    `The data directory ${dataDir} belongs to a store, but that store is missing from ${root ?? `the ${name} storage`}. Check that the storage is mounted and that its settings are unchanged. To move a store, use "tierline migrate"; a new store needs a data directory of its own.`,
  );
}
