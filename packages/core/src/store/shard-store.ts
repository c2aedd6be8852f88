import { checkName, checkOptions, checkWholeNumber } from "../base/validate.js";
import type { GarbageOptions, GarbageReport } from "../segments/contract.js";
import type {
  CreateStreamOptions,
  ListOptions,
  StoreStatus,
  Stream,
  StreamInfo,
  StreamStore,
} from "../streams/contract.js";
import { streamNotFound } from "../streams/errors.js";
import { checkCreateOptions, checkListOptions } from "./arguments.js";
import type { Shard } from "./shard.js";
import type { ShardSite } from "./shard-site.js";
import { StreamHandle } from "./stream-handle.js";

const LIST_PAGE = 256;

/** The streams of one shard. It takes any name: routing is the caller's job. */
export class ShardStore implements StreamStore {
  readonly #shard: Shard;
  readonly #site: ShardSite;
  readonly #removeGauges: (() => void)[];
  #closing: Promise<void> | undefined;

  constructor(shard: Shard, site: ShardSite) {
    this.#shard = shard;
    this.#site = site;
    const gauge = (name: string, help: string, read: () => number): (() => void) =>
      shard.context.metrics.gauge({ name, help, labels: { shard: String(site.index) } }, read);
    this.#removeGauges = [
      gauge(
        "tierline_untiered_bytes",
        "Bytes of the log that the binding lacks.",
        () => shard.status().untieredBytes,
      ),
      gauge(
        "tierline_untiered_age_seconds",
        "Age of the oldest of them.",
        () => shard.status().untieredAgeMs / 1000,
      ),
      gauge("tierline_streams", "Streams that exist.", () => shard.state.byName.size),
    ];
  }

  async createStream(name: string, options: CreateStreamOptions = {}): Promise<Stream> {
    checkName(name, "stream name");
    const checked = checkCreateOptions(options);
    const hasRecords = Boolean(checked.records?.length);
    return new StreamHandle(
      this.#shard,
      await this.#shard.submit(hasRecords, (sequencer) => sequencer.create(name, checked)),
    );
  }

  async openStream(name: string): Promise<Stream> {
    checkName(name, "stream name");
    this.#shard.checkReadable();
    const stream = this.#shard.state.byName.get(name);
    if (!stream) throw streamNotFound(name);
    return new StreamHandle(this.#shard, stream);
  }

  async *listStreams(options: ListOptions = {}): AsyncIterable<StreamInfo> {
    const { prefix, after, limit = Infinity } = checkListOptions(options);
    let last = after;
    for (let left = limit; left > 0; left -= LIST_PAGE) {
      this.#shard.checkReadable();
      const page = this.#shard.state.page({ prefix, after: last }, Math.min(left, LIST_PAGE));
      yield* page.map((stream) => stream.describe());
      if (page.length < LIST_PAGE) return;
      last = page.at(-1)?.identity.name;
    }
  }

  async status(): Promise<StoreStatus> {
    const { root, storage } = this.#site;
    const { durability, readOnly } = storage.settings;
    const streams = this.#shard.state.byName.size;
    const identity = {
      id: root.id,
      storageImplementation: storage.name,
      durability,
      readOnly,
      shards: root.shards,
    };
    return { ...identity, streams, ...this.#shard.status() };
  }

  /**
   * With `remote` durability: fails with NOT_PRIMARY unless what this shard shows includes everything that anyone
   * had acknowledged before the call. It costs a few requests to the binding.
   */
  checkPrimary(): Promise<void> {
    return this.#shard.checkPrimary();
  }

  flush(): Promise<void> {
    return this.#shard.flush();
  }

  async collectGarbage(options: GarbageOptions = {}): Promise<GarbageReport> {
    checkOptions(options, ["graceMs"]);
    checkWholeNumber(options.graceMs ?? 0, "graceMs");
    return this.#shard.collectGarbage(options);
  }

  close(): Promise<void> {
    this.#closing ??= this.#shard.close().finally(() => {
      for (const remove of this.#removeGauges) remove();
      this.#site.budget.removeShard();
    });
    return this.#closing;
  }
}
