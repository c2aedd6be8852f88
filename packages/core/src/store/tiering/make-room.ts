import { ignore } from "../../base/async.js";
import type { Tier } from "../../segments/tier.js";
import type { Batch } from "../state/batch.js";
import { expectPosition, segmentOf } from "../state/shard-record.js";
import { decodeStream, keys, withStart } from "../state/stream-rows.js";
import type { StreamState } from "../state/stream-state.js";
import type { Reserve } from "./reserve.js";

/**
 * For a binding that is full: a delete or a truncation waits in the log behind records that do not fit. This drops
 * the tiered part of what it removes ahead of its turn, as a truncation, which the batches before it still fit after.
 * Resolves to whether there was any. No batch may be in flight.
 */
export async function makeRoom(tier: Tier, reserve: Reserve, untiered: () => Batch[]): Promise<boolean> {
  let hasFreed = false;
  for (const stream of new Set(untiered().flatMap(({ others }) => [...others]))) {
    hasFreed = (await dropEarly(tier, reserve, untiered, stream)) || hasFreed;
  }
  return hasFreed;
}

async function dropEarly(
  tier: Tier,
  reserve: Reserve,
  untiered: () => Batch[],
  stream: StreamState,
): Promise<boolean> {
  const { name } = stream.identity;
  const key = keys.stream(name);
  const position = untiered()[0]?.start ?? -1;
  const row = await tier.rows.get(key);
  const stored = row === undefined ? undefined : decodeStream(name, [[key, row]])?.stream;
  if (row === undefined || stored?.slot !== stream.slot || stored.generation !== stream.generation)
    return false;
  // A fork, a concat or a rewrite that is yet to be tiered needs the bytes.
  if (
    untiered().some(({ steps }) =>
      steps.some((step) => "source" in step && step.source === segmentOf(stream)),
    )
  )
    return false;
  const start = stream.isDeleted || stream.start.offset > stored.length ? stored.end : stream.start;
  if (start.offset <= stored.start.offset || start.sequenceNumber > stored.stableEnd) return false;

  // First, since the commit may land even if it fails. The start is durable, so it is right in any case.
  for (const { rows } of untiered()) {
    const later = rows.get(key);
    if (later) rows.set(key, withStart(later, stream.slot, start));
  }
  await reserve.spendOn(async () => {
    const truncate = { type: "truncate", name: segmentOf(stream), offset: start.offset } as const;
    // A batch whose outcome was unknown may land first, and the row is then out of date.
    await tier.apply([expectPosition(position), truncate], [[key, withStart(row, stream.slot, start)]]);
    // It deletes before it repacks, and for that there may be no room yet.
    await tier.segments.collectGarbage?.({ graceMs: 0 }).catch(ignore);
  });
  return true;
}
