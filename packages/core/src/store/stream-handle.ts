import { hasCode, invalidArgument } from "../base/errors.js";
import { checkAttributes, checkName, checkWholeNumber } from "../base/validate.js";
import type { AttributeChanges } from "../segments/contract.js";
import type {
  AppendOptions,
  AppendResult,
  ForkOptions,
  ReadOptions,
  RecordInput,
  Retention,
  Stream,
  StreamInfo,
  StreamRecord,
} from "../streams/contract.js";
import { flatten } from "../streams/flatten.js";

import { checkAppendOptions, checkCondition, checkForkOptions, checkRetention } from "./arguments.js";
import { locate, readRecords } from "./read-records.js";
import type { StreamRef } from "./sequencer.js";
import { resolveStream, type Shard } from "./shard.js";

export class StreamHandle implements Stream {
  readonly name: string;
  readonly id: string;
  readonly #shard: Shard;
  readonly #ref: StreamRef;

  constructor(shard: Shard, { slot, identity }: StreamRef) {
    this.name = identity.name;
    this.id = identity.id;
    this.#shard = shard;
    this.#ref = { slot, identity };
  }

  append(record: RecordInput, options?: AppendOptions): Promise<AppendResult> {
    return this.#append([record], options);
  }

  appendBatch(records: readonly RecordInput[], options?: AppendOptions): Promise<AppendResult> {
    return this.#append(records, options);
  }

  read(options: ReadOptions = {}): AsyncIterable<StreamRecord> {
    return flatten(this.readBatches(options));
  }

  readBatches(options: ReadOptions = {}): AsyncIterable<StreamRecord[]> {
    return readRecords(this.#shard, this.#ref, options);
  }

  async info(): Promise<StreamInfo> {
    return resolveStream(this.#shard, this.#ref).describe();
  }

  async getAttributes(keys?: readonly string[]): Promise<Record<string, string>> {
    const { attributes } = resolveStream(this.#shard, this.#ref);
    if (!keys) return Object.fromEntries(attributes);
    if (!Array.isArray(keys)) throw invalidArgument("keys must be an array of strings.");
    const found: [string, string][] = [];
    for (const key of keys) {
      const value = attributes.get(key);
      if (value !== undefined) found.push([key, value]);
    }
    return Object.fromEntries(found);
  }

  async setAttributes(
    changes: AttributeChanges,
    options: { expectedAttributes?: AttributeChanges } = {},
  ): Promise<void> {
    await this.#append([], {
      attributes: checkAttributes(changes),
      expectedAttributes: checkCondition(options),
    });
  }

  async setRetention(retention: Retention): Promise<void> {
    const checked = checkRetention(retention);
    await this.#shard.submit(false, (sequencer) => sequencer.setRetention(this.#ref, checked));
  }

  async seal(): Promise<void> {
    await this.#append([], { seal: true });
  }

  async truncate(before: number): Promise<void> {
    checkWholeNumber(before, "The sequence number to truncate before");
    await this.#endOfEarlierCalls();
    try {
      const at = await locate(this.#shard, this.#ref, before);
      await this.#shard.submit(false, (sequencer) => sequencer.truncate(this.#ref, at));
    } catch (error) {
      // Those records are gone already.
      if (!hasCode(error, "STREAM_TRUNCATED")) throw error;
    }
  }

  async concat(source: string): Promise<AppendResult> {
    checkName(source, "stream name");
    return this.#shard.submit(false, (sequencer) => sequencer.concat(this.#ref, source));
  }

  async fork(name: string, options: ForkOptions = {}): Promise<Stream> {
    checkName(name, "stream name");
    const initial = checkForkOptions(options);
    const end = await this.#endOfEarlierCalls();
    const shard = this.#shard;
    const at = await locate(shard, this.#ref, initial.at ?? end);
    const hasRecords = Boolean(initial.records?.length);
    const fork = await shard.submit(hasRecords, (sequencer) => sequencer.fork(this.#ref, at, name, initial));
    return new StreamHandle(shard, fork);
  }

  async delete(options: { expectedAttributes?: AttributeChanges } = {}): Promise<void> {
    const expected = checkCondition(options);
    await this.#shard.submit(false, (sequencer) => sequencer.delete(this.#ref, expected));
  }

  /** Not `async`, which would cost a second promise per append. */
  #append(records: readonly RecordInput[], options: AppendOptions | undefined): Promise<AppendResult> {
    try {
      const checked = options === undefined ? undefined : checkAppendOptions(options);
      return this.#shard.append(this.#ref, records, checked);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Records can be located only once they are durable. */
  async #endOfEarlierCalls(): Promise<number> {
    return (await this.#append([], undefined)).nextSequenceNumber;
  }
}
