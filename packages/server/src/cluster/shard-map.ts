import { setMaxListeners } from "node:events";
import { type Context, TierlineError } from "@tierline/core";
import {
  CLUSTER_LEASES,
  chunkLeases,
  ignore,
  joinLeases,
  type Lease,
  type LeaseBackend,
  type LeaseMember,
  type LeaseTable,
  markOpening,
  messageOf,
  type Recovery,
  removeStaging,
  retry,
  runPeriodically,
  type ShardHost,
  shareRuns,
  sleep,
} from "@tierline/core/internal";
import { HeldShard } from "./held-shard.js";
import { PeerWatch } from "./peer-watch.js";

/** How long a request waits for its shard to have an owner. */
const HANDOVER_WAIT_MS = 5000;
const MAX_WAITING = 10_000;
const REFRESH_PAUSE_MS = 200;
const REOPEN_PAUSE_MS = 1000;
const MAX_LINGER_MS = 2000;
const LOOK_PAUSE_MS = 250;

export interface Owner {
  url: string;
  /** Of its listeners, by name. */
  addresses: URLSearchParams;
  /** Aborts once no answer can be expected, so that nobody waits for a node that is paused or gone. */
  replaced: AbortSignal;
}

interface Known {
  epoch: number;
  owner: Owner | undefined;
  replace(): void;
}

/** Nothing was done, and another try may find the shard's owner. */
export class Misdirected extends Error {}

/** Holds this node's share of the shards, and knows who has the others. */
export class ShardMap {
  readonly count: number;
  readonly #host: ShardHost;
  readonly #context: Context;
  readonly #leaseMs: number;
  readonly #recoveryOf: (index: number) => Recovery;
  readonly #leases: LeaseBackend;
  readonly #held = new Map<number, HeldShard>();
  /** Taking no new requests, but open until those that were let in have finished. */
  readonly #draining = new Map<number, HeldShard>();
  /** Owners that have let go, and may still be answering. */
  readonly #retiring = new Set<Known>();
  readonly #known = new Map<number, Known>();
  readonly #refresh = shareRuns(() => this.#readSoon());
  readonly #watch = new PeerWatch();
  #stopWatching: (() => Promise<void>) | undefined;
  #member: LeaseMember | undefined;
  #isLeaving = false;
  #hasPeers = false;
  #readAt = -Infinity;
  #waiting = 0;

  constructor(host: ShardHost, leaseMs: number, recoveryOf: (index: number) => Recovery) {
    this.#recoveryOf = recoveryOf;
    this.count = host.root.shards;
    this.#host = host;
    this.#context = host.storage.context;
    this.#leaseMs = leaseMs;
    const stored = chunkLeases(host.storage.chunks, CLUSTER_LEASES);
    // A member forgets the owners when it lapses or leaves, but requests must still be passed on then.
    this.#leases = { ...stored, read: async () => this.#learn(await stored.read()) };
  }

  /** Whether this node is a member, and in touch with the storage. */
  get isReady(): boolean {
    const silenceMs = this.#context.clock.monotonic() - this.#readAt;
    return this.#member !== undefined && !this.#isLeaving && silenceMs < this.#leaseMs;
  }

  async join(url: string, addresses: Record<string, string>): Promise<void> {
    const query = String(new URLSearchParams(addresses));
    this.#member = await joinLeases(
      {
        backend: this.#leases,
        resources: Array.from({ length: this.count }, (_, index) => String(index)),
        data: query ? `${url}?${query}` : url,
        leaseMs: this.#leaseMs,
        isGone: (member) => this.#watch.isGone(member),
        hold: (lease) => this.#hold(lease),
        onError: (error) =>
          this.#context.logger.warn({ reason: messageOf(error) }, "Keeping the leases failed"),
      },
      this.#context,
    );
    const schedule = { intervalMs: LOOK_PAUSE_MS, what: "Watching the other nodes" };
    this.#stopWatching = runPeriodically(this.#context, schedule, () => this.#lookForGone());
  }

  /** Closes each shard and releases it. */
  async leave(): Promise<void> {
    this.#isLeaving = true;
    await Promise.all([this.#stopWatching?.(), this.#member?.stop()]);
    // Until the others have read the leases again they send requests here, and a refusal is safer than a reset.
    if (this.#member && this.#hasPeers)
      await sleep(this.#context.clock, Math.min(this.#leaseMs / 5, MAX_LINGER_MS));
  }

  /** Ends every call to another node. */
  forgetOwners(): void {
    for (const known of [...this.#known.values(), ...this.#retiring]) known.replace();
    this.#known.clear();
  }

  held(index: number): HeldShard | undefined {
    return this.#held.get(index);
  }

  /** Where work that is under way goes. Sent to the next owner, it would wait for the drain that waits for it. */
  heldOrDraining(index: number): HeldShard | undefined {
    return this.#held.get(index) ?? this.#draining.get(index);
  }

  /** As last read. It may be this node, which has yet to open the shard. */
  owner(index: number): Owner {
    const owner = this.#known.get(index)?.owner;
    if (!owner) throw new Misdirected("it has no owner");
    return owner;
  }

  ownerUrl(index: number): string | undefined {
    return this.#known.get(index)?.owner?.url;
  }

  listenerAddress(index: number, listener: string): string | undefined {
    return this.#known.get(index)?.owner?.addresses.get(listener) ?? undefined;
  }

  /** Runs `attempt` until it is no longer `Misdirected`, for a few seconds at most. */
  async reach<T>(index: number, attempt: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    const { clock, random } = this.#context;
    const until = clock.monotonic() + HANDOVER_WAIT_MS;
    let isWaiting = false;
    const shouldRetry = (error: unknown): boolean =>
      error instanceof Misdirected && clock.monotonic() < until && (isWaiting || this.#waiting < MAX_WAITING);
    const onRetry = (): void => {
      if (!isWaiting) this.#waiting++;
      isWaiting = true;
      void this.#refresh();
    };
    try {
      return await retry(
        { attempts: Infinity, maxDelayMs: 400, shouldRetry, onRetry, signal, clock, random },
        attempt,
      );
    } catch (error) {
      throw error instanceof Misdirected || signal?.aborted
        ? shardUnavailable(index, messageOf(error))
        : error;
    } finally {
      if (isWaiting) this.#waiting--;
    }
  }

  async #lookForGone(): Promise<void> {
    const gone = await this.#watch.look();
    for (const url of gone)
      this.#context.logger.info({ url }, "A node refuses connections, and is taken to have ended");
    if (gone.length > 0) void this.#read();
  }

  /** A request that finds no owner is the first sign that one has ended. */
  async #readSoon(): Promise<void> {
    if (!this.#isLeaving) this.#lookForGone().catch(ignore);
    await this.#read();
    await sleep(this.#context.clock, REFRESH_PAUSE_MS, { background: true });
  }

  async #read(): Promise<void> {
    // A storage that is down is reported by the member's own rounds.
    await (this.#member && !this.#isLeaving ? this.#member.refresh() : this.#leases.read()).catch(ignore);
  }

  #learn(table: LeaseTable): LeaseTable {
    this.#readAt = this.#context.clock.monotonic();
    this.#watch.learn(table, this.#member?.id);
    this.#hasPeers = [...table.members.keys()].some((id) => id !== this.#member?.id);
    for (const [resource, { epoch, data }] of table.owners) {
      const [url, query] = data?.split("?") ?? [];
      const known = this.#known.get(Number(resource));
      if (known && epoch <= known.epoch) continue;
      // A release takes an epoch of its own, so an owner with the very next epoch has taken the lease by force.
      if (known && (url === undefined || epoch > known.epoch + 1)) this.#retire(known);
      else known?.replace();
      const controller = new AbortController();
      setMaxListeners(0, controller.signal);
      const owner =
        url === undefined
          ? undefined
          : { url, addresses: new URLSearchParams(query), replaced: controller.signal };
      this.#known.set(Number(resource), { epoch, owner, replace: () => controller.abort() });
    }
    return table;
  }

  /** An owner that has released its shard is alive, and only its answer tells whether a change was stored. */
  #retire(known: Known): void {
    this.#retiring.add(known);
    const replace = (): void => {
      this.#retiring.delete(known);
      known.replace();
    };
    this.#context.clock.setTimer(replace, HANDOVER_WAIT_MS, { background: true });
  }

  /** Ending unasked releases the lease, and the shard is then claimed and opened anew. */
  async #hold(lease: Lease): Promise<void> {
    const { clock, logger } = this.#context;
    const shard = Number(lease.resource);
    try {
      await this.#serve(shard, lease);
      logger.info({ shard }, "Released a shard");
    } catch (error) {
      logger.warn(
        { shard, reason: messageOf(error) },
        "A shard was lost or failed, and will be opened again",
      );
      await sleep(clock, REOPEN_PAUSE_MS, { signal: lease.revoked }).catch(ignore);
    }
  }

  async #serve(index: number, { revoked, lost }: Lease): Promise<void> {
    const shard = new HeldShard(index, await this.#host.openShard(index), this.#context);
    const recovery = this.#recoveryOf(index);
    try {
      await markOpening(this.#host.storage, this.#host.root, index, shard.store.mark());
      await removeStaging(shard.store);
      if (revoked.aborted) return;
      this.#held.set(index, shard);
      this.#context.logger.info({ shard: index }, "Took a shard");
      // Neither this nor its end is awaited: it may need a shard whose next owner waits for this one.
      void recovery.start(this.#host.storage.settings);
      await shard.watch(revoked);
      this.#draining.set(index, shard);
    } finally {
      void recovery.stop();
      if (this.#held.get(index) === shard) this.#held.delete(index);
      await shard.drain(lost);
      if (this.#draining.get(index) === shard) this.#draining.delete(index);
      await shard.store.close();
    }
  }
}

export function shardUnavailable(index: number, why: string): TierlineError {
  return new TierlineError(
    "SHARD_UNAVAILABLE",
    `Shard ${index} cannot be reached now (${why}). Nothing was stored; try again. If it lasts, see the nodes' logs.`,
    { retryable: true, details: { shard: index } },
  );
}
