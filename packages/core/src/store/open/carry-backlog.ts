// A full binding can be freed only by a store that is open. So an opening that cannot tier the last owner's log copies
// it into its own, whose bytes it has synced itself. The old log counts until the new session is committed.
import { createHash } from "node:crypto";
import { dirname } from "node:path";
import { ignore } from "../../base/async.js";
import { LocalLog } from "../../log/local-log.js";
import { type LogPlace, replayLocalLog } from "../../log/local-recovery.js";
import type { TierWriter, TierWriterOptions } from "../tiering/tier-writer.js";

/** It is derived, so that whichever of the two logs a crash leaves over is known for a copy of the other. */
export function copyIdOf(session: string): string {
  return createHash("sha256").update(session).digest("hex").slice(0, session.length);
}

/** Starts the log at `to` with every packet of `from` that tier 2 lacks, and applies those that are not yet applied. */
export async function carryBacklog(
  from: LogPlace,
  to: LogPlace,
  { state, cache, budget, context }: TierWriterOptions,
  tierWriter: TierWriter,
): Promise<LocalLog> {
  const start = state.tieredPosition;
  const log = await LocalLog.create(to, start, context.clock, budget.logBytes);
  try {
    await replayLocalLog(from, start, async (position, packet) => {
      await log.prepare(position, [packet])();
      if (position < state.position) return;
      // Only now does the log have every packet that the cache may give up.
      cache.log = log;
      await state.withStreamsOf(packet, () => tierWriter.add({ parts: [packet], loans: [] }));
    });
    return log;
  } catch (error) {
    await log.close({ discard: true }).catch(ignore);
    throw error;
  }
}

/** `session` is the committed one. A copy of it was never committed, and the log that it copied is no longer needed. */
export async function removeLeftoverCopies(logs: readonly LogPlace[], session: string): Promise<void> {
  for (const place of logs) {
    if (place.session === copyIdOf(session) || copyIdOf(place.session) === session) await removeLog(place);
  }
}

export async function removeLog({ disk, directory }: LogPlace): Promise<void> {
  await disk.remove(directory);
  // If a power loss brought it back, it would pass for a superseded log, which no purge reaches.
  await disk.syncDirectory(dirname(directory));
}
