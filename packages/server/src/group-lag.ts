import { hasCode } from "@tierline/core";
import { ignore, mapConcurrently, messageOf, partitionNames, withDeadline } from "@tierline/core/internal";
import { positionRows, type System } from "@tierline/core/light";
import type { Services } from "./http/services.js";

/** Beyond this, only the groups that are furthest behind are shown. */
const MAX_SERIES = 1000;
const PARTITIONS_AT_ONCE = 8;
/** The pause after a count, in multiples of the time that it took, so that many topics cannot keep a server busy. */
const PAUSE_FACTOR = 20;
/** The other metrics are wanted most when the storage hangs. */
const MAX_WAIT_MS = 1000;

type Lag = [group: string, records: number];

/** The lag of each consumer group, over the partitions that this server owns. It reads positions, and no records. */
export class GroupLagGauges {
  #removers: (() => void)[] = [];
  #staleAt = -Infinity;
  #isClosed = false;

  constructor(private readonly services: Services) {}

  /** Leaves the last figures in place if the count is slow. It never fails. */
  async refresh(): Promise<void> {
    const { clock } = this.services.context;
    if (clock.monotonic() < this.#staleAt) return;
    const limit = { clock, timeoutMs: MAX_WAIT_MS, what: "Counting lag" };
    await withDeadline(limit, () => this.#recount()).catch(ignore);
  }

  close(): void {
    this.#isClosed = true;
    for (const remove of this.#removers) remove();
  }

  async #recount(): Promise<void> {
    const { clock, logger, metrics } = this.services.context;
    const start = clock.monotonic();
    this.#staleAt = Infinity;
    const series = await this.#count().catch((error: unknown) => {
      if (!this.#isClosed) logger.warn({ reason: messageOf(error) }, "The lag of groups cannot be counted");
      return [];
    });
    if (this.#isClosed) return;
    this.#staleAt = clock.monotonic() + (clock.monotonic() - start) * PAUSE_FACTOR;
    for (const remove of this.#removers) remove();
    const spec = { name: "tierline_group_lag_records", help: "Offsets that a group has yet to commit." };
    this.#removers = series.map(({ records, ...labels }) =>
      metrics.gauge({ ...spec, labels }, () => records),
    );
  }

  async #count(): Promise<{ topic: string; group: string; records: number }[]> {
    const { unguarded, placement } = this.services;
    const { store, system } = unguarded;
    const feeds = (await store.listFeeds()).map((feed) => ({ ...feed, feed }));
    const topics = (await store.listTopics()).map((topic) => ({ ...topic, feed: undefined }));
    const series = [];
    for (const { name: topic, partitionCount: partitions, feed } of [...topics, ...feeds]) {
      const owned = partitionNames({ name: topic, partitions, feed }).filter(
        (name) => !placement || placement.ownedSince(name) !== undefined,
      );
      const totals = new Map<string, number>();
      await mapConcurrently(owned, PARTITIONS_AT_ONCE, async (name) => {
        for (const [group, records] of await lagsIn(system, name))
          totals.set(group, (totals.get(group) ?? 0) + records);
      });
      for (const [group, records] of totals) series.push({ topic, group, records });
    }
    return series.sort((a, b) => b.records - a.records).slice(0, MAX_SERIES);
  }
}

async function lagsIn(system: System, name: string): Promise<Lag[]> {
  try {
    const rows = await system.scanRows({ name }, { prefix: positionRows.prefix() });
    if (rows.length === 0) return [];
    const { firstSequenceNumber: first, nextSequenceNumber: end } = await system.describe({ name });
    return rows.map(([key, value]) => [
      positionRows.textIn(key, 0),
      Math.max(0, end - Math.max(first, positionRows.decode(value).next)),
    ]);
  } catch (error) {
    if (hasCode(error, "STREAM_NOT_FOUND")) return [];
    throw error;
  }
}
