import { asBuffer, readUInt48, totalLength } from "../base/bytes.js";
import { MAX_BATCH_BYTES } from "../base/limits.js";
import { damaged } from "../formats/header.js";
import type { Header, StreamRecord } from "./contract.js";
import { FIXED_BYTES, FLAG_CONTINUES_BATCH, FLAG_HEADERS, FLAG_KEY } from "./record-encoder.js";

const MAX_VARINT_BYTES = 4;
const NO_HEADERS: readonly Header[] = Object.freeze([]);

/** Walks over encoded records. The bytes may end in the middle of one. */
export class RecordCursor {
  /** Of the record that `advance` last found. */
  start = 0;
  #at = 0;

  constructor(
    readonly bytes: Buffer,
    public end = 0,
  ) {}

  /** Moves to the next record, unless it is not all there. */
  advance(): boolean {
    const end = this.nextEnd();
    if (end > this.bytes.length) return false;
    this.start = this.end;
    this.end = end;
    return true;
  }

  /** Where the next record ends, or Infinity if its length is cut off. */
  nextEnd(): number {
    this.#at = this.end + FIXED_BYTES;
    const bodyBytes = this.#readVarint(this.bytes.length);
    if (bodyBytes > MAX_BATCH_BYTES && bodyBytes !== Infinity) throw malformed();
    return this.#at + bodyBytes;
  }

  get timestamp(): number {
    return readUInt48(this.bytes, this.start + 1);
  }

  /** Call it at most once, straight after `advance`. The record shares the cursor's bytes. */
  decode(sequenceNumber: number): StreamRecord {
    const flags = this.bytes[this.start]!;
    const key = flags & FLAG_KEY ? this.#readSized() : undefined;
    const headers = flags & FLAG_HEADERS ? this.#readHeaders() : NO_HEADERS;
    const value = this.bytes.subarray(this.#at, this.end);
    const startsBatch = (flags & FLAG_CONTINUES_BATCH) === 0;
    return { sequenceNumber, timestamp: this.timestamp, key, headers, value, startsBatch };
  }

  #readHeaders(): Header[] {
    const headers: Header[] = [];
    for (let left = this.#readVarint(this.end); left > 0; left--) {
      headers.push([this.#readSized().toString(), this.#readSized()]);
    }
    return headers;
  }

  #readSized(): Buffer {
    const size = this.#readVarint(this.end);
    const start = this.#at;
    if (start + size > this.end) throw malformed();
    this.#at += size;
    return this.bytes.subarray(start, this.#at);
  }

  /** Infinity if it does not end before `limit`. */
  #readVarint(limit: number): number {
    let value = 0;
    for (let shift = 0; shift < 7 * MAX_VARINT_BYTES; shift += 7) {
      if (this.#at >= limit) return Infinity;
      const byte = this.bytes[this.#at++]!;
      value |= (byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    throw malformed();
  }
}

/** Regroups bytes that were cut anywhere into runs of whole records, copying only those that were cut. */
export async function* wholeRecords(spans: AsyncIterable<Buffer>): AsyncGenerator<RecordCursor> {
  let partial: Buffer[] = [];
  for await (const span of spans) {
    let rest = span;
    if (partial.length > 0) {
      const held = totalLength(partial);
      partial.push(span);
      const head = Buffer.concat(partial, Math.min(held + span.length, FIXED_BYTES + MAX_VARINT_BYTES));
      const size = new RecordCursor(head).nextEnd();
      if (size > held + span.length) continue;
      yield new RecordCursor(Buffer.concat(partial, size));
      rest = span.subarray(size - held);
    }
    const cursor = new RecordCursor(rest);
    yield cursor;
    while (cursor.advance());
    partial = cursor.end < rest.length ? [rest.subarray(cursor.end)] : [];
  }
  if (partial.length > 0) throw malformed();
}

export function decodeRecords(bytes: Uint8Array, firstSequenceNumber: number): StreamRecord[] {
  const cursor = new RecordCursor(asBuffer(bytes));
  const records: StreamRecord[] = [];
  while (cursor.advance()) records.push(cursor.decode(firstSequenceNumber + records.length));
  if (cursor.end !== bytes.length) throw malformed();
  return records;
}

export function malformed(): Error {
  return damaged("A run of records", "their lengths do not add up");
}
