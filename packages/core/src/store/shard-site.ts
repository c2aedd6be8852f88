import type { OpenedStorage } from "../config/open-storage.js";
import { TierlineError } from "../base/errors.js";
import { Envelope } from "../formats/envelope.js";
import { LogFiles } from "../metadata/log-files.js";
import type { SyncStorage } from "../segments/contract.js";
import { NoOpStorage } from "../segments/no-op-storage.js";
import { RollingStorage } from "../segments/rolling-storage.js";
import type { Budget } from "./budget.js";
import { readShardRecord, type ShardRecord } from "./segment-format.js";
import { openedMarker, type StoreRoot, shardPrefix } from "./store-root.js";

/** Where one shard lies, and what it shares with the others. */
export interface ShardSite {
  storage: OpenedStorage;
  root: StoreRoot;
  index: number;
  budget: Budget;
}

export async function openSegments(
  { storage, root, index }: ShardSite,
  readOnly: boolean,
): Promise<SyncStorage> {
  const { chunks, factory, settings, context } = storage;
  const { compression, encryption, gcGraceMs, maintenanceIntervalMs, noOp } = settings;
  const options = {
    prefix: shardPrefix(index),
    storeId: root.id,
    compression,
    encryption,
    readOnly,
    context,
  };
  if (noOp.enable) return NoOpStorage.open(chunks, { ...options, writeLatencyMs: noOp.writeLatencyMs });
  if (factory.createSyncStorage) return factory.createSyncStorage({ shard: index, readOnly });
  return RollingStorage.open(chunks, {
    ...options,
    policy: { maxLength: settings.chunkSizeBytes },
    concurrency: settings.storageConcurrency,
    gcGraceMs,
    maintenanceIntervalMs,
  });
}

/** Opens the segments read-only, and refuses a shard that has been opened before and has no trace of it. */
export async function viewSegments(
  site: ShardSite,
): Promise<{ segments: SyncStorage; record: ShardRecord; wasOpened: boolean }> {
  const marker = openedMarker(site.index);
  // First, since it is made after the record.
  const wasOpened = (await site.storage.chunks.stat(marker)) !== undefined;
  const segments = await openSegments(site, true);
  try {
    const record = await readShardRecord(segments);
    if (record.session || !wasOpened) return { segments, record, wasOpened };
    throw new TierlineError(
      "METADATA_MISSING",
      `Shard ${site.index} has been in use, but nothing is left of it under ${shardPrefix(site.index)}. Restore that from a backup; to go on without its streams, delete ${marker}.`,
    );
  } catch (error) {
    await segments.close();
    throw error;
  }
}

export function remoteLogFiles({ storage, root, index }: ShardSite): LogFiles {
  const { compression, encryption } = storage.settings;
  const envelope = new Envelope({
    compression,
    encryption,
    storeId: root.id,
    ...storage.context,
  });
  return new LogFiles(storage.chunks, envelope, `${shardPrefix(index)}wal/`);
}
