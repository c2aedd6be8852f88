import { invalidArgument } from "../base/errors.js";
import { checkName } from "../base/validate.js";
import { keyAfter, withPrefix } from "../metadata/rows.js";
import { checkKey } from "../streams/arguments.js";
import type { Bytes, ForkOptions, RecordInput, Stream } from "../streams/contract.js";
import { ShardQueues } from "../queues/shard-queues.js";
import type { QueueCall, QueueChange, QueueQuestion, QueueReply } from "../streams/queue-calls.js";
import type * as system from "../streams/system.js";
import {
  checkPageOptions,
  checkSystemCreate,
  checkSystemFork,
  checkWrites,
} from "../streams/system-arguments.js";
import { plainAppendTarget, writeTo } from "./append/write.js";
import { findLatest } from "./keys/find-latest.js";
import { readPages } from "./read/read-records.js";
import { loadStream, withStream } from "./read/stream-view.js";
import { refOf, type Shard } from "./shard.js";
import { keys, ranges } from "./state/stream-rows.js";
import { createStream, forkStream, StreamHandle } from "./stream-handle.js";
import { streamsOfAlarms } from "./upkeep/due-streams.js";

/** `System` for one shard. It takes any name and ignores shard numbers: routing is the caller's job. */
export class ShardSystem implements system.System {
  readonly #shard: Shard;
  readonly queues: ShardQueues;

  constructor(
    shard: Shard,
    readonly shardCount: number,
  ) {
    this.#shard = shard;
    this.queues = new ShardQueues(this, shard.budget.queueBytes(shardCount), shard.context);
  }

  async create(name: string, options: system.SystemCreateOptions = {}): Promise<Stream> {
    return createStream(this.#shard, name, checkSystemCreate(options));
  }

  async open(name: string): Promise<Stream> {
    checkName(name, "stream name");
    return new StreamHandle(this.#shard, refOf(await loadStream(this.#shard, { name })));
  }

  async fork(
    source: system.StreamAddress,
    name: string,
    options: ForkOptions & system.SystemState = {},
  ): Promise<Stream> {
    return forkStream(this.#shard, addressOf(source), name, checkSystemFork(options));
  }

  async write(writes: readonly system.Write[]): Promise<system.WriteResult[]> {
    const plain = plainAppendTarget(this.#shard, writes);
    if (plain) return [await this.#shard.append(plain, writes[0]!.records as RecordInput[])];
    return writeTo(this.#shard, checkWrites(writes));
  }

  async commit(): Promise<void> {
    throw invalidArgument("A transaction is committed by the whole store, not by one of its shards.");
  }

  getRows(address: system.StreamAddress, wanted: readonly string[]): Promise<(string | null)[]> {
    const shard = this.#shard;
    return withStream(shard, addressOf(address), async ({ slot, hasRows }) => {
      if (!hasRows) return wanted.map(() => null);
      const values = await shard.state.rows.getMany(wanted.map((key) => keys.rows(slot) + key));
      return values.map((value, index) =>
        value === null ? null : (shard.volatile.of(slot)?.get(wanted[index]!) ?? value),
      );
    });
  }

  scanRows(
    address: system.StreamAddress,
    { prefix, after, before, limit }: system.RowQuery,
  ): Promise<system.Row[]> {
    const shard = this.#shard;
    return withStream(shard, addressOf(address), async ({ slot, hasRows }) => {
      if (!hasRows) return [];
      const own = keys.rows(slot);
      let { from, to } = withPrefix(own + prefix);
      if (after !== undefined && own + after >= from) from = keyAfter(own + after);
      if (before !== undefined && own + before < to) to = own + before;
      const rows = await shard.state.rows.scan({ from, to }, limit);
      const newer = shard.volatile.of(slot);
      return rows.map(([stored, value]) => {
        const key = stored.slice(own.length);
        return [key, newer?.get(key) ?? value];
      });
    });
  }

  async describe(address: system.StreamAddress): Promise<system.StreamDetails> {
    return (await loadStream(this.#shard, addressOf(address))).describeFully();
  }

  read(address: system.StreamAddress, options: system.PageOptions = {}): AsyncIterable<system.RecordPage> {
    return readPages(this.#shard, addressOf(address), checkPageOptions(options));
  }

  async findTime(address: system.StreamAddress, since: number): Promise<number> {
    const { name, id, nextSequenceNumber: to } = await this.describe(address);
    for await (const { records } of this.read({ name, id }, { since, to }))
      if (records[0]) return records[0].sequenceNumber;
    return to;
  }

  async latest(address: system.StreamAddress, key: Bytes): Promise<system.SystemRecord | undefined> {
    return findLatest(this.#shard, addressOf(address), checkKey(key));
  }

  async dueStreams(
    _shard: number,
    alarm: string,
    { until, limit }: { until: number; limit: number },
  ): Promise<Required<system.StreamAddress>[]> {
    const shard = this.#shard;
    shard.checkReadable();
    const streams = await streamsOfAlarms(
      shard,
      await shard.state.rows.scan(ranges.alarmsUntil(alarm, until), limit),
    );
    return streams.map(({ identity: { name, id } }) => ({ name, id }));
  }

  queue<Type extends QueueChange>(
    address: system.StreamAddress,
    group: string,
    call: QueueCall<Type>,
  ): Promise<QueueReply<Type>> {
    return this.queues.call(addressOf(address), group, call) as Promise<QueueReply<Type>>;
  }

  async askQueue<Type extends QueueQuestion>(
    address: system.StreamAddress,
    group: string,
    call: QueueCall<Type>,
  ): Promise<QueueReply<Type>> {
    if (call?.type !== "count" && call?.type !== "wait" && call?.type !== "workers")
      throw invalidArgument("That is no question to a queue.");
    return this.queues.call(addressOf(address), group, call) as Promise<QueueReply<Type>>;
  }

  flush(): Promise<void> {
    return this.#shard.flush();
  }
}

function addressOf({ name, id }: system.StreamAddress): system.StreamAddress {
  return { name, id };
}
