import type { Context } from "../base/context.js";
import { invalidArgument } from "../base/errors.js";
import { MAX_RECORD_BYTES } from "../base/limits.js";
import { evict } from "../leases/member.js";
import { isAQueue } from "../queues/checks.js";
import { checkKey } from "../streams/arguments.js";
import type { Bytes } from "../streams/contract.js";
import { flatten } from "../streams/flatten.js";
import { PLAN_WRITES, type PlannedTopic } from "../transactions/draft.js";
import { Appender, Routes, type Share } from "./appender.js";
import type { Subscriptions } from "./consumer.js";
import type * as contract from "./contract.js";
import { type AppendLetter, writeDeadLetter } from "./dead-letter.js";
import { externalPositions } from "./external-positions.js";
import { checkNoKafkaMembers, deleteGroup, describeGroup } from "./group-admin.js";
import { grow, retentionOf, settle, whenGrown } from "./growth.js";
import { forEach } from "./host.js";
import { join } from "./join.js";
import { eraseFrom, latestOf } from "./keys.js";
import { boundsOf, lagOf } from "./lag.js";
import type { Layout } from "./layout.js";
import { groupsOn, logPositions } from "./log-positions.js";
import * as options from "./options.js";
import { toTopicRecords } from "./partition-reader.js";
import type { Positions } from "./positions.js";
import { TopicQueue } from "./queue.js";
import { QueueAdmin } from "./queue-admin.js";

/** Registered, so that every copy of core knows it. */
const PARTS = Symbol.for("tierline.topic");

/** What transactions, queues and listeners need of a topic. */
export interface TopicParts {
  /** Its descriptor and its partitions' streams. */
  readonly layout: Layout;
  /** The writes that would append these records. Where one `isOutgrown`, await `catchUp` and route its records again. */
  route(records: readonly contract.TopicRecordInput[]): Share[];
  /** Learns the present count of partitions. */
  catchUp(): Promise<void>;
  /** Gives the names of the streams that it rests on, for `makeLasting`. */
  deadLetter(
    group: string,
    record: contract.TopicRecord,
    reason: string,
    append?: AppendLetter,
  ): Promise<string[]>;
  queue(group: string): TopicQueue;
}

/** `undefined` for any other kind of topic, such as Kafka's, and for a stream. */
export function partsOf(topic: object): TopicParts | undefined {
  return (topic as Partial<StreamTopic>)[PARTS];
}

export function queueOf(topic: object, group: string): TopicQueue {
  const parts = partsOf(topic);
  if (parts) return parts.queue(group);
  throw invalidArgument(
    "Only a Tierline topic can be a queue, since Kafka keeps nothing but an offset for a group. Use an ordinary group, or a topic of a Tierline store.",
  );
}

export interface TopicOwner {
  openTopic(name: string): Promise<StreamTopic>;
  createTopic(name: string, options?: contract.CreateTopicOptions): Promise<StreamTopic>;
  subscriptions: Subscriptions;
}

/** A topic whose partitions are streams, or a feed. */
export class StreamTopic implements contract.TierlineTopic {
  readonly name: string;
  readonly id: string;
  readonly maxRecordBytes = MAX_RECORD_BYTES;
  readonly context: Context;
  readonly [PARTS]: TopicParts;
  readonly [PLAN_WRITES]: PlannedTopic[typeof PLAN_WRITES] = async (records, isStale) => {
    if (isStale) await this[PARTS].catchUp();
    return this[PARTS].route(records).map(({ write }) => write);
  };
  /** A field, so that spreading a topic keeps it. */
  declare readonly partitionCount: number;
  readonly #layout: Layout;
  readonly #owner: TopicOwner;
  readonly #appender: Appender;
  readonly #checkAppendOptions: (given: unknown) => void;

  constructor(layout: Layout, owner: TopicOwner) {
    this.name = layout.name;
    this.id = layout.descriptor.id;
    this.context = layout.host.context;
    this.#layout = layout;
    this.#owner = owner;
    this.#appender = new Appender(layout);
    this.#checkAppendOptions = options.appendOptionsCheck(this);
    Object.defineProperty(this, "partitionCount", { enumerable: true, get: () => layout.partitions.length });
    let routes: Routes | undefined;
    this[PARTS] = {
      layout,
      route: (records) => {
        layout.checkWritable();
        if (routes?.partitions !== layout.partitions)
          routes = new Routes(layout.partitions, this.context.random.fraction());
        return routes.share(records);
      },
      catchUp: () => settle(layout).then(() => {}),
      deadLetter: (...args) => this.#deadLetter(...args),
      queue: (group) =>
        new TopicQueue(layout, group, {
          subscriptions: owner.subscriptions,
          openLayout: async (name) => (await owner.openTopic(name)).#layout,
          deadLetter: (...args) => this.#deadLetter(group, ...args),
        }),
    };
  }

  /** Not `async`, which would cost each append another promise. */
  append(record: contract.TopicRecordInput, given?: unknown): Promise<contract.RecordPosition> {
    try {
      this.#checkAppendOptions(given);
      return this.#appender.appendOne(record);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  async appendBatch(
    records: readonly contract.TopicRecordInput[],
    given?: unknown,
  ): Promise<contract.RecordPosition[]> {
    this.#checkAppendOptions(given);
    return this.#appender.append(records);
  }

  read(partition: number, given?: contract.ReadPartitionOptions): AsyncIterable<contract.TopicRecord> {
    const layout = this.#layout;
    const stop = new AbortController();
    async function* batches(): AsyncGenerator<contract.TopicRecord[]> {
      const range = options.parseReadOptions(given);
      const signal = range.signal ? AbortSignal.any([range.signal, stop.signal]) : stop.signal;
      if (partition >= layout.partitions.length) await layout.refresh();
      try {
        for await (const page of layout.host.system.read(layout.partition(partition).stream, {
          ...range,
          signal,
        }))
          yield toTopicRecords(partition, page.records);
      } catch (error) {
        layout.rethrow(error);
      }
    }
    const reading = batches();
    const end = reading.return.bind(reading);
    // A generator queues `return` behind a `next` that may be waiting for ever.
    reading.return = (value) => (stop.abort(), end(value));
    return flatten(reading);
  }

  latest(key: Bytes): Promise<contract.TopicRecord | undefined> {
    return latestOf(this.#layout, key).catch(this.#layout.rethrow);
  }

  async eraseKey(given: Bytes): Promise<void> {
    this.#layout.checkWritable();
    const key = checkKey(given);
    await this.#appender.sendEarlier();
    await eraseFrom(this.#layout, key);
  }

  async bounds(): Promise<contract.PartitionBounds[]> {
    await this.#layout.refresh();
    return this.#layout.eachPartition(boundsOf);
  }

  async describe(): Promise<contract.TopicDescription> {
    const layout = this.#layout;
    await layout.refresh();
    const infos = await layout.eachPartition(({ stream }) => stream.info());
    return {
      name: this.name,
      partitionCount: infos.length,
      ...layout.feed,
      retention: infos[0]?.retention ?? {},
      partitions: infos.map(({ firstSequenceNumber, nextSequenceNumber, bytes }, partition) => ({
        partition,
        firstOffset: BigInt(firstSequenceNumber),
        nextOffset: BigInt(nextSequenceNumber),
        bytes,
      })),
    };
  }

  async setRetention(given: contract.TopicRetention): Promise<void> {
    const layout = this.#layout;
    layout.checkWritable();
    const retention = options.parseRetention(given);
    // A growth meanwhile may have given its partitions the old one.
    for (let done = 0; done < (await settle(layout)).partitions; ) {
      const wanted = layout.earlierCounts.length > 0 ? whenGrown(retention) : retention;
      done = (await layout.eachPartition(({ stream }) => stream.setRetention(wanted))).length;
    }
  }

  grow(partitions: number): Promise<void> {
    return grow(this.#layout, partitions).catch(this.#layout.rethrow);
  }

  async groups(): Promise<string[]> {
    const layout = this.#layout;
    await layout.refresh();
    const groups = await layout.eachPartition(({ stream }) => groupsOn(layout.host.system, stream));
    return [...new Set(groups.flat())].sort();
  }

  async lag(group: string, given?: contract.GroupOptions): Promise<contract.PartitionLag[]> {
    const layout = this.#layout;
    const positions = await this.#positions(group, options.parseGroupOptions(given));
    const queue = await this.#queue(group, given);
    if (queue) return queue.lag();
    return layout.eachPartition((partition) => lagOf(layout.host, partition, positions));
  }

  async describeGroup(group: string, given?: contract.GroupOptions): Promise<contract.GroupDescription> {
    const settings = options.parseGroupOptions(given);
    const { leases } = await this.#positions(group, settings);
    const queue = await this.#queue(group, settings);
    return queue?.describe() ?? describeGroup(this.#layout, leases).catch(this.#layout.rethrow);
  }

  async deleteGroup(group: string, given?: unknown): Promise<void> {
    if ((given as contract.GroupOptions | undefined)?.checkpoints)
      throw invalidArgument(
        "deleteGroup does not touch external checkpoints. Remove them from their storage.",
      );
    const { leases } = await this.#positions(group, {});
    await checkNoKafkaMembers(this.#layout, group);
    await (await this.#queue(group))?.delete();
    await deleteGroup(this.#layout, leases, group).catch(this.#layout.rethrow);
  }

  async reset(group: string, to: contract.ResetTarget, given?: contract.ResetOptions): Promise<void> {
    const layout = this.#layout;
    const settings = options.parseResetOptions(given);
    const positions = await this.#positions(group, settings);
    if (!settings.checkpoints) await checkNoKafkaMembers(layout, group);
    const findTime = async (partition: number, time: number): Promise<bigint> =>
      BigInt(await layout.host.system.findTime(layout.partition(partition).stream, time));
    try {
      const plan = await options.planResetTo(await layout.eachPartition(boundsOf), to, settings, findTime);
      const queue = await this.#queue(group, settings);
      if (queue) return await queue.reset(plan);
      await forEach(plan, ({ partition, offset }) =>
        positions.reset(layout.partition(partition), Number(offset)),
      );
      // An idle owner commits nothing, so it would not notice.
      await evict(
        positions.leases,
        plan.map(({ partition }) => String(partition)),
      );
    } catch (error) {
      layout.rethrow(error);
    }
  }

  async redrive(group: string, given?: contract.RedriveOptions): Promise<number> {
    return new QueueAdmin(this[PARTS].queue(group)).redrive(given);
  }

  async pause(group: string): Promise<void> {
    return new QueueAdmin(this[PARTS].queue(group)).pause(true);
  }

  async resume(group: string): Promise<void> {
    return new QueueAdmin(this[PARTS].queue(group)).pause(false);
  }

  subscribe(given: contract.SubscribeOptions): Promise<contract.Subscription> {
    const layout = this.#layout;
    return this.#owner.subscriptions.add(async () => {
      const settings = options.parseSubscribeOptions(given);
      const positions = await this.#positions(settings.group, settings);
      if (await this.#queue(settings.group, settings)) throw isAQueue(settings.group);
      if (!settings.checkpoints) await checkNoKafkaMembers(layout, settings.group);
      const deadLetter = (record: contract.TopicRecord, reason: string) =>
        this.#deadLetter(settings.group, record, reason);
      return join({ topic: this, layout, positions, settings, deadLetter }).catch(layout.rethrow);
    });
  }

  /** `undefined` unless the group is one. */
  async #queue(group: string, { checkpoints }: contract.GroupOptions = {}): Promise<QueueAdmin | undefined> {
    const queue = this[PARTS].queue(group);
    return !checkpoints && (await queue.head()) ? new QueueAdmin(queue) : undefined;
  }

  async #deadLetter(
    group: string,
    record: contract.TopicRecord,
    reason: string,
    append?: AppendLetter,
  ): Promise<string[]> {
    let target: Layout | undefined;
    const createTopic: TopicOwner["createTopic"] = async (name, given) => {
      const topic = await this.#owner.createTopic(name, given);
      target = topic.#layout;
      return topic;
    };
    const retention = await retentionOf(this.#layout).catch(this.#layout.rethrow);
    await writeDeadLetter({ createTopic }, { topic: this, group, retention }, record, reason, append);
    return target ? [target.descriptor.name, ...target.partitions.map(({ stream }) => stream.name)] : [];
  }

  /** Every call about a group starts here, and so sees every partition. */
  async #positions(group: string, { checkpoints }: contract.GroupOptions): Promise<Positions> {
    options.checkGroupName(group);
    const { host, descriptor } = this.#layout;
    await this.#layout.refresh();
    if (!checkpoints) return logPositions(host, descriptor, group);
    return externalPositions(
      host.streams,
      { topic: this.name, group, logger: this.context.logger },
      checkpoints,
    );
  }
}
