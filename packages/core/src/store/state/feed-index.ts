import { damaged, parseStoredJson } from "../../formats/header.js";
import { isReservedName } from "../../streams/names.js";
import { isCount } from "./changes.js";
import { outside } from "./ranges.js";
import type { StreamState } from "./stream-state.js";

/** Each page stands for this many of a feed's records, so an offset says which page has it. */
export const PAGE_RECORDS = 1024;
const TOPICS_PREFIX = "topics/";

/** Consecutive records of one stream. */
export interface Run {
  readonly slot: number;
  readonly from: number;
  readonly to: number;
  /** Its bytes in the stream, until that is first rewritten. A length of 0 means that they are not known. */
  readonly offset: number;
  readonly length: number;
}

export const [SLOT, FIRST, COUNT, OFFSET, LENGTH, RUN_NUMBERS] = [0, 1, 2, 3, 4, 5];

export interface FeedPage {
  /** No record in it, or before it, has a later timestamp. */
  readonly latest: number;
  /** Runs, each as `RUN_NUMBERS` numbers. */
  readonly runs: readonly number[];
}

/** Runs of records, cut into pages. */
export class FeedPages implements FeedPage {
  count = 0;
  latest = 0;
  /** Of the page that is not yet full. */
  runs: number[] = [];

  get openIndex(): number {
    return Math.floor(this.count / PAGE_RECORDS);
  }

  add(run: Run, latest: number, onFull: (index: number, value: string) => void): void {
    const { slot, from, to } = run;
    this.latest = Math.max(this.latest, latest);
    for (let first = from; first < to; ) {
      const { openIndex } = this;
      const count = Math.min(to - first, PAGE_RECORDS - (this.count % PAGE_RECORDS));
      if (count === to - from && run.length > 0) this.#push(slot, first, count, run.offset, run.length);
      else this.#push(slot, first, count, 0, 0);
      first += count;
      this.count += count;
      if (this.count % PAGE_RECORDS !== 0) continue;
      onFull(openIndex, this.encodeOpen());
      this.runs = [];
    }
  }

  encodeOpen(): string {
    return JSON.stringify([this.latest, this.runs]);
  }

  #push(slot: number, first: number, count: number, offset: number, length: number): void {
    const { runs } = this;
    const last = runs.length - RUN_NUMBERS;
    const continues =
      last >= 0 &&
      runs[last + SLOT] === slot &&
      runs[last + FIRST]! + runs[last + COUNT]! === first &&
      runs[last + OFFSET]! + runs[last + LENGTH]! === offset &&
      (runs[last + LENGTH] === 0) === (length === 0);
    if (!continues) return void runs.push(slot, first, count, offset, length);
    runs[last + COUNT]! += count;
    runs[last + LENGTH]! += length;
  }
}

export function decodeFeedPage(value: string | undefined): FeedPage {
  const page = parseStoredJson(value ?? "", "A feed's index");
  const [latest, runs]: unknown[] = Array.isArray(page) ? page : [];
  if (isCount(latest) && Array.isArray(runs) && runs.length % RUN_NUMBERS === 0 && runs.every(isCount))
    return { latest, runs };
  throw damaged("A feed's index", "a page is malformed");
}

/** One shard's partition of a feed. Its offsets count the history first, and then what came after it was made. */
export interface Feed {
  readonly prefix: string;
  /** Absent until it is indexed. */
  history: { count: number; latest: number } | undefined;
  readonly live: FeedPages;
}

/** Topics are left out unless they are asked for, or a feed's dead letters would come round to it again. */
export function isInFeed(name: string, prefix: string): boolean {
  if (!name.startsWith(prefix) || isReservedName(name)) return false;
  return prefix.startsWith(TOPICS_PREFIX) || !name.startsWith(TOPICS_PREFIX);
}

/** What readers can see of the stream from the record `from` on. */
export function runsFrom(stream: StreamState, from: number, offset = offsetOf(stream, from)): Run[] {
  const { slot, stableEnd: to, aborted, generation } = stream;
  const hasBytes = offset !== undefined && generation === 0 && to === stream.nextSequenceNumber;
  if (hasBytes && (aborted.at(-1)?.[1] ?? 0) <= from)
    return [{ slot, from, to, offset, length: stream.length - offset }];
  return outside(aborted, from, to).map(([from, to]) => ({ slot, from, to, offset: 0, length: 0 }));
}

function offsetOf(stream: StreamState, sequenceNumber: number): number | undefined {
  const floor = stream.floor(sequenceNumber);
  return floor.sequenceNumber === sequenceNumber ? floor.offset : undefined;
}
