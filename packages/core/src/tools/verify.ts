import { hasCode } from "../base/errors.js";
import type { StoreOptions } from "../config/options.js";
import { damaged } from "../formats/header.js";
import { comparePositions } from "../metadata/log-files.js";
import { logChunkName } from "../segments/log-chunks.js";
import {
  type ChunkFault,
  type InspectedShard,
  type StoredShard,
  withStoredShard,
} from "../store/inspect/index.js";
import { isReservedName } from "../streams/names.js";
import type { StreamDetails } from "../streams/system.js";
import { sizeOf } from "../streams/whole-batches.js";
import { firstStillThere, withView } from "./store-view.js";
import {
  type Advance,
  compareNames,
  concurrencyOf,
  forEachConcurrently,
  Meter,
  reasonOf,
  sum,
  type ToolOptions,
} from "./work.js";

/** Records that cannot be read. Those before `from` can, and so can those from `resumeFrom` on. */
export interface DamagedRange {
  stream: string;
  from: number;
  resumeFrom: number;
  reason: string;
}

/** What `verifyStore` found. Damage is reported, not thrown, so check `ok`. */
export interface VerifyReport {
  /** Nothing is damaged. Orphans are not damage. */
  ok: boolean;
  streams: number;
  /** Those that were read. */
  records: number;
  bytes: number;
  chunks: number;
  damagedRanges: DamagedRange[];
  /** Data chunks, and runs of the metadata. */
  damagedChunks: { name: string; reason: string }[];
  /** Shards whose metadata cannot be read, so that some or all of their streams could not be checked. */
  damagedShards: { shard: number; reason: string }[];
  /** Data chunks, and spent objects of a remote log, that the metadata does not know. */
  orphans: { name: string; size: number }[];
  /** False if an owner's local log may hold records that were not checked. */
  ownerClosed: boolean;
}

/** Reads every record, every run of the metadata and every chunk in use. It writes nothing, and may run beside the store's owner. */
export async function verifyStore(store: StoreOptions, options: ToolOptions = {}): Promise<VerifyReport> {
  const concurrency = concurrencyOf(options);
  const report: VerifyReport = {
    ok: false,
    streams: 0,
    records: 0,
    bytes: 0,
    chunks: 0,
    damagedRanges: [],
    damagedChunks: [],
    damagedShards: [],
    orphans: [],
    ownerClosed: true,
  };
  const { damagedRanges, damagedChunks, damagedShards } = report;
  const onDamage = (shard: number, error: unknown): void => {
    if (!hasCode(error, "DATA_DAMAGED", "METADATA_MISSING")) throw error;
    if (!damagedShards.some((known) => known.shard === shard))
      damagedShards.push({ shard, reason: reasonOf(error) });
  };

  await withView(
    store,
    async ({ storage, root, shards, ownerClosed }) => {
      report.ownerClosed = ownerClosed;
      const forEachShard = async (work: (shard: InspectedShard) => Promise<void>): Promise<void> => {
        for (const shard of shards) await work(shard).catch((error: unknown) => onDamage(shard.index, error));
      };
      await forEachShard(async (shard) => {
        for await (const { info } of shard.list()) {
          options.signal?.throwIfAborted();
          if (!isReservedName(info.name)) report.streams++;
          report.bytes += info.bytes;
        }
      });
      const meter = new Meter("verifying", report.bytes, options);
      await forEachShard((shard) =>
        forEachConcurrently(shard.list(), concurrency, ({ info }) =>
          meter.share(info.bytes, (advance) => readThrough(shard, info, advance, report)),
        ),
      );
      meter.end();
      for (let index = 0; index < root.shards; index++) {
        await withStoredShard(storage, root, index, async (shard) => {
          damagedChunks.push(...(await shard.checkRuns(options.signal)).map(describeFault));
          if (!damagedShards.some((known) => known.shard === index))
            await checkChunks(shard, options, report);
        }).catch((error: unknown) => onDamage(index, error));
      }
    },
    { onDamage },
  );
  damagedShards.sort((a, b) => a.shard - b.shard);
  damagedRanges.sort((a, b) => compareNames(a.stream, b.stream) || a.from - b.from);
  for (const list of [damagedChunks, report.orphans]) list.sort((a, b) => compareNames(a.name, b.name));
  return { ...report, ok: damagedRanges.length + damagedChunks.length + damagedShards.length === 0 };
}

/** Reads as any reader does, so that what it reports is what readers will meet. */
async function readThrough(
  shard: InspectedShard,
  info: StreamDetails,
  advance: Advance,
  report: VerifyReport,
): Promise<void> {
  // A feed's records are other streams'.
  if (info.feed) return;
  const { name, id, firstSequenceNumber, endSequenceNumber: to } = info;
  let last: DamagedRange | undefined;
  for (let next = firstSequenceNumber; next < to; ) {
    try {
      for await (const page of shard.system.read({ name, id }, { from: next, to, uncommitted: true })) {
        next = page.next;
        report.records += page.records.length;
        advance(sum(page.records, sizeOf));
      }
      break;
    } catch (error) {
      if (hasCode(error, "DATA_DAMAGED")) {
        const resumeFrom = Math.min(to, await shard.entryAfter({ name, id }, next));
        if (last?.resumeFrom === next) last.resumeFrom = resumeFrom;
        else
          report.damagedRanges.push(
            (last = { stream: name, from: next, resumeFrom, reason: reasonOf(error) }),
          );
        next = resumeFrom;
        advance(0);
      } else {
        const first = firstStillThere(error);
        if (first === undefined) throw error;
        next = first;
      }
    }
  }
}

/** Checks what reading the streams does not: sizes, headers, footers, and blocks that are no longer used. */
async function checkChunks(shard: StoredShard, { signal }: ToolOptions, report: VerifyReport): Promise<void> {
  const { dataPrefix, storage } = shard;
  await shard.refresh();
  const faults = new Map<string, unknown>();
  const strays: { name: string; epoch: number }[] = [];
  for await (const { name, size, epoch } of shard.listData()) {
    signal?.throwIfAborted();
    const known = await shard.chunk(name);
    if (!known) strays.push({ name, epoch });
    else if (size !== known.size)
      faults.set(name, damaged(dataPrefix + name, `it has ${size} bytes, not ${known.size}`));
  }
  await forEachConcurrently(shard.chunksInUse(), storage.settings.storageConcurrency, async (chunk) => {
    signal?.throwIfAborted();
    report.chunks++;
    if (faults.has(chunk.name)) return;
    const whole = chunk.usedBytes < chunk.length || chunk.isShared === true;
    await shard.checkChunk(chunk, { whole }).catch((error: unknown) => {
      if (!hasCode(error, "DATA_DAMAGED", "CHUNK_NOT_FOUND")) throw error;
      faults.set(chunk.name, error);
    });
  });

  const spent = await listSpentCommits(shard);

  // An owner commits that a chunk is unused before it deletes it, and uploads a chunk before it commits it.
  await shard.refresh();
  for (const [name, error] of faults) {
    if ((await shard.chunk(name))?.usedBytes)
      report.damagedChunks.push(describeFault({ name: shard.pathOf(name), error }));
  }
  const isOpen = shard.record.session?.closed === false;
  const markers = isOpen ? await shard.tableFiles.listMarkers() : [];
  const liveEpoch = markers.reduce((a, b) => Math.max(a, b), 0) || Infinity;
  const idle = strays.flatMap(({ name, epoch }) => (epoch === liveEpoch ? [] : name));
  // An owner deletes what its log has spent just after each snapshot.
  for (const name of isOpen ? idle : [...idle, ...spent]) {
    if (await shard.chunk(name)) continue;
    const found = await storage.chunks.stat(shard.pathOf(name));
    if (found) report.orphans.push({ name: found.name, size: found.size });
  }
}

/** The objects that the remote log no longer needs and the table does not list, by the names that it would give them. */
async function listSpentCommits(shard: StoredShard): Promise<string[]> {
  const snapshot = (await shard.logFiles.listSnapshots()).at(-1);
  if (!snapshot) return [];
  const spent: string[] = [];
  for (const commit of await shard.logFiles.listCommits()) {
    const name = logChunkName(commit);
    if (comparePositions(commit, snapshot) <= 0 && !(await shard.chunk(name))) spent.push(name);
  }
  return spent;
}

function describeFault({ name, error }: ChunkFault): { name: string; reason: string } {
  return { name, reason: hasCode(error, "CHUNK_NOT_FOUND") ? `${name} is missing` : reasonOf(error) };
}
