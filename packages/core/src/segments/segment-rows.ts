import type { ChunkLayout } from "../formats/data-chunk.js";
import { damaged, parseStoredJson } from "../formats/header.js";
import { fromSortable, sortable } from "../base/sortable.js";
import {
  escapeName,
  FAMILY_END,
  type KeyRange,
  type Row,
  type RowChange,
  unescapeName,
  withPrefix,
} from "../metadata/rows.js";

// Every kind of row in a shard's table, with its codec. docs/internals/formats.md describes them.

/** Decoded bytes of a data chunk. */
export interface ChunkRange {
  readonly chunk: string;
  readonly position: number;
  readonly length: number;
}

export interface Extent extends ChunkRange {
  readonly offset: number;
}

export interface SegmentHeader {
  readonly startOffset: number;
  readonly length: number;
  readonly sealed: boolean;
  readonly maxLength: number;
}

export interface Segment extends SegmentHeader {
  readonly name: string;
  /** Sorted by offset, without gaps. */
  readonly extents: readonly Extent[];
  readonly attributes: ReadonlyMap<string, string>;
}

export interface ChunkRecord extends ChunkLayout {
  /** The sum of the extents that lie in it. Bytes that forks share count for each. */
  usedBytes: number;
  /** It has `borrower` rows: its footer does not name every segment that uses it. */
  isShared?: true;
  /** Set while it may hold bytes that no segment uses: to 0 if most of it does, else to 1. */
  fill?: 0 | 1;
  /** Set when its last extent goes. Nothing refers to it again. */
  unusedSince?: number;
}

export const MODE_KEY = "mode";
/** Absent in format 1. */
export const FORMAT_KEY = "format";
export const SEGMENTS_PREFIX = "s/";
export const CHUNKS_PREFIX = "c/";
/** Followed by the keys of the layer above. */
export const UPPER_PREFIX = "r/";
const THINNED_PREFIX = "t/";
const UNUSED_PREFIX = "u/";

export const NO_ATTRIBUTES: ReadonlyMap<string, string> = new Map();

export function familyOfSegment(name: string): string {
  return SEGMENTS_PREFIX + escapeName(name) + FAMILY_END;
}

export function segmentInKey(key: string): string {
  return unescapeName(key.slice(SEGMENTS_PREFIX.length, key.indexOf(FAMILY_END)));
}

function familyOfBorrowers(chunk: string): string {
  return `b/${chunk}${FAMILY_END}`;
}

export const rows = {
  /** The length is out of date if an extent ends beyond it, which spares a plain write this row. */
  header: (family: string, header: SegmentHeader | undefined): RowChange => [
    family,
    header ? `${header.startOffset} ${header.length} ${header.sealed ? 1 : 0} ${header.maxLength}` : null,
  ],
  attribute: (family: string, key: string, value: string | null): RowChange => [`${family}a${key}`, value],
  extent: (family: string, { offset, chunk, position, length }: Extent): RowChange => [
    `${family}e${sortable(offset)}`,
    `${chunk} ${position} ${length}`,
  ],
  noExtent: (family: string, { offset }: Extent): RowChange => [`${family}e${sortable(offset)}`, null],
  borrower: (chunk: string, segment: string, exists = true): RowChange => [
    familyOfBorrowers(chunk) + segment,
    exists ? "" : null,
  ],

  /** The chunk's own row, and those by which maintenance finds it. */
  *chunk(
    name: string,
    before: ChunkRecord | undefined,
    after: ChunkRecord | undefined,
  ): Generator<RowChange> {
    yield [CHUNKS_PREFIX + name, after ? JSON.stringify(after) : null];
    for (const [prefix, field] of [
      [THINNED_PREFIX, "fill"],
      [UNUSED_PREFIX, "unusedSince"],
    ] as const) {
      const [old, now] = [before?.[field], after?.[field]];
      if (old !== undefined && old !== now) yield [`${prefix}${sortable(old)}/${name}`, null];
      if (now !== undefined && old !== now) yield [`${prefix}${sortable(now)}/${name}`, ""];
    }
  },
};

export const ranges = {
  borrowers: (chunk: string): KeyRange => withPrefix(familyOfBorrowers(chunk)),
  sparse: until(THINNED_PREFIX, 0),
  thinned: until(THINNED_PREFIX, 1),
  unusedUntil: (time: number): KeyRange => until(UNUSED_PREFIX, time),
};

function until(prefix: string, time: number): KeyRange {
  return time === Infinity
    ? withPrefix(prefix)
    : { from: prefix, to: prefix + sortable(Math.max(0, Math.floor(time)) + 1) };
}

/** Of a row in one of the last three `ranges`. */
export function chunkInKey([key]: Row): string {
  return key.slice(key.lastIndexOf("/") + 1);
}

/** From all of its family's rows, in order. */
export function decodeSegment(name: string, family: readonly Row[]): Segment | undefined {
  const [head] = family;
  if (!head) return undefined;
  const [key, value] = head;
  const [startOffset = NaN, length = NaN, sealed, maxLength = NaN] = value.split(" ").map(Number);
  if (
    key.indexOf(FAMILY_END) !== key.length - 1 ||
    ![startOffset, length, maxLength].every(Number.isSafeInteger)
  ) {
    throw badRow(key);
  }
  const extents: Extent[] = [];
  let attributes: Map<string, string> | undefined;
  for (let index = 1; index < family.length; index++) {
    const [rowKey, text] = family[index]!;
    const rest = rowKey.slice(key.length + 1);
    if (rowKey[key.length] === "a") (attributes ??= new Map()).set(rest, text);
    else extents.push(decodeExtent(rowKey, fromSortable(rest), text));
  }
  const last = extents.at(-1);
  return {
    name,
    startOffset,
    length: Math.max(length, last ? last.offset + last.length : 0),
    sealed: sealed === 1,
    maxLength,
    extents,
    attributes: attributes ?? NO_ATTRIBUTES,
  };
}

export function decodeExtent(key: string, offset: number, value: string): Extent {
  // Not `split`, which would be half the cost of loading a segment.
  const first = value.indexOf(" ");
  const second = value.indexOf(" ", first + 1);
  const position = Number(value.slice(first + 1, second));
  const length = Number(value.slice(second + 1));
  if (!(second > 0 && offset >= 0 && position >= 0 && length > 0)) throw badRow(key);
  return { offset, chunk: value.slice(0, first), position, length };
}

export function decodeChunk(name: string, value: string): ChunkRecord {
  const record = parseStoredJson(value, TABLE) as ChunkRecord | null;
  const numbers = record && [
    record.length,
    record.size,
    record.footerAt,
    record.stride ?? 0,
    record.usedBytes,
  ];
  if (!record || !numbers?.every(Number.isSafeInteger) || !hasSoundLogPart(record))
    throw badRow(CHUNKS_PREFIX + name);
  return record;
}

function hasSoundLogPart({ log, stride }: ChunkRecord): boolean {
  if (!log) return true;
  const { segments, framing, blocks = stride === undefined ? undefined : [] } = log;
  return (
    Array.isArray(segments) &&
    segments.every((segment) => typeof segment === "string") &&
    Array.isArray(blocks) &&
    [framing, ...blocks].every(Number.isSafeInteger)
  );
}

/** How many of its bytes a purge must find in use. Framing tells of its own segments, which a borrower may outlive. */
export function contentLength({ length, log, isShared }: ChunkRecord): number {
  return log && !isShared ? length - log.framing : length;
}

const TABLE = "The metadata table";

export function badRow(key: string): Error {
  return damaged(TABLE, `its row ${JSON.stringify(key)} is malformed`);
}
