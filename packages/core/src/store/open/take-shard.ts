import { ignore } from "../../base/async.js";
import { randomId } from "../../base/clock.js";
import { hasCode, messageOf, TierlineError } from "../../base/errors.js";
import { damaged } from "../../formats/header.js";
import { type PacketConsumer, type PacketLog, memoryLog } from "../../log/contract.js";
import { DataDirectory } from "../../log/data-directory.js";
import type { Disk } from "../../log/disk.js";
import { LocalLog } from "../../log/local-log.js";
import { hasFrames, type LogPlace, replayLocalLog } from "../../log/local-recovery.js";
import { closeRemoteLog, RemoteLog, remoteLogMachine, takeRemoteLog } from "../../log/remote-log.js";
import type { FencedLog } from "../../metadata/fenced-log.js";
import { createIfAbsent } from "../../metadata/log-files.js";
import { closedError } from "../../metadata/paged-table.js";
import { SMALL_SHARE_IN_LOG } from "../../segments/repacking-plan.js";
import { hasChunks } from "../../segments/open-table.js";
import { OwnedShard } from "../owned-shard.js";
import { type LogSession, readShardRecord, recordSession } from "../state/shard-record.js";
import { openTier, remoteLogFiles, type ShardSite, viewTier } from "./shard-site.js";
import { ShardState } from "../state/shard-state.js";
import { carryBacklog, copyIdOf, removeLog, removeLeftoverCopies } from "./carry-backlog.js";
import { upgradeShard } from "./format-1.js";
import { openedMarker } from "./store-root.js";
import { TailCache } from "../state/tail-cache.js";
import { Reserve } from "../tiering/reserve.js";
import { TierWriter, type TierWriterOptions } from "../tiering/tier-writer.js";

/** Bounds what the next owner reads of a remote log that is tiered already. */
const CHUNKS_PER_COLLECTION = 8;

/** Locks the data directory on first use, so that a `remote` store can do without one. Absent for `memory`. */
export type DirectorySource = (() => Promise<DataDirectory>) | undefined;

/**
 * Takes a shard over. Whatever the last owner left in its log is tiered before anything is served, so nothing
 * rests on bytes that only the page cache may hold, and each log has one writer, once. What a full binding has no
 * room for is copied into the new log instead.
 */
export async function takeShard(
  site: ShardSite,
  directory: DirectorySource,
  disk: Disk,
): Promise<OwnedShard> {
  const { settings, context } = site.storage;
  // Looked at first without fencing, so that a refusal leaves a live owner alone.
  const preview = await viewTier(site);
  await preview.tier.segments.close();
  await findLocalLog(site, directory, preview.record.session);

  const tier = await openTier(site, false);
  const { segments } = tier;
  const reserve = new Reserve(site.storage.chunks, site.index, context);
  let tierWriter: TierWriter | undefined;
  let log: PacketLog | undefined;
  try {
    const record = await upgradeShard(tier, await readShardRecord(segments), site.index, context);
    const state = await ShardState.open(record, tier.rows, site.budget.cache);
    const parts = { state, cache: new TailCache(), tier, reserve, budget: site.budget, settings, context };
    tierWriter = new TierWriter(parts);
    const { remote, backlog } = await recover(site, directory, record.session, parts, tierWriter);
    state.isLegacyLog = false;

    const { durability, suspendRetention: migrating } = settings;
    const session: LogSession = {
      id: backlog ? copyIdOf(backlog.session) : randomId(context.random),
      durability,
      closed: false,
      migrating,
      format: 2,
    };
    if (directory && settings.durability === "local") {
      const dataDirectory = await directory();
      const place = dataDirectory.place(site.index, session.id);
      if (backlog) {
        log = await carryBacklog(backlog, place, parts, tierWriter);
      } else {
        await clearOldLogs(site, dataDirectory, record.session);
        log = await LocalLog.create(place, state.position, context.clock, site.budget.logBytes);
      }
    } else if (directory && record.session?.durability === "local") {
      // No purge would reach it, and no later owner would know that it is tiered.
      const { id, closed } = record.session;
      if (closed) await DataDirectory.removeTieredLog(disk, settings.dataDir, site.index, id);
    }
    await segments.apply(recordSession(session, { isFirst: !record.session }));
    if (backlog) await removeLog(backlog);
    if (!preview.wasOpened)
      await createIfAbsent(site.storage.chunks, openedMarker(site.index), Buffer.alloc(0));
    if (remote && settings.durability === "remote") {
      log = startRemoteLog(remote, session, parts);
    } else if (remote) {
      await closeRemoteLog(remote);
    }
    await reserve.ensure();
    return new OwnedShard(parts, tierWriter, log ?? memoryLog, session);
  } catch (error) {
    await tierWriter?.stop(closedError());
    await reserve.close();
    await log?.close({ discard: false }).catch(ignore);
    await segments.close().catch(ignore);
    throw error;
  }
}

function startRemoteLog(
  fenced: FencedLog,
  session: LogSession,
  { state, tier: { logChunks }, reserve, settings }: TierWriterOptions,
): RemoteLog {
  const log = new RemoteLog(fenced, {
    session: session.id,
    firstPosition: state.position,
    intervalMs: settings.commitIntervalMs,
    minPieceBytes: logChunks && settings.chunkSizeBytes * SMALL_SHARE_IN_LOG,
    collectionBytes: settings.chunkSizeBytes * CHUNKS_PER_COLLECTION,
    withMoreRoom: (write) => reserve.spendOn(write),
  });
  if (logChunks) logChunks.askForRelease = () => log.collect(state.tieredPosition);
  return log;
}

/**
 * Tiers what the previous owner's log holds, by copying. Returns the remote log if either owner has to do with it, or
 * if an earlier one had: only the log's owner can release the table's chunks in it, or delete what a crash left there.
 * `backlog` is the previous owner's local log, if the binding filled before all of that was tiered.
 */
async function recover(
  site: ShardSite,
  directory: DirectorySource,
  last: LogSession | undefined,
  { state, tier, budget, settings, context }: TierWriterOptions,
  tierWriter: TierWriter,
): Promise<{ remote?: FencedLog; backlog?: LogPlace }> {
  const consume: PacketConsumer = async (position, packet) => {
    if (position < state.position) return;
    if (position > state.position) throw damaged("The log", `packet ${state.position} is missing`);
    await state.withStreamsOf(packet, () => tierWriter.add({ parts: [packet], loans: [] }));
    if (tierWriter.logBytes + tierWriter.overheadBytes > budget.tailBytes) await tierWriter.flush();
  };
  const unclosed = last?.closed === false ? last : undefined;
  const place = await findLocalLog(site, directory, last);
  const { logChunks } = tier;
  let remote: FencedLog | undefined;
  let backlog: LogPlace | undefined;
  try {
    if (place && directory) {
      await removeLeftoverCopies(await (await directory()).logs(site.index), place.session);
      try {
        await replayLocalLog(place, state.position, consume);
        await tierWriter.flush();
      } catch (error) {
        const canCarry = settings.durability === "local" && !state.isLegacyLog;
        if (!canCarry || !hasCode(error, "STORAGE_FULL")) throw error;
        backlog = place;
      }
    }
    const files = remoteLogFiles(site);
    const machine = remoteLogMachine(({ session, position, packet }) =>
      session === unclosed?.id ? consume(position, packet) : undefined,
    );
    if ([unclosed?.durability, settings.durability].includes("remote") || (await logChunks?.hasAny())) {
      remote = await takeRemoteLog(files, context.random, machine, logChunks);
      // Its next commits would take the names of chunks that are lost, and be read in their place.
      if (await logChunks?.hasAny(remote.epoch))
        throw damaged(files.prefix, "it is older than the metadata, which has records in it");
    } else if (last && (await hasChunks(files.chunks, files.prefix))) {
      // No record rests on it, and its key may have been given up long ago.
      remote = await takeRemoteLog(files, context.random, machine, logChunks).catch((error: unknown) => {
        if (!hasCode(error, "DATA_DAMAGED", "MISSING_KEY")) throw error;
        context.logger.warn(
          { prefix: files.prefix, reason: messageOf(error) },
          "An old remote log cannot be read, so no purge reaches it. The store has all its records elsewhere",
        );
        return undefined;
      });
    }
  } catch (error) {
    // What precedes the damage is good, and is saved for an operator who has to go on without the rest.
    if (hasCode(error, "LOG_DAMAGED", "DATA_DAMAGED")) await tierWriter.flush();
    throw error;
  }
  if (backlog) return { remote, backlog };
  await tierWriter.flush();
  if (place && last) {
    await tier.segments.apply(recordSession({ ...last, closed: true }));
    await removeLog(place);
  } else if (directory && unclosed?.durability === "local") {
    context.logger.warn(
      { shard: site.index },
      "Taking over: records that the last owner had not tiered are left behind in its data directory",
    );
  }
  return { remote };
}

/** The previous owner's local log, if it has to be replayed. Refuses to go on without it, except by takeover. */
async function findLocalLog(
  { index, storage }: ShardSite,
  directory: DirectorySource,
  last: LogSession | undefined,
): Promise<LogPlace | undefined> {
  if (!directory || !last || last.closed || last.durability !== "local") return undefined;
  const place = (await (await directory()).logs(index)).find(({ session }) => session === last.id);
  if (place || storage.settings.takeover) return place;
  throw new TierlineError(
    "TAKEOVER_REQUIRED",
    `This store is open from another data directory, or was not closed cleanly there, and ${storage.settings.dataDir} does not have its log. Records acknowledged there but not yet tiered would be lost. Open it from that directory; if that is gone, accept the loss with takeover (--takeover). On a machine whose disk does not last, use durability "remote".`,
  );
}

/** A log that another directory took over from is the only copy of its last records, so it stays. */
async function clearOldLogs(
  { index, storage }: ShardSite,
  directory: DataDirectory,
  last: LogSession | undefined,
): Promise<void> {
  for (const place of await directory.logs(index)) {
    const isTiered = place.session === last?.id && last.closed;
    if (isTiered || !(await hasFrames(place))) {
      await removeLog(place);
    } else {
      storage.context.logger.warn(
        { path: place.directory },
        "Another data directory took this store over. This superseded log may hold records that the store lacks; it is never replayed, and may be deleted",
      );
    }
  }
}
