import { ignore, sleep } from "../base/async.js";
import { hasCode } from "../base/errors.js";
import { backoffMs } from "../base/retry.js";
import { notAQueue } from "../queues/checks.js";
import { positionRows, type QueueHead, queueRows } from "../streams/keyspace.js";
import type * as calls from "../streams/queue-calls.js";
import { Barriers } from "./barriers.js";
import type { Subscriptions } from "./consumer.js";
import type { MembershipOptions, TopicRecord } from "./contract.js";
import { type AppendLetter, deadLetterTopicOf, fromDeadLetter, withFailure } from "./dead-letter.js";
import { checkNoKafkaMembers } from "./group-admin.js";
import { forEach, makeLasting } from "./host.js";
import type { Layout } from "./layout.js";
import { checkGroupName } from "./options.js";
import { toTopicRecords } from "./partition-reader.js";
import type { Partition } from "./positions.js";

/** How long one wait for jobs lasts at the owner. */
export const POLL_MS = 5000;
const MAX_RETRY_DELAY_MS = 30_000;
const SILENT_WORKER =
  "The job has no attempts left. On its last, the worker crashed, hung or lost its lease.";

/** What a queue needs of its topic's store. */
export interface QueueLinks {
  subscriptions: Subscriptions;
  openLayout(topic: string): Promise<Layout>;
  /** Gives the names of the streams that it rests on. */
  deadLetter(record: TopicRecord, reason: string, append: AppendLetter): Promise<string[]>;
}

export interface RetryPolicy {
  attempts: number;
  retryDelayMs: number;
}

export interface JobInHand extends calls.LeasedJob {
  partition: number;
  attempt: number;
}

export interface JobFailure {
  reason: string;
  stack?: string;
  retryAt?: number;
  /** It is not tried again, whatever attempts are left. */
  isFinal?: boolean;
}

/** One group of one topic, as a queue. The owners of the partitions keep all of its state. */
export class TopicQueue {
  readonly #barriers: Barriers;

  constructor(
    readonly layout: Layout,
    readonly group: string,
    readonly links: QueueLinks,
  ) {
    checkGroupName(group);
    this.#barriers = new Barriers(layout, { read: async ({ index }) => (await this.count(index)).floor });
  }

  call<Type extends calls.QueueChange>(
    partition: number,
    call: calls.QueueCall<Type>,
  ): Promise<calls.QueueReply<Type>> {
    const { layout } = this;
    return layout.host.system
      .queue(layout.partition(partition).stream, this.group, call)
      .catch(layout.rethrow);
  }

  count(partition: number): Promise<calls.QueueSummary> {
    return this.#ask(partition, { type: "count" });
  }

  workers(partition: number): Promise<string[]> {
    return this.#ask(partition, { type: "workers" });
  }

  /** Whether the partition has a job to take. Meanwhile it lets the queue past a growth, when the time has come. */
  async wait(partition: number, call: calls.QueueCalls["wait"][0]): Promise<boolean> {
    const barrier = await this.#ask(partition, { ...call, type: "wait" });
    if (typeof barrier === "boolean") return barrier;
    const over = new AbortController();
    const waiting = this.#ask(partition, { ...call, type: "wait", barrier }).finally(() => over.abort());
    const [answer] = await Promise.all([waiting, this.#pass(partition, barrier, over.signal)]);
    return answer === true;
  }

  /** That of the first partition, which is joined and deleted last, and so tells whether the group is a queue. */
  async head(): Promise<QueueHead | undefined> {
    return queueRows.decode(await this.#row(this.layout.partition(0), queueRows.key(this.group)));
  }

  async isOrdinary(): Promise<boolean> {
    const positions = await this.layout.eachPartition((each) =>
      this.#row(each, positionRows.key(this.group)),
    );
    return positions.some((position) => position !== null);
  }

  /** Makes the queue in each partition that lacks it. One that a growth added is read from its start. */
  async join(
    options: { ordering?: calls.QueueOrdering; startAt?: MembershipOptions["startAt"] } = {},
  ): Promise<void> {
    const { layout } = this;
    await layout.refresh();
    const head = await this.head();
    if (!head) await checkNoKafkaMembers(layout, this.group);
    if (!head && (await this.isOrdinary())) throw notAQueue(this.group);
    const { ordering = head?.ordering, startAt = "earliest" } = options;
    const join = async (partition: Partition): Promise<null> => {
      const start = head ? undefined : await this.#startOf(partition, startAt).catch(layout.rethrow);
      return this.call(partition.index, { type: "join", ordering, startAt: start, paused: head?.paused });
    };
    await forEach(layout.partitions.slice(1), join);
    await join(layout.partition(0));
  }

  /** The record of a job that was given back after retention had taken it, made from its dead letter. */
  async revive(
    partition: number,
    { offset, letter }: Pick<calls.TakenJob, "offset" | "letter">,
  ): Promise<TopicRecord | undefined> {
    const topic = this.layout.name;
    try {
      const copy =
        letter && (await readRecord(await this.links.openLayout(deadLetterTopicOf(topic)), ...letter));
      return copy && fromDeadLetter(copy, { topic, partition, offset: BigInt(offset) });
    } catch (error) {
      if (hasCode(error, "TOPIC_NOT_FOUND")) return undefined;
      throw error;
    }
  }

  /** What to tell the owner. Writes the dead letter, if it is one. No `failure` means that the last worker vanished. */
  async afterFailure(
    { partition, offset, lease, attempt }: JobInHand,
    record: TopicRecord,
    failure: JobFailure | undefined,
    { attempts, retryDelayMs }: RetryPolicy,
  ): Promise<calls.Outcome> {
    const { system, context } = this.layout.host;
    const { clock, random, logger } = context;
    if (failure && !failure.isFinal && attempt < attempts) {
      const pauses = {
        initialDelayMs: retryDelayMs,
        maxDelayMs: Math.max(retryDelayMs, MAX_RETRY_DELAY_MS),
        random,
      };
      return {
        as: "failed",
        offset,
        lease,
        retryAt: failure.retryAt ?? Math.ceil(clock.now() + backoffMs(pauses, attempt)),
      };
    }
    // A job that has passed to another worker is not this one's to bury.
    const { lost } = await this.call(partition, { type: "exchange", renew: { jobs: [{ offset, lease }] } });
    if (lost.length > 0) return { as: "unstarted", offset, lease };
    const reason = failure?.reason ?? SILENT_WORKER;
    const dead = withFailure(record, { attempts: failure ? attempt : attempt - 1, stack: failure?.stack });
    let letter: calls.Letter = [0, 0];
    const streams = await this.links.deadLetter(dead, reason, async (letters, copy) => {
      const position = await letters.append(copy);
      letter = [position.partition, Number(position.offset)];
    });
    await makeLasting(system, streams, this.layout.partition(partition).stream.name);
    logger.error(
      { group: this.group, partition, offset: String(offset), error: reason },
      "A record went to the dead-letter topic",
    );
    return { as: "dead", offset, lease, letter };
  }

  async #pass(partition: number, barrier: number, signal: AbortSignal): Promise<void> {
    const { clock, random } = this.layout.host.context;
    for (let looks = 1; !(await this.#barriers.isPassed(barrier)); looks++) {
      await sleep(clock, backoffMs({ maxDelayMs: 1000, random }, looks), { signal }).catch(ignore);
      if (signal.aborted) return;
    }
    await this.call(partition, { type: "pass", barrier });
  }

  async #startOf(
    { stream }: Partition,
    startAt: NonNullable<MembershipOptions["startAt"]>,
  ): Promise<number | undefined> {
    if (startAt === "earliest") return undefined;
    if (startAt === "latest") return (await stream.info()).nextSequenceNumber;
    return this.layout.host.system.findTime(stream, startAt.getTime());
  }

  #ask<Type extends calls.QueueQuestion>(
    partition: number,
    call: calls.QueueCall<Type>,
  ): Promise<calls.QueueReply<Type>> {
    const { layout } = this;
    return layout.host.system
      .askQueue(layout.partition(partition).stream, this.group, call)
      .catch(layout.rethrow);
  }

  #row({ stream }: Partition, key: string): Promise<string | null> {
    return this.layout.host.traffic.get(stream, key).catch(this.layout.rethrow);
  }
}

/** `undefined` if it is gone. */
export async function readRecord(
  layout: Layout,
  partition: number,
  offset: number,
): Promise<TopicRecord | undefined> {
  const stream = layout.partitions[partition]?.stream;
  try {
    for await (const { records } of stream
      ? layout.host.system.read(stream, { from: offset, to: offset + 1 })
      : [])
      if (records.length > 0) return toTopicRecords(partition, records)[0];
  } catch (error) {
    if (!hasCode(error, "STREAM_TRUNCATED", "OUT_OF_RANGE")) layout.rethrow(error);
  }
  return undefined;
}
