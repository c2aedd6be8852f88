import { z } from "zod";
import { invalidArgument } from "../base/errors.js";
import { parseOptions } from "../loader/schema.js";
import { notAQueue, queueNotFound } from "../queues/checks.js";
import type { GroupDescription, PartitionLag, RedriveOptions } from "./contract.js";
import { forEach } from "./host.js";
import { boundsOf } from "./lag.js";
import type { TopicQueue } from "./queue.js";

/** Strict, since a misspelt `offsets` would give back every job. */
const redriveSchema = z.strictObject({
  partitions: z.array(z.number()).optional(),
  offsets: z.array(z.bigint().min(0n).max(BigInt(Number.MAX_SAFE_INTEGER))).optional(),
});

/** What an operator does to a queue. None of it needs a worker. */
export class QueueAdmin {
  constructor(private readonly queue: TopicQueue) {}

  async lag(): Promise<PartitionLag[]> {
    const lags = await this.queue.layout.eachPartition(async (partition) => {
      const { floor, ageMs, ...queue } = await this.queue.count(partition.index);
      const records = BigInt(queue.waiting + queue.running);
      return { ...(await boundsOf(partition)), committedOffset: BigInt(floor), records, ageMs, queue };
    });
    // A partition that a growth added takes after the first, once a worker finds it.
    for (const { queue } of lags) queue.paused ||= lags[0]?.queue.paused === true;
    return lags;
  }

  async describe(): Promise<GroupDescription> {
    const workers = await this.queue.layout.eachPartition(({ index }) => this.queue.workers(index));
    const members = [...new Set(workers.flat())].sort().map((id) => ({
      id,
      partitions: workers.flatMap((ids, partition) => (ids.includes(id) ? partition : [])),
    }));
    return { members };
  }

  async pause(paused: boolean): Promise<void> {
    const { queue } = this;
    await this.#reachEveryPartition();
    await queue.layout.eachPartition(({ index }) => queue.call(index, { type: "pause", paused }));
  }

  async redrive(options: RedriveOptions = {}): Promise<number> {
    const { queue } = this;
    const { partitions, offsets } = parseOptions(redriveSchema, options, "redrive options");
    await this.#reachEveryPartition();
    const chosen = new Set(
      partitions?.map((index) => queue.layout.partition(index)) ?? queue.layout.partitions,
    );
    if (offsets && chosen.size !== 1)
      throw invalidArgument("Each partition has offsets of its own. Name one partition with the offsets.");
    const counts = await forEach(chosen, ({ index }) =>
      queue.call(index, { type: "redrive", offsets: offsets?.map(Number) }),
    );
    return counts.reduce((sum, count) => sum + count, 0);
  }

  async reset(plan: readonly { partition: number; offset: bigint }[]): Promise<void> {
    await this.#reachEveryPartition();
    await forEach(plan, ({ partition, offset }) =>
      this.queue.call(partition, { type: "reset", to: Number(offset) }),
    );
  }

  async delete(): Promise<void> {
    const { queue } = this;
    await queue.layout.eachPartition(({ index }) => queue.call(index, { type: "delete", onlyCheck: true }));
    await forEach(queue.layout.partitions.slice(1), ({ index }) => queue.call(index, { type: "delete" }));
    await queue.call(0, { type: "delete" });
  }

  async #reachEveryPartition(): Promise<void> {
    const { queue } = this;
    if (await queue.head()) return queue.join();
    throw (await queue.isOrdinary()) ? notAQueue(queue.group) : queueNotFound(queue.group);
  }
}
