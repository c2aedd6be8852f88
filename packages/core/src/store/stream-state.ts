import { Notifier } from "../base/async.js";
import type { Retention, StreamInfo } from "../streams/contract.js";
import type { Position, StreamIdentity } from "./entries.js";
import { INDEX_STRIDE_BYTES, type IndexPoint, RecordIndex } from "./record-index.js";
import { Tail } from "./tail.js";

/** Bytes that a fork or a concat has brought in, and that tier 2 still has under another stream's name. */
export interface BorrowedRange {
  readonly offset: number;
  readonly length: number;
  readonly source: StreamState;
  readonly sourceOffset: number;
}

/** What is durable of one stream. Only applying the log changes it, and only it is shown to readers. */
export class StreamState {
  start: Position;
  nextSequenceNumber: number;
  /** The offset of the next record. */
  length: number;
  latestTimestamp = 0;
  sealed = false;
  retention: Retention = {};
  readonly attributes = new Map<string, string>();
  index = new RecordIndex();
  /** No index point is due before this offset. */
  indexFrom = 0;
  /** The start of the batch that has changes of it to stage, or -1. */
  unstagedIn = -1;

  /** The segment holds what lies before this. */
  tiered: Position;
  readonly tail = new Tail();
  borrowed: BorrowedRange[] = [];
  readonly changed = new Notifier();

  constructor(
    /** Stands for the stream in the log and in its segment's name. Never reused. */
    readonly slot: number,
    readonly identity: StreamIdentity,
    start: Position,
  ) {
    this.start = start;
    this.tiered = start;
    this.nextSequenceNumber = start.sequenceNumber;
    this.length = start.offset;
  }

  get end(): Position {
    return { sequenceNumber: this.nextSequenceNumber, offset: this.length };
  }

  /** Adds the point to the index if it is far enough from the last. */
  considerPoint(point: IndexPoint): void {
    const { points } = this.index;
    if (point.offset >= (points.at(-1) ?? this.start).offset + INDEX_STRIDE_BYTES) points.push(point);
    this.indexFrom = (points.at(-1) ?? this.start).offset + INDEX_STRIDE_BYTES;
  }

  /** The nearest known record boundary at or before the record, which must not be truncated. */
  floor(sequenceNumber: number): Position {
    if (sequenceNumber >= this.nextSequenceNumber) return this.end;
    const point = this.index.last((candidate) => candidate.sequenceNumber <= sequenceNumber);
    return furthest(furthest(this.start, point), this.tail.floor(sequenceNumber));
  }

  describe(): StreamInfo {
    const tiered = furthest(this.start, this.tiered);
    return {
      ...this.identity,
      firstSequenceNumber: this.start.sequenceNumber,
      nextSequenceNumber: this.nextSequenceNumber,
      tieredSequenceNumber: this.tiered.sequenceNumber,
      bytes: this.length - this.start.offset,
      untieredBytes: this.length - tiered.offset,
      sealed: this.sealed,
      retention: { ...this.retention },
      attributes: Object.fromEntries(this.attributes),
    };
  }
}

export function furthest(a: Position, b: Position | undefined): Position {
  return b && b.offset > a.offset ? b : a;
}
