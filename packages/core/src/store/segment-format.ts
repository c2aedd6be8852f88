import { hasCode } from "../base/errors.js";
import { damaged, parseStoredJson } from "../formats/header.js";
import type { SegmentInfo, SegmentOperation, SyncStorage } from "../segments/contract.js";
import type { Retention } from "../streams/contract.js";
import { isIdentity } from "./entries.js";
import { type IndexPoint, RecordIndex } from "./record-index.js";
import { StreamState } from "./stream-state.js";

// How a shard lies in tier 2: one segment per stream, and an empty one whose attributes describe the shard.
export const SHARD_SEGMENT = "shard";
export const STREAM_PREFIX = "stream/";

export function segmentOf(stream: { slot: number }): string {
  return STREAM_PREFIX + stream.slot;
}

/** Whose log holds what tier 2 lacks. */
export interface LogSession {
  id: string;
  durability: "local" | "remote";
  /** Tier 2 lacks nothing. */
  closed: boolean;
  /** Opened by `migrate`, whose next run may take over unasked. */
  migrating?: boolean;
}

export interface ShardRecord {
  session: LogSession | undefined;
  /** Tier 2 holds every group below this position. */
  position: number;
  nextSlot: number;
}

export const NEW_SHARD: ShardRecord = { session: undefined, position: 0, nextSlot: 0 };

export async function readShardRecord(segments: SyncStorage): Promise<ShardRecord> {
  try {
    return decodeShard(await segments.info(SHARD_SEGMENT));
  } catch (error) {
    if (hasCode(error, "SEGMENT_NOT_FOUND")) return NEW_SHARD;
    throw error;
  }
}

export function decodeShard({ name, attributes }: SegmentInfo): ShardRecord {
  const session = parseStoredJson(attributes.session ?? "", name) as LogSession | null;
  const [position, nextSlot] = [Number(attributes.position), Number(attributes.nextSlot)];
  if (typeof session?.id !== "string" || ![position, nextSlot].every(Number.isSafeInteger))
    throw malformed(name);
  return { session, position, nextSlot };
}

export function recordSession(session: LogSession, { isFirst = false } = {}): SegmentOperation[] {
  const name = SHARD_SEGMENT;
  const changes = { session: JSON.stringify(session) };
  if (!isFirst) return [{ type: "attributes", name, changes }];
  return [
    { type: "create", name },
    { type: "attributes", name, changes: { ...changes, position: "0", nextSlot: "0" } },
  ];
}

/** Leads each batch, so that none is applied twice or out of turn. */
export function recordProgress(from: number, to: number, nextSlot: number): SegmentOperation {
  const changes = { position: String(to), nextSlot: String(nextSlot) };
  return { type: "attributes", name: SHARD_SEGMENT, expected: { position: String(from) }, changes };
}

export const IDENTITY_KEY = "identity";
export const RETENTION_KEY = "retention";
export const BOUNDS_KEY = "bounds";
export const USER_PREFIX = "u/";
export const PAGE_PREFIX = "i/";

export function encodeBounds({ start, nextSequenceNumber, latestTimestamp }: StreamState): string {
  return `${start.sequenceNumber} ${nextSequenceNumber} ${latestTimestamp}`;
}

export function encodePage(points: readonly IndexPoint[]): string {
  return points
    .map(({ sequenceNumber, offset, latestBefore }) => `${sequenceNumber} ${offset} ${latestBefore}`)
    .join();
}

export function decodeStream({ name, startOffset, length, sealed, attributes }: SegmentInfo): StreamState {
  const identity = parseStoredJson(attributes[IDENTITY_KEY] ?? "", name);
  if (!isIdentity(identity)) throw malformed(name);
  const [first, next, latestTimestamp] = parseTriple(attributes[BOUNDS_KEY] ?? "", name);
  const slot = Number(name.slice(STREAM_PREFIX.length));
  const stream = new StreamState(slot, identity, { sequenceNumber: first, offset: startOffset });
  Object.assign(stream, { nextSequenceNumber: next, length, latestTimestamp, sealed });
  stream.tiered = stream.end;

  const pages: IndexPoint[][] = [];
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith(USER_PREFIX)) stream.attributes.set(key.slice(USER_PREFIX.length), value);
    else if (key === RETENTION_KEY) stream.retention = { ...(parseStoredJson(value, name) as Retention) };
    else if (key.startsWith(PAGE_PREFIX))
      pages.push(value.split(",").map((point) => decodePoint(point, name)));
  }
  stream.index = RecordIndex.load(pages);
  return stream;
}

function decodePoint(text: string, name: string): IndexPoint {
  const [sequenceNumber, offset, latestBefore] = parseTriple(text, name);
  return { sequenceNumber, offset, latestBefore };
}

function parseTriple(text: string, name: string): [number, number, number] {
  const numbers = text.split(" ").map(Number);
  if (numbers.length !== 3 || !numbers.every(Number.isSafeInteger)) throw malformed(name);
  return numbers as [number, number, number];
}

function malformed(name: string): Error {
  return damaged(`Segment ${JSON.stringify(name)}`, "its attributes are malformed");
}
