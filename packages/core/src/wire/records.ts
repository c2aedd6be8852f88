import { z } from "zod";
import { invalidArgument } from "../base/errors.js";
import type { Bytes, Header, RecordInput, RecordMarks } from "../streams/contract.js";
import { Copied, checkBatch } from "../streams/record-encoder.js";
import { FLAG_TIMELESS, FLAG_TOMBSTONE } from "../streams/record-format.js";
import type { SystemRecord } from "../streams/system.js";
import type { WireRecord } from "./frames.js";

// What only some records have travels in a frame's fields, by the record's index. So a client that knows nothing of
// it can still take the frame apart.

const NO_HEADERS: readonly Header[] = [];

const uint48 = z
  .int()
  .min(0)
  .lt(2 ** 48);
const copyMark = z.object({ gapBefore: uint48, storedAt: uint48.optional(), isGapOnly: z.boolean() });
/** The store checks the rest, as it does for any record. */
const sentMarks = z.array(
  z.tuple([
    z.int().min(0),
    z.object({
      tombstone: z.unknown().optional(),
      timeless: z.unknown().optional(),
      nullHeaders: z.unknown().optional(),
      deliverAt: z.unknown().optional(),
      copy: copyMark.optional(),
    }),
  ]),
);

/** Checked, and as it is sent. */
export interface OutgoingRecord extends WireRecord {
  marks?: RecordMarks & { copy?: z.infer<typeof copyMark> };
}

/** `gap` counts the sequence numbers between the record and the one before it. */
export type PageMarks = [index: number, marks: Partial<SystemRecord> & { gap?: number }][];

/** Checked here as the store would, because one bad record would fail every append that is merged with it. */
export function toOutgoing(inputs: readonly (RecordInput | Copied)[]): OutgoingRecord[] {
  if (inputs?.[0] instanceof Copied) return (inputs as Copied[]).map(outgoingCopy);
  return checkBatch(inputs).records.map(
    ({ flags, timestamp, key, headers, value, startsBatch, rare }, index) => ({
      timestamp,
      key: key === undefined ? undefined : toBytes(key),
      headers: toPairs(headers),
      value: toBytes(value),
      startsBatch: startsBatch || index === 0,
      marks:
        rare || flags & (FLAG_TOMBSTONE | FLAG_TIMELESS)
          ? { ...rare, tombstone: (flags & FLAG_TOMBSTONE) !== 0, timeless: (flags & FLAG_TIMELESS) !== 0 }
          : undefined,
    }),
  );
}

export function marksOfOutgoing(records: readonly OutgoingRecord[]): unknown[] {
  const all: unknown[] = [];
  records.forEach(({ marks }, index) => marks && all.push([index, marks]));
  return all;
}

export function toIncoming(records: readonly WireRecord[], marks: unknown = []): (RecordInput | Copied)[] {
  const inputs: (RecordInput | Copied)[] = records.slice();
  const { data } = sentMarks.safeParse(marks);
  if (!data?.every(([index]) => index < records.length))
    throw invalidArgument("The records' marks are malformed.");
  for (const [index, { copy, ...rest }] of data) {
    const record = { ...records[index]!, ...(rest as RecordMarks), storedAt: copy?.storedAt };
    inputs[index] = copy ? new Copied(copy.isGapOnly ? undefined : record, copy.gapBefore) : record;
  }
  return inputs;
}

export function marksOfPage(records: readonly SystemRecord[]): PageMarks | undefined {
  let all: PageMarks | undefined;
  for (const [index, record] of records.entries()) {
    const { sequenceNumber, tombstone, timeless, nullHeaders, deliverAt, storedAt, origin } = record;
    const gap =
      index === 0 ? undefined : sequenceNumber - records[index - 1]!.sequenceNumber - 1 || undefined;
    if ((gap ?? tombstone ?? timeless ?? nullHeaders ?? deliverAt ?? storedAt ?? origin) === undefined)
      continue;
    (all ??= []).push([index, { gap, tombstone, timeless, nullHeaders, deliverAt, storedAt, origin }]);
  }
  return all;
}

export function recordsOfPage(
  records: readonly WireRecord[],
  from: number,
  marks: PageMarks = [],
): SystemRecord[] {
  let next = from;
  let marked = 0;
  return records.map(({ timestamp = 0, key, headers, value, startsBatch }, index) => {
    const record = { sequenceNumber: next++, timestamp, key, headers, value, startsBatch };
    if (marks[marked]?.[0] !== index) return record;
    const { gap = 0, ...rest } = marks[marked++]![1];
    next += gap;
    return { ...record, ...rest, sequenceNumber: next - 1 };
  });
}

function outgoingCopy({ record, gapBefore }: Copied): OutgoingRecord {
  const [sent] = toOutgoing([record ?? ""]) as [OutgoingRecord];
  const copy = { gapBefore, storedAt: record?.storedAt, isGapOnly: !record };
  return { ...sent, startsBatch: record?.startsBatch === true, marks: { ...sent.marks, copy } };
}

function toPairs(namesAndValues: readonly Bytes[]): readonly Header[] {
  if (namesAndValues.length === 0) return NO_HEADERS;
  return namesAndValues.flatMap((value, index): Header[] =>
    index % 2 === 1 ? [[namesAndValues[index - 1] as string, toBytes(value)]] : [],
  );
}

function toBytes(bytes: Bytes): Uint8Array {
  return typeof bytes === "string" ? Buffer.from(bytes) : bytes;
}
