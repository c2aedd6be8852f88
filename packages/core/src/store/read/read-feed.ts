import { mapConcurrently } from "../../base/async.js";
import { invariant } from "../../base/errors.js";
import type { RecordPage } from "../../streams/system.js";
import {
  COUNT,
  decodeFeedPage,
  type Feed,
  type FeedPage,
  FIRST,
  PAGE_RECORDS,
  RUN_NUMBERS,
  SLOT,
} from "../state/feed-index.js";
import { keys } from "../state/stream-rows.js";
import type { StreamState } from "../state/stream-state.js";
import { type FeedReading, FeedWindow } from "./feed-window.js";

/** The more records a window has, the more of them share the cost of finding their stream. It starts small. */
const MAX_WINDOW_RECORDS = 128 * PAGE_RECORDS;
/** A window that turns out to hold more is given up for a smaller one. */
const MAX_WINDOW_BYTES = 16 * 1024 * 1024;

/** Reads a feed's index, and its records a window at a time. */
export class FeedReader {
  readonly #feed: Feed;
  readonly #historyCount: number;

  constructor(
    private readonly partition: StreamState,
    private readonly reading: FeedReading,
  ) {
    invariant(partition.feed, "a feed's partition has an index");
    this.#feed = partition.feed;
    this.#historyCount = partition.feed.history?.count ?? 0;
  }

  /** No record before this offset has a timestamp of that time or later. */
  async lastOffsetBefore(time: number): Promise<number> {
    const { history, live } = this.#feed;
    const isInHistory = (history?.latest ?? 0) >= time && this.#historyCount > 0;
    const [part, base, count] = isInHistory
      ? (["history", 0, this.#historyCount] as const)
      : (["live", this.#historyCount, live.count] as const);
    let [low, high] = [0, Math.ceil(count / PAGE_RECORDS)];
    while (low < high) {
      const middle = Math.floor((low + high) / 2);
      if ((await this.#page(part, middle)).latest < time) low = middle + 1;
      else high = middle;
    }
    return base + Math.min(count, low * PAGE_RECORDS);
  }

  async *read(from: number, to: number): AsyncGenerator<RecordPage> {
    for (let [next, count] = [from, PAGE_RECORDS]; next < to; ) {
      const end = Math.min(to, next + count, next < this.#historyCount ? this.#historyCount : Infinity);
      const maxBytes = end - next === 1 ? Infinity : MAX_WINDOW_BYTES;
      const window = new FeedWindow(this.reading, await this.#runs(next, end), maxBytes);
      if (!(await window.fill())) {
        count = Math.ceil((end - next) / 8);
        continue;
      }
      yield* window.pages(next);
      const fitting = Math.ceil((0.9 * (end - next) * MAX_WINDOW_BYTES) / window.usedBytes);
      [next, count] = [end, Math.min(4 * count, fitting, MAX_WINDOW_RECORDS)];
    }
  }

  async #page(part: "history" | "live", index: number): Promise<FeedPage> {
    const { live } = this.#feed;
    if (part === "live" && index === live.openIndex) return { latest: live.latest, runs: [...live.runs] };
    return decodeFeedPage(
      await this.reading.shard.state.rows.get(keys.feedPage(this.partition.slot, part, index)),
    );
  }

  /** Of the offsets from `from` up to `to`, which are all in the history or all after it. */
  async #runs(from: number, to: number): Promise<number[]> {
    const [part, base] =
      from < this.#historyCount ? (["history", 0] as const) : (["live", this.#historyCount] as const);
    const [start, end] = [from - base, to - base];
    const first = Math.floor(start / PAGE_RECORDS);
    const indexes = Array.from(
      { length: Math.ceil(end / PAGE_RECORDS) - first },
      (_, index) => first + index,
    );
    const wanted: number[] = [];
    let offset = first * PAGE_RECORDS;
    for (const { runs } of await mapConcurrently(indexes, 4, (index) => this.#page(part, index))) {
      for (let at = 0; at < runs.length; offset += runs[at + COUNT]!, at += RUN_NUMBERS) {
        const skip = Math.max(0, start - offset);
        const count = Math.min(runs[at + COUNT]!, end - offset) - skip;
        if (count === runs[at + COUNT])
          for (let field = 0; field < RUN_NUMBERS; field++) wanted.push(runs[at + field]!);
        else if (count > 0) wanted.push(runs[at + SLOT]!, runs[at + FIRST]! + skip, count, 0, 0);
      }
    }
    invariant(offset >= end, "a feed's pages hold all its offsets");
    return wanted;
  }
}
