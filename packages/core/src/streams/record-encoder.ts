import { writeUInt48 } from "../base/bytes.js";
import { invalidArgument, TierlineError } from "../base/errors.js";
import { MAX_BATCH_BYTES, MAX_RECORD_BYTES } from "../base/limits.js";
import type { Bytes, RecordFields, RecordInput } from "./contract.js";

// A record is: flags (1), timestamp (6), body length (varint), then the body: key, headers, value.
// It holds no sequence number, offset or stream name, so that streams can share its bytes.
export const FLAG_CONTINUES_BATCH = 1;
export const FLAG_KEY = 2;
export const FLAG_HEADERS = 4;
export const FIXED_BYTES = 7;

const MAX_TIMESTAMP = 2 ** 48 - 1;
const NO_HEADERS: readonly Bytes[] = [];

interface CheckedRecord {
  value: Bytes;
  key: Bytes | undefined;
  /** Names and values in turn. */
  headers: readonly Bytes[];
  timestamp: number | undefined;
  startsBatch: boolean;
  bodyBytes: number;
}

/** Records that have been checked and measured, and so can be written without failing. */
export interface CheckedBatch {
  records: CheckedRecord[];
  /** As stored. */
  size: number;
}

export function checkBatch(inputs: readonly RecordInput[]): CheckedBatch {
  if (!Array.isArray(inputs)) throw invalidArgument("A batch must be an array of records.");
  // Sized up front: an array that grows by `push` starts with room for sixteen.
  const records = Array<CheckedRecord>(inputs.length);
  let size = 0;
  for (let index = 0; index < records.length; index++) {
    const input = inputs[index] as RecordInput;
    const record = isBytes(input) ? plainRecord(input) : recordWithFields(input);
    size += FIXED_BYTES + varintBytes(record.bodyBytes) + record.bodyBytes;
    records[index] = record;
  }
  if (size > MAX_BATCH_BYTES) {
    throw new TierlineError(
      "BATCH_TOO_LARGE",
      `A batch of ${size} bytes is over the limit of ${MAX_BATCH_BYTES} (64 MiB). Nothing was stored; split it.`,
    );
  }
  return { records, size };
}

/** The target must have room for `batch.size` bytes. */
export function writeBatch(batch: CheckedBatch, target: Buffer, start: number, now: number): void {
  let at = start;
  for (const { value, key, headers, timestamp = now, startsBatch, bodyBytes } of batch.records) {
    target[at] =
      (startsBatch || at === start ? 0 : FLAG_CONTINUES_BATCH) |
      (key === undefined ? 0 : FLAG_KEY) |
      (headers.length === 0 ? 0 : FLAG_HEADERS);
    writeUInt48(target, at + 1, timestamp);
    at = writeVarint(target, at + FIXED_BYTES, bodyBytes);
    if (key !== undefined) at = writeSized(target, at, key);
    if (headers.length > 0) {
      at = writeVarint(target, at, headers.length / 2);
      for (const field of headers) at = writeSized(target, at, field);
    }
    at = writeBytes(target, at, value);
  }
}

export function encodeRecords(inputs: readonly RecordInput[], now: number): Buffer {
  const batch = checkBatch(inputs);
  const bytes = Buffer.allocUnsafe(batch.size);
  writeBatch(batch, bytes, 0, now);
  return bytes;
}

function plainRecord(value: Bytes): CheckedRecord {
  const bodyBytes = byteLength(value);
  checkRecordSize(bodyBytes);
  return { value, key: undefined, headers: NO_HEADERS, timestamp: undefined, startsBatch: false, bodyBytes };
}

function recordWithFields(input: RecordFields): CheckedRecord {
  const { value, timestamp, startsBatch } = (input ?? {}) as Partial<RecordFields>;
  const key = input?.key ?? undefined;
  if (!isBytes(value) || (key !== undefined && !isBytes(key))) {
    throw invalidArgument(
      "A record must be a Uint8Array, a string, or { value, key, headers } made of those.",
    );
  }
  if (
    timestamp !== undefined &&
    !(Number.isInteger(timestamp) && timestamp >= 0 && timestamp <= MAX_TIMESTAMP)
  ) {
    throw invalidArgument(
      `A record's timestamp must be whole milliseconds since 1970, not ${String(timestamp)}.`,
    );
  }
  const headers = input.headers ? flattenHeaders(input.headers) : NO_HEADERS;
  let contentBytes = byteLength(value);
  let framingBytes = headers.length > 0 ? varintBytes(headers.length / 2) : 0;
  for (const field of key === undefined ? headers : [key, ...headers]) {
    const size = byteLength(field);
    contentBytes += size;
    framingBytes += varintBytes(size);
  }
  checkRecordSize(contentBytes);
  return {
    value,
    key,
    headers,
    timestamp,
    startsBatch: startsBatch === true,
    bodyBytes: contentBytes + framingBytes,
  };
}

function flattenHeaders(headers: NonNullable<RecordFields["headers"]>): Bytes[] {
  const isIterable = typeof headers === "object" && Symbol.iterator in headers;
  const pairs: Iterable<unknown> = isIterable ? (headers as Iterable<unknown>) : Object.entries(headers);
  const fields: Bytes[] = [];
  for (const pair of pairs) {
    if (
      typeof headers !== "object" ||
      !Array.isArray(pair) ||
      typeof pair[0] !== "string" ||
      !isBytes(pair[1])
    ) {
      throw invalidArgument(
        "Headers must be [name, value] pairs or an object, with strings or bytes as values.",
      );
    }
    fields.push(pair[0], pair[1]);
  }
  return fields;
}

function checkRecordSize(size: number): void {
  if (size <= MAX_RECORD_BYTES) return;
  throw new TierlineError(
    "RECORD_TOO_LARGE",
    `A record of ${size} bytes is over the limit of ${MAX_RECORD_BYTES} (16 MiB). Nothing was stored; split it.`,
  );
}

function isBytes(value: unknown): value is Bytes {
  return value instanceof Uint8Array || typeof value === "string";
}

function byteLength(bytes: Bytes): number {
  return typeof bytes === "string" ? Buffer.byteLength(bytes) : bytes.length;
}

function varintBytes(value: number): number {
  return value < 2 ** 7 ? 1 : value < 2 ** 14 ? 2 : value < 2 ** 21 ? 3 : 4;
}

function writeVarint(target: Buffer, start: number, value: number): number {
  let at = start;
  let rest = value;
  for (; rest >= 0x80; rest >>>= 7) target[at++] = rest | 0x80;
  target[at] = rest;
  return at + 1;
}

function writeSized(target: Buffer, at: number, bytes: Bytes): number {
  return writeBytes(target, writeVarint(target, at, byteLength(bytes)), bytes);
}

function writeBytes(target: Buffer, at: number, bytes: Bytes): number {
  if (typeof bytes === "string") return at + target.write(bytes, at);
  if (bytes.length > 0) target.set(bytes, at);
  return at + bytes.length;
}
