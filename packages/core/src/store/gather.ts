import { nextTurn } from "../base/async.js";
import type { BufferLoan } from "../base/buffer-loan.js";
import type { Clock } from "../base/clock.js";
import { invariant } from "../base/errors.js";
import type { SegmentOperation } from "../segments/contract.js";
import type { Batch, PlannedWrite } from "./batch.js";
import { EntryCursor } from "./entries.js";
import { recordProgress } from "./segment-format.js";

/** A write that is being filled with its stream's entries. */
interface Filling {
  readonly data: Uint8Array[];
  missingBytes: number;
  /** Where its next bytes are copied to, or -1 if it takes them where they lie. */
  copyAt: number;
  /** The same stream's next write. */
  next: Filling | undefined;
}

/** Below this, holding a slice per entry until the upload ends costs more than copying it now. */
const MIN_SLICE_BYTES = 2048;
/** Up to here a loop is faster than `copy`, which makes a view for each call. */
const MAX_LOOP_BYTES = 256;
const ENTRIES_PER_TURN = 8192;

/** The batch as one call to tier 2. Its groups are read once, in order, however many streams they mix. */
export async function gather(
  batch: Batch,
  groups: readonly (readonly Buffer[])[],
  loan: BufferLoan,
  clock: Clock,
): Promise<SegmentOperation[]> {
  let copiedBytes = 0;
  for (const step of batch.steps) {
    if (step.type === "plannedWrite" && isScattered(step)) copiedBytes += step.length;
  }
  const copies = loan.take(copiedBytes);
  const fillings = new Map<number, Filling>();
  // From the end, so that each stream's first write is what stays in the map.
  const operations = batch.steps.toReversed().map((step): SegmentOperation => {
    if (step.type !== "plannedWrite") return step;
    const { slot, name, offset, length } = step;
    const copyAt = isScattered(step) ? (copiedBytes -= length) : -1;
    const data = copyAt < 0 ? [] : [copies.subarray(copyAt, copyAt + length)];
    fillings.set(slot, { data, missingBytes: length, copyAt, next: fillings.get(slot) });
    return { type: "write", name, offset, data };
  });
  operations.push(recordProgress(batch.start, batch.end, batch.nextSlot));

  let sinceTurn = 0;
  for (const part of groups.flat()) {
    sinceTurn += fill(fillings, part, copies);
    if (sinceTurn < ENTRIES_PER_TURN) continue;
    sinceTurn = 0;
    await nextTurn(clock);
  }
  invariant(fillings.size === 0, "the log holds every planned write");
  return operations.reverse();
}

function isScattered({ entries, length }: PlannedWrite): boolean {
  return entries > 1 && entries * MIN_SLICE_BYTES > length;
}

/** Returns how many entries the part has. */
function fill(fillings: Map<number, Filling>, part: Buffer, copies: Buffer): number {
  const [source, target] = [viewOf(part), viewOf(copies)];
  let count = 0;
  for (const entry = new EntryCursor(part); entry.advance(); count++) {
    // The last records of a deleted stream have no write.
    const filling = entry.holdsRecords ? fillings.get(entry.slot) : undefined;
    if (!filling) continue;
    const { start, end } = entry;
    if (filling.copyAt < 0) {
      filling.data.push(part.subarray(start, end));
    } else {
      if (end - start > MAX_LOOP_BYTES) part.copy(copies, filling.copyAt, start, end);
      else copyByWords(source, start, end, target, filling.copyAt);
      filling.copyAt += end - start;
    }
    filling.missingBytes -= end - start;
    if (filling.missingBytes !== 0) continue;
    if (filling.next) fillings.set(entry.slot, filling.next);
    else fillings.delete(entry.slot);
  }
  return count;
}

function copyByWords(source: DataView, start: number, end: number, target: DataView, to: number): void {
  const shift = to - start;
  let at = start;
  for (; at + 4 <= end; at += 4) target.setInt32(at + shift, source.getInt32(at, true), true);
  for (; at < end; at++) target.setUint8(at + shift, source.getUint8(at));
}

function viewOf(bytes: Buffer): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}
