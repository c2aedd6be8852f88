import type { ChunkLayout } from "../../formats/data-chunk.js";
import type { LogObject } from "../../log/contract.js";
import { EXTENT_BYTES } from "../../segments/catalog.js";
import { SMALL_SHARE } from "../../segments/repacking-plan.js";
import { producerRows } from "../../streams/keyspace.js";
import type { Batch } from "../state/batch.js";
import { EntryCursor } from "../state/entries.js";
import type { TierWriterOptions } from "./tier-writer.js";

const PRODUCER_PREFIX = producerRows.prefix();

/**
 * The batch's log objects whose large pieces are to stay where they are, by position. Each piece is an extent, so once
 * the segments have their share of memory in extents, only pieces stay that are as large as copying would make them.
 */
export async function chooseObjects(
  batch: Batch,
  { cache, tier, budget, settings }: TierWriterOptions,
): Promise<Map<number, LogObject>> {
  const objects = new Map<number, LogObject>();
  if (!tier.logChunks || !cache.log.objectOf) return objects;
  const slots = new Set<number>();
  for (let position = batch.start; position < batch.end; position++) {
    const object = cache.log.objectOf(position);
    if (object) objects.set(position, object);
    for (const slot of object?.pieces.keys() ?? []) slots.add(slot);
  }
  const names = batch.steps.flatMap((step) =>
    step.type === "plannedWrite" && slots.has(step.slot) ? step.name : [],
  );
  if ((await tier.logChunks.countExtents(names)) * EXTENT_BYTES < budget.extentBytes) return objects;
  const isLarge = ({ length }: { length: number }): boolean =>
    length >= settings.chunkSizeBytes * SMALL_SHARE;
  return new Map([...objects].filter(([, { pieces }]) => [...pieces.values()].every(isLarge)));
}

/** What the table is to keep of the object, but for its segments. `parts` are its packet's. */
export function layoutOf(
  object: LogObject,
  parts: readonly Buffer[],
): ChunkLayout & Required<Pick<ChunkLayout, "log">> {
  const { layout, blocks } = object;
  let framing = layout.length;
  for (const part of parts) {
    for (const entry = new EntryCursor(part); entry.advance(); ) {
      if (!isFraming(entry, object)) framing -= entry.end - entry.start;
    }
  }
  return { ...layout, log: { segments: [], framing, ...(layout.stride === undefined && { blocks }) } };
}

/** A producer's row only says who wrote the records beside it, and a purge that removes those removes it too. */
function isFraming(entry: EntryCursor, { pieces }: LogObject): boolean {
  if (entry.holdsRecords) return false;
  const change = pieces.has(entry.slot) ? entry.readChange() : undefined;
  return change?.type === "rows" && change.changes.every(([key]) => key.startsWith(PRODUCER_PREFIX));
}
