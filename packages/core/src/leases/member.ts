import { ignore, mapConcurrently, SerialQueue, withDeadline } from "../base/async.js";
import { randomId } from "../base/clock.js";
import type { Context } from "../base/context.js";
import { hasCode } from "../base/errors.js";
import { isPlanted } from "../base/faults.js";
import { balance } from "./balancer.js";
import type { LeaseMember, LeaseOptions, LeaseTable, Ownership } from "./contract.js";
import { Liveness } from "./liveness.js";
import { DEFAULT_DRAIN_TIMEOUT_MS, DEFAULT_LEASE_MS, Tenure } from "./tenure.js";

const READS_PER_LEASE = 8;
/** While a resource is on its way from another member. */
const EAGER_READS_PER_LEASE = 40;
const BEATS_PER_LEASE = 5;
/** On a loaded machine, a short lease must not turn every slow call into a failure. */
const MIN_CALL_TIMEOUT_MS = 5000;
/** Saying goodbye only spares the others a wait, so a backend that is down must not hold up a stop. */
const GOODBYE_TIMEOUT_MS = 3000;
/** A timer may fire this much before its time. */
const TIMER_SLACK_MS = 2;
/** Changes that are under way together share a commit. */
const CHANGE_CONCURRENCY = 256;

/** From the start of a claim to the end of its release. */
interface Holding {
  tenure: Tenure;
  epoch: number;
  finished: Promise<void>;
}

/**
 * Joins the members that share the resources. Nobody takes from a live member: one that has too many drains and
 * releases them. Resolves after the first heartbeat, and rejects if that fails; claims follow in the background.
 */
export async function joinLeases(options: LeaseOptions, context: Context): Promise<LeaseMember> {
  const member = new Member(options, context);
  await member.start();
  return member;
}

class Member implements LeaseMember {
  readonly id: string;
  readonly owners = new Map<string, Ownership>();
  readonly #options: LeaseOptions;
  readonly #context: Context;
  readonly #leaseMs: number;
  readonly #liveness: Liveness;
  readonly #rounds = new SerialQueue();
  readonly #holdings = new Map<string, Holding>();
  #beatsSent = 0;
  /** The last that the backend acknowledged, and when it was sent. Absent while the membership has lapsed. */
  #beat: { sentAt: number } | undefined;
  #awaitingHandover = false;
  #cancelRound = ignore;
  #cancelLapse = ignore;
  #stopping: Promise<void> | undefined;
  #left = false;
  #hasGoodbyeFailed = false;

  constructor(options: LeaseOptions, context: Context) {
    this.id = randomId(context.random);
    this.#options = options;
    this.#context = context;
    this.#leaseMs = Math.ceil(options.leaseMs ?? DEFAULT_LEASE_MS);
    this.#liveness = new Liveness(this.#leaseMs, options.isGone);
  }

  async start(): Promise<void> {
    await this.refresh();
    this.#scheduleRound();
  }

  refresh(): Promise<void> {
    return this.#rounds.run(() => (this.#left ? undefined : this.#round()));
  }

  stop(): Promise<void> {
    return (this.#stopping ??= this.#leave());
  }

  async #leave(): Promise<void> {
    const holdings = [...this.#holdings.values()];
    for (const { tenure } of holdings) tenure.revoke();
    // Heartbeats go on meanwhile, so that a long drain keeps its lease.
    await Promise.all(holdings.map(({ finished }) => finished));
    this.#left = true;
    this.#cancelRound();
    await this.#sayGoodbye(() => this.#rounds.run(() => this.#removeMember(this.id)));
    this.#cancelLapse();
  }

  async #sayGoodbye(work: () => Promise<unknown>): Promise<void> {
    if (this.#hasGoodbyeFailed) return;
    const limit = { clock: this.#context.clock, timeoutMs: GOODBYE_TIMEOUT_MS, what: "Giving up the leases" };
    await withDeadline(limit, work).catch((error: unknown) => {
      this.#hasGoodbyeFailed ||= hasCode(error, "TIMEOUT");
      this.#options.onError(error);
    });
  }

  #scheduleRound(): void {
    if (this.#left) return;
    const everyMs = this.#leaseMs / (this.#awaitingHandover ? EAGER_READS_PER_LEASE : READS_PER_LEASE);
    // The members in one process keep step, so that a backend can serve them with one request.
    const delayMs = everyMs + TIMER_SLACK_MS - ((this.#context.clock.monotonic() + TIMER_SLACK_MS) % everyMs);
    this.#awaitingHandover = false;
    this.#cancelRound = this.#context.clock.setTimer(() => {
      void this.refresh()
        .catch((error: unknown) => this.#left || this.#options.onError(error))
        .finally(() => this.#scheduleRound());
    }, delayMs);
  }

  async #round(): Promise<void> {
    const { clock } = this.#context;
    const startedAt = clock.monotonic();
    const known = [...this.owners];
    const table = await this.#call("Reading the leases", () => this.#options.backend.read());
    const endedAt = clock.monotonic();
    if (this.#left) return;
    if (this.#beat) {
      // Our heartbeat is gone if we were taken for dead. An epoch falls if the backend lost its latest changes.
      const forgotten =
        !table.members.has(this.id) ||
        known.some(([resource, { epoch }]) => (table.owners.get(resource)?.epoch ?? 0) < epoch);
      if (forgotten || endedAt - this.#beat.sentAt >= this.#leaseMs) this.#lapse();
    }
    const { live, dead } = this.#liveness.observe(table, { startedAt, endedAt });
    this.#learnOwners(table);
    if (!this.#beat) await this.#sendBeat();
    if (!this.#beat) return;
    const members = isPlanted("take a live member's lease") ? [this.id] : [...new Set([this.id, ...live])];
    // Before a renewal, which a dead member's resources need not wait for.
    if (!this.#stopping) this.#rebalance(members);
    if (endedAt - this.#beat.sentAt >= this.#leaseMs / BEATS_PER_LEASE) await this.#sendBeat();
    if (this.#stopping || !this.#beat) return;
    const listed = dead.filter((member) => member !== this.id && table.members.has(member));
    await mapConcurrently(listed, CHANGE_CONCURRENCY, (member) => this.#removeMember(member));
  }

  async #sendBeat(): Promise<void> {
    const { clock } = this.#context;
    const beat = { sentAt: clock.monotonic() };
    const heartbeat = { count: ++this.#beatsSent, leaseMs: this.#leaseMs };
    await this.#call("A heartbeat", () => this.#options.backend.beat(this.id, heartbeat));
    const remainingMs = beat.sentAt + this.#leaseMs - clock.monotonic();
    if (remainingMs <= 0) return this.#lapse();
    this.#beat = beat;
    this.#cancelLapse();
    if (!this.#left) this.#cancelLapse = clock.setTimer(() => this.#lapse(), remainingMs);
  }

  /** The others may have taken us for dead. They may have been cut off as well, so we judge them afresh. */
  #lapse(): void {
    this.#cancelLapse();
    this.#beat = undefined;
    this.#liveness.forget();
    this.owners.clear();
    if (this.#holdings.size > 0) {
      const resources = [...this.#holdings.keys()];
      this.#context.logger.warn({ resources }, "Leases were not renewed in time, and will be claimed again");
    }
    for (const { tenure } of this.#holdings.values()) tenure.lose();
  }

  #learnOwners(table: LeaseTable): void {
    for (const [resource, ownership] of table.owners) {
      // The read may be older than a swap of our own.
      if (ownership.epoch < (this.owners.get(resource)?.epoch ?? 0)) continue;
      this.owners.set(resource, ownership);
      const holding = this.#holdings.get(resource);
      if (!holding || ownership.epoch < holding.epoch) continue;
      if (ownership.epoch > holding.epoch || ownership.owner !== this.id) holding.tenure.lose();
    }
  }

  #rebalance(members: string[]): void {
    const { resources } = this.#options;
    const ownerOf = (resource: string) => this.owners.get(resource)?.owner;
    const share = new Set(balance(resources, members, ownerOf).get(this.id));
    for (const resource of resources) {
      const holding = this.#holdings.get(resource);
      const owner = ownerOf(resource);
      if (holding) {
        if (!share.has(resource)) holding.tenure.revoke();
      } else if (owner === this.id) {
        // Ours in name only: after a lapse, an eviction or a lost reply.
        this.#claim(resource, share.has(resource));
      } else if (share.has(resource)) {
        if (owner !== undefined && members.includes(owner)) this.#awaitingHandover = true;
        else this.#claim(resource, true);
      }
    }
  }

  #claim(resource: string, wanted: boolean): void {
    const tenure = new Tenure();
    if (!wanted) tenure.revoke();
    const epoch = (this.owners.get(resource)?.epoch ?? 0) + 1;
    const finished = this.#hold(resource, tenure, epoch)
      .catch(this.#options.onError)
      .finally(() => this.#holdings.delete(resource));
    this.#holdings.set(resource, { tenure, epoch, finished });
  }

  async #hold(resource: string, tenure: Tenure, epoch: number): Promise<void> {
    const { hold, data, onError, drainTimeoutMs = DEFAULT_DRAIN_TIMEOUT_MS } = this.#options;
    const claimed = { epoch, owner: this.id, data };
    if (!(await this.#swap(resource, this.owners.get(resource), claimed))) return;
    const lease = { resource, epoch, revoked: tenure.revoked, lost: tenure.lost };
    const limit = { clock: this.#context.clock, drainTimeoutMs, what: `lease ${resource}` };
    await tenure.run(limit, () => hold(lease)).catch(onError);
    const current = this.owners.get(resource) ?? claimed;
    if (current.owner !== this.id) return;
    const release = () => this.#swap(resource, current, { epoch: current.epoch + 1 });
    await (this.#stopping ? this.#sayGoodbye(release) : release());
  }

  async #swap(resource: string, previous: Ownership | undefined, next: Ownership): Promise<boolean> {
    const won = await this.#call("Changing a lease", () =>
      this.#options.backend.swap(resource, previous, next),
    );
    const known = this.owners.get(resource);
    if (won && (known?.epoch ?? 0) <= next.epoch) this.owners.set(resource, next);
    if (!won && known === previous) this.owners.delete(resource);
    return won;
  }

  #removeMember(member: string): Promise<void> {
    const { backend, onError } = this.#options;
    return this.#call("Removing a member", () => backend.removeMember(member)).catch(onError);
  }

  #call<T>(what: string, work: () => Promise<T>): Promise<T> {
    const timeoutMs = Math.max(this.#leaseMs / 2, MIN_CALL_TIMEOUT_MS);
    return withDeadline({ clock: this.#context.clock, timeoutMs, what }, work);
  }
}

/** Makes the holder, if there is one, stop and claim the resource anew. */
export async function evict(backend: LeaseOptions["backend"], resources: readonly string[]): Promise<void> {
  const { owners } = await backend.read();
  await mapConcurrently(resources, CHANGE_CONCURRENCY, async (resource) => {
    const current = owners.get(resource);
    // Losing this race is as good as winning it: the holder has changed.
    if (current?.owner) await backend.swap(resource, current, { ...current, epoch: current.epoch + 1 });
  });
}
