import type {
  AppendOptions,
  AppendResult,
  AttributeChanges,
  Bytes,
  ForkOptions,
  ReadOptions,
  RecordInput,
  Retention,
  Stream,
  StreamInfo,
  StreamRecord,
} from "@tierline/core";
import {
  batchesOf,
  checkAppendOptions,
  checkAttributes,
  checkCondition,
  checkForkOptions,
  checkKey,
  checkName,
  checkReadOptions,
  checkRetention,
  checkUserName,
  flatten,
  invalidArgument,
  type StreamAddress,
  type StreamMethod,
  type System,
  type Write,
} from "@tierline/core/light";
import type { Session } from "./session.js";
import type { Writer } from "./writer.js";

interface Remote {
  session: Session;
  system: System;
  writer: Writer;
}

const onlyResult = (results: AppendResult[]): AppendResult => results[0]!;

export class RemoteStream implements Stream {
  readonly name: string;
  readonly id: string;
  readonly #address: StreamAddress;
  readonly #remote: Remote;

  constructor({ name, id }: Required<StreamAddress>, remote: Remote) {
    this.name = name;
    this.id = id;
    this.#address = { name, id };
    this.#remote = remote;
  }

  append(record: RecordInput, options?: AppendOptions): Promise<AppendResult> {
    return this.appendBatch([record], options);
  }

  /** Not `async`, which would cost each append another promise. */
  appendBatch(records: readonly RecordInput[], options?: AppendOptions): Promise<AppendResult> {
    try {
      if (!Array.isArray(records)) throw invalidArgument("A batch must be an array of records.");
      const { writer } = this.#remote;
      const stream = this.#address;
      const write =
        options === undefined ? { stream, records } : { stream, ...checkAppendOptions(options), records };
      return (writer.join(write) ?? writer.write([write])).then(onlyResult);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  read(options?: ReadOptions): AsyncIterable<StreamRecord> {
    return flatten(this.readBatches(options));
  }

  readBatches(options: ReadOptions = {}): AsyncIterable<StreamRecord[]> {
    return batchesOf(() => this.#remote.system.read(this.#address, checkReadOptions(options)));
  }

  async latest(key: Bytes): Promise<StreamRecord | undefined> {
    const record = await this.#remote.system.latest(this.#address, checkKey(key));
    return record?.tombstone ? undefined : record;
  }

  async eraseKey(key: Bytes): Promise<void> {
    await this.#call("eraseKey", checkKey(key));
  }

  info(): Promise<StreamInfo> {
    return this.#call("info");
  }

  getAttributes(keys?: readonly string[]): Promise<Record<string, string>> {
    return this.#call("getAttributes", keys);
  }

  async setAttributes(
    changes: AttributeChanges,
    options: { expectedAttributes?: AttributeChanges } = {},
  ): Promise<void> {
    await this.#write({ attributes: checkAttributes(changes), expectedAttributes: checkCondition(options) });
  }

  async setRetention(retention: Retention): Promise<void> {
    await this.#call("setRetention", checkRetention(retention));
  }

  async seal(): Promise<void> {
    await this.#write({ seal: true });
  }

  truncate(before: number): Promise<void> {
    return this.#call("truncate", before);
  }

  async concat(source: string): Promise<AppendResult> {
    checkName(source, "stream name");
    return this.#call("concat", source);
  }

  async fork(name: string, options: ForkOptions = {}): Promise<Stream> {
    checkUserName(name);
    return this.#remote.system.fork(this.#address, name, checkForkOptions(options));
  }

  async delete(options: { expectedAttributes?: AttributeChanges } = {}): Promise<void> {
    await this.#write({ expectedAttributes: checkCondition(options), delete: true });
  }

  #write(write: Omit<Write, "stream">): Promise<AppendResult[]> {
    return this.#remote.writer.write([{ stream: this.#address, ...write }]);
  }

  #call<T>(method: StreamMethod, ...args: unknown[]): Promise<T> {
    return this.#remote.session.call(method, [this.#address, ...args]);
  }
}
