import type { SegmentOperation } from "../segments/contract.js";
import type { Change, Position } from "./entries.js";
import * as format from "./segment-format.js";
import type { StreamState } from "./stream-state.js";

/** A write whose bytes are still in the log. */
export interface PlannedWrite {
  type: "plannedWrite";
  slot: number;
  name: string;
  offset: number;
  length: number;
}

interface Unstaged {
  /** Where the bytes that no step covers yet begin. */
  from: number;

  attributes: Record<string, string | null>;
}

/** What tracking one stream, or one change, costs in memory. */
const STEP_BYTES = 300;

/** Consecutive groups of the log, as the steps that bring tier 2 up to their end in one atomic call. */
export class Batch {
  end: number;
  logBytes = 0;
  /** Memory that cannot be given back before the batch is tiered. */
  overheadBytes = 0;
  nextSlot = 0;
  nextPieceId = 0;
  readonly steps: (SegmentOperation | PlannedWrite)[] = [];
  /** How far each stream is tiered once the batch is. */
  readonly reached = new Map<StreamState, Position>();
  readonly #unstaged = new Map<StreamState, Unstaged>();

  constructor(
    readonly start: number,
    readonly openedAt: number,
  ) {
    this.end = start;
  }

  get streamCount(): number {
    return this.#unstaged.size;
  }

  /** Call it before changing the stream. Appends and attribute changes pile up until they must be staged. */
  touch(stream: StreamState): Unstaged {
    let unstaged = this.#unstaged.get(stream);
    if (!unstaged) {
      this.#unstaged.set(stream, (unstaged = { from: stream.length, attributes: {} }));
      stream.unstagedIn = this.start;
      this.overheadBytes += STEP_BYTES;
    }
    return unstaged;
  }

  /** Call it before the change is made to the streams. `source` is that of a fork or a concat. */
  plan(stream: StreamState, change: Change, source: StreamState = stream): void {
    const name = format.segmentOf(stream);
    switch (change.type) {
      case "create":
        this.#add({ type: "create", name });
        this.touch(stream).attributes[format.IDENTITY_KEY] = JSON.stringify(change.identity);
        return;
      case "fork":
        this.#stage(source);
        this.#add({ type: "fork", name, source: format.segmentOf(source), offset: change.at.offset });
        this.touch(stream).from = change.at.offset;
        this.touch(stream).attributes[format.IDENTITY_KEY] = JSON.stringify(change.identity);
        return;
      case "attributes": {
        const { attributes } = this.touch(stream);
        for (const [key, value] of Object.entries(change.changes)) {
          const stored = format.USER_PREFIX + key;
          if (!(stored in attributes)) this.overheadBytes += STEP_BYTES + key.length + (value?.length ?? 0);
          attributes[stored] = value;
        }
        return;
      }
      case "retention":
        this.touch(stream).attributes[format.RETENTION_KEY] = JSON.stringify(change.retention);
        return;
      case "truncate":
        this.#stage(stream);
        this.#add({ type: "truncate", name, offset: change.at.offset });
        this.touch(stream);
        return;
      case "concat":
        this.#stage(stream);
        this.#stage(source);
        this.#add({ type: "concat", name, offset: stream.length, source: format.segmentOf(source) });
        this.touch(stream).from = stream.length + source.length;
        return;
      case "seal":
        this.#stage(stream);
        this.#add({ type: "seal", name });
        return;
      case "delete":
        this.#unstaged.delete(stream);
        this.#add({ type: "delete", name });
        return;
    }
  }

  forgetPages(stream: StreamState, pages: readonly number[]): void {
    for (const page of pages) this.touch(stream).attributes[format.PAGE_PREFIX + page] = null;
  }

  /** Call it between groups. Later changes belong to the next batch. */
  finish(): void {
    for (const stream of this.#unstaged.keys()) this.#stage(stream);
  }

  #add(step: SegmentOperation): void {
    this.steps.push(step);
    this.overheadBytes += STEP_BYTES;
  }

  #stage(stream: StreamState): void {
    const unstaged = this.#unstaged.get(stream);
    if (!unstaged) return;
    this.#unstaged.delete(stream);
    stream.unstagedIn = -1;
    const { from: offset, attributes } = unstaged;
    const name = format.segmentOf(stream);
    const length = stream.length - offset;
    if (length > 0) this.steps.push({ type: "plannedWrite", slot: stream.slot, name, offset, length });
    const page = stream.index.takeUnsaved();
    const last = page.at(-1);
    if (last) attributes[format.PAGE_PREFIX + last.sequenceNumber] = format.encodePage(page);
    attributes[format.BOUNDS_KEY] = format.encodeBounds(stream);
    this.steps.push({ type: "attributes", name, changes: attributes });
    this.reached.set(stream, stream.end);
  }
}
