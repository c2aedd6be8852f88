import { mapConcurrently } from "../../base/async.js";
import { hasCode } from "../../base/errors.js";
import { isPlanted } from "../../base/faults.js";
import { fromSortable, sortable } from "../../base/sortable.js";
import { pagesOf, type RowChange, withPrefix } from "../../metadata/rows.js";
import { wholeRecords } from "../../streams/record-decoder.js";
import { readSpans } from "../read/read-spans.js";
import { StreamView } from "../read/stream-view.js";
import { refOf, type Shard, tierEverything } from "../shard.js";
import { decodeFeedPage, type Feed, FeedPages, FIRST, isInFeed, RUN_NUMBERS } from "../state/feed-index.js";
import { covers } from "../state/ranges.js";
import { keys } from "../state/stream-rows.js";
import type { StreamState } from "../state/stream-state.js";
import { RowRemover } from "./leftovers.js";

const ROWS_PER_COMMIT = 8192;
const STREAMS_AT_ONCE = 16;

/**
 * Indexes the records that were there before the feed: each stream's in order, merged by time. The table does the
 * sorting, in rows that are removed afterwards, so memory does not grow with the history. It can start again any time.
 */
export class FeedHistory {
  readonly #sortPrefix: string;
  #rows: RowChange[] = [];
  /** By slot: the first record that the feed has seen arrive. */
  readonly #firstLive = new Map<number, number>();
  #livePagesRead = 0;

  constructor(
    private readonly shard: Shard,
    private readonly partition: StreamState,
    private readonly feed: Feed,
    private readonly signal: AbortSignal,
  ) {
    this.#sortPrefix = `${keys.derived(partition.slot)}sort/`;
  }

  async build(): Promise<void> {
    const { shard, partition } = this;
    // A lost disk must not give the slot, and these rows with it, to another stream.
    await tierEverything(shard);
    // An earlier try has landed after all, and offsets that readers have seen must stay.
    if (this.feed.history) return;
    await this.#removeSorted();
    for (let after: string | undefined, isDone = false; !isDone; isDone = after === undefined) {
      const { streams, last } = await shard.state.streams.list({ prefix: this.feed.prefix, after });
      const earlier = streams.filter(
        ({ slot, identity }) => slot < partition.slot && isInFeed(identity.name, this.feed.prefix),
      );
      // In this order: whatever has arrived by the first is in the pages by the second.
      const ends = earlier.map(({ stableEnd }) => stableEnd);
      await this.#readLivePages();
      await mapConcurrently(earlier, STREAMS_AT_ONCE, (stream, index) =>
        this.#sort(stream, Math.min(ends[index]!, this.#firstLive.get(stream.slot) ?? Infinity)),
      );
      after = last;
    }
    await this.#commit(1);
    const history = await this.#writePages();
    if (isPlanted("lose the end of a feed's history")) history.count = Math.max(0, history.count - 1);
    await this.#removeSorted();
    await shard.submit({ names: [partition.identity.name], hasRecords: false }, (sequencer) =>
      sequencer.addFeedHistory(refOf(partition), history),
    );
  }

  async #readLivePages(): Promise<void> {
    const { live } = this.feed;
    const note = (runs: readonly number[]): void => {
      for (let at = 0; at < runs.length; at += RUN_NUMBERS) {
        if (runs[at]! < this.partition.slot && !this.#firstLive.has(runs[at]!))
          this.#firstLive.set(runs[at]!, runs[at + FIRST]!);
      }
    };
    const [{ openIndex }, open] = [live, [...live.runs]];
    for (; this.#livePagesRead < openIndex; this.#livePagesRead++) {
      note(
        decodeFeedPage(
          await this.shard.state.rows.get(keys.feedPage(this.partition.slot, "live", this.#livePagesRead)),
        ).runs,
      );
    }
    note(open);
  }

  /** A record counts as no earlier than those before it in its stream, which keeps the stream in order. */
  async #sort(stream: StreamState, to: number): Promise<void> {
    let run = { time: -1, from: 0, to: 0, offset: 0, length: 0 };
    const endRun = (): void => {
      const key = `${this.#sortPrefix}${sortable(run.time)}/${sortable(stream.slot)}/${sortable(run.from)}`;
      if (run.to > run.from) this.#rows.push([key, `${run.to - run.from} ${run.offset} ${run.length}`]);
    };
    const view = new StreamView(this.shard, stream);
    for (let from = stream.start.sequenceNumber; from < to; ) {
      try {
        const current = await view.reload();
        const { aborted, generation } = current;
        from = Math.max(from, current.start.sequenceNumber);
        if (from >= to) break;
        let { sequenceNumber: next, offset } = current.floor(from);
        for await (const cursor of wholeRecords(readSpans(view, offset, current.ceiling(to).offset))) {
          for (; next < to && cursor.advance(); next += cursor.count, offset += cursor.end - cursor.start) {
            if (cursor.isGap || next < from || covers(aborted, next)) continue;
            const isKnown = generation === 0;
            if (cursor.timestamp > run.time || next > run.to || isKnown !== run.length > 0) {
              endRun();
              run = { time: Math.max(run.time, cursor.timestamp), from: next, to: next, offset, length: 0 };
            }
            from = ++run.to;
            if (isKnown) run.length += cursor.end - cursor.start;
          }
          await this.#commit(ROWS_PER_COMMIT);
          if (next >= to) break;
        }
        break;
      } catch (error) {
        if (hasCode(error, "STREAM_NOT_FOUND")) return;
        if (!hasCode(error, "STREAM_TRUNCATED")) throw error;
      }
    }
    endRun();
  }

  async #writePages(): Promise<{ count: number; latest: number }> {
    const pages = new FeedPages();
    const keep = (index: number, page: string): void =>
      void this.#rows.push([keys.feedPage(this.partition.slot, "history", index), page]);
    for await (const rows of pagesOf(this.shard.tier.rows, withPrefix(this.#sortPrefix), ROWS_PER_COMMIT)) {
      for (const [key, value] of rows) {
        const [time = 0, slot = 0, from = 0] = key
          .slice(this.#sortPrefix.length)
          .split("/")
          .map(fromSortable);
        const [count = 0, offset = 0, length = 0] = value.split(" ").map(Number);
        pages.add({ slot, from, to: from + count, offset, length }, time, keep);
      }
      await this.#commit(64);
    }
    if (pages.runs.length > 0) keep(pages.openIndex, pages.encodeOpen());
    await this.#commit(1);
    return { count: pages.count, latest: pages.latest };
  }

  async #commit(minRows: number): Promise<void> {
    this.signal.throwIfAborted();
    if (this.#rows.length >= minRows) await this.shard.tier.apply([], this.#rows.splice(0));
  }

  async #removeSorted(): Promise<void> {
    const remover = new RowRemover(this.shard.tier, this.signal);
    await remover.remove(withPrefix(this.#sortPrefix));
    await remover.finish();
  }
}
