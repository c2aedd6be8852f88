import { KeyedQueue } from "../base/async.js";
import type { Context } from "../base/context.js";
import { hasCode, TierlineError } from "../base/errors.js";
import { checkName } from "../base/validate.js";
import { closedError } from "../metadata/paged-table.js";
import { positionRows, queueRows } from "../streams/keyspace.js";
import type { QueueCall, QueueCalls, QueueReply, QueueSummary } from "../streams/queue-calls.js";
import type { StreamAddress } from "../streams/system.js";
import { Census } from "./census.js";
import { checkQueueCall, notAQueue, queueNotFound } from "./checks.js";
import { Engine } from "./engine.js";
import { showCounts } from "./gauges.js";
import { Journal, NEW_QUEUE, type QueueSite } from "./journal.js";

/** An engine without workers leaves memory after one or two of these. */
const IDLE_MS = 30_000;
const MIN_LINEUP_BYTES = 256 * 1024;

/** The queues on the streams of one shard. It keeps at most one engine for each. */
export class ShardQueues {
  readonly #engines = new Map<string, Engine>();
  readonly #usedLately = new Set<string>();
  /** For starting and replacing engines. */
  readonly #turns = new KeyedQueue();
  readonly #census = new Census();
  /** They outlast the engines, since a queue without workers is the one to watch. */
  readonly #gauges = new Map<string, { site: QueueSite; remove: () => void }>();
  #cancelSweep: (() => void) | undefined;
  #isClosed = false;

  /** The engines share `memoryBytes` for the jobs that they read ahead. */
  constructor(
    private readonly system: QueueSite["system"],
    private readonly memoryBytes: number,
    private readonly context: Context,
  ) {}

  async call(address: StreamAddress, group: string, given: unknown): Promise<QueueReply<keyof QueueCalls>> {
    checkName(group, "group name");
    const call = checkQueueCall(given);
    const { name, id = (await this.system.describe(address)).id } = address;
    const site = { system: this.system, stream: { name, id }, group };
    const key = JSON.stringify([name, id, group]);
    const inTurn = (work: () => Promise<void>): Promise<null> =>
      this.#turns.run([key], work).then(() => null);
    switch (call.type) {
      case "count":
        return this.#count(site);
      case "workers":
        return this.#engines.get(key)?.workers ?? [];
      case "join":
        return inTurn(() => this.#join(key, site, call));
      case "reset":
        return inTurn(async () => (await this.#reopen(key, site)).clear(call.to));
      case "delete":
        return inTurn(() => this.#delete(key, site, call));
    }
    const engine = this.#usable(key) ?? (await this.#turns.run([key], () => this.#start(key, site)));
    try {
      if (call.type === "exchange") return await engine.exchange(call);
      if (call.type === "wait") return await engine.wait(call);
      if (call.type === "redrive") return await engine.redrive(call.offsets);
      await engine.amend(
        call.type === "pause"
          ? { paused: call.paused }
          : { passed: Math.max(call.barrier, engine.head.passed ?? 0) },
      );
      return null;
    } catch (error) {
      throw hasCode(error, "ROW_MISMATCH") ? restarted() : error;
    }
  }

  close(): void {
    this.#isClosed = true;
    this.#cancelSweep?.();
    for (const key of this.#engines.keys()) this.#stop(key, closedError());
    for (const key of this.#gauges.keys()) this.#hide(key);
  }

  #usable(key: string): Engine | undefined {
    const engine = this.#engines.get(key);
    if (!engine?.isUsable) return undefined;
    this.#usedLately.add(key);
    return engine;
  }

  async #start(key: string, site: QueueSite): Promise<Engine> {
    const running = this.#usable(key);
    if (running) return running;
    const limitBytes = (): number => Math.max(MIN_LINEUP_BYTES, this.memoryBytes / this.#engines.size);
    const engine = await Engine.start(site, await this.#reopen(key, site), limitBytes, this.context);
    this.#engines.set(key, engine);
    this.#usedLately.add(key);
    this.#show(key, site);
    if (this.#isClosed) this.close();
    else if (!this.#cancelSweep) this.#sweepLater();
    return engine;
  }

  async #reopen(key: string, site: QueueSite): Promise<Journal> {
    this.#stop(key, restarted());
    const journal = await Journal.open(site);
    if (journal) return journal;
    throw queueNotFound(site.group);
  }

  async #join(
    key: string,
    site: QueueSite,
    { ordering, startAt, paused = false }: QueueCall<"join">,
  ): Promise<void> {
    const { system, stream, group } = site;
    if (!this.#usable(key)) {
      const next = startAt ?? (await system.describe(stream)).firstSequenceNumber;
      const rows = [queueRows.change([group], { ...NEW_QUEUE, next, ordering: ordering ?? "none", paused })];
      const expectedRows = [queueRows.change([group], null), positionRows.change([group], null)];
      await system.write([{ stream, rows, expectedRows }]).catch((error: unknown) => {
        if (!hasCode(error, "ROW_MISMATCH")) throw error;
        if (error.details.key !== queueRows.key(group)) throw notAQueue(group);
      });
    }
    const engine = await this.#start(key, site);
    if (ordering === undefined || ordering === engine.head.ordering) return;
    if (engine.hasWorkers) {
      const message = `The queue "${group}" has workers with the ordering "${engine.head.ordering}". Use the same, or stop them first.`;
      throw new TierlineError("GROUP_MISMATCH", message);
    }
    const journal = await this.#reopen(key, site);
    await journal.reorder(ordering);
  }

  async #delete(key: string, site: QueueSite, { onlyCheck }: QueueCall<"delete">): Promise<void> {
    if (this.#usable(key)?.hasWorkers)
      throw new TierlineError("GROUP_ACTIVE", `The queue "${site.group}" has workers. Stop them first.`);
    if (onlyCheck) return;
    this.#stop(key, restarted());
    await (await Journal.open(site))?.delete();
    this.#hide(key);
  }

  #count(site: QueueSite): Promise<QueueSummary> {
    return this.#census.count(site, Math.floor(this.context.clock.now()));
  }

  #show(key: string, site: QueueSite): void {
    if (this.#gauges.has(key)) return;
    // A topic that was made again has the same labels.
    for (const [other, { site: shown }] of this.#gauges)
      if (shown.stream.name === site.stream.name && shown.stream.id !== site.stream.id) this.#hide(other);
    this.#gauges.set(key, {
      site,
      remove: showCounts(
        site,
        () => this.#count(site),
        this.context,
        () => this.#hide(key),
      ),
    });
  }

  #hide(key: string): void {
    this.#gauges.get(key)?.remove();
    this.#gauges.delete(key);
  }

  #stop(key: string, reason: unknown): void {
    this.#engines.get(key)?.stop(reason);
    this.#engines.delete(key);
  }

  #sweepLater(): void {
    const sweep = (): void => {
      for (const [key, engine] of this.#engines)
        if (!engine.isUsable || !(engine.hasWorkers || this.#usedLately.has(key)))
          this.#stop(key, restarted());
      this.#usedLately.clear();
      this.#cancelSweep = undefined;
      if (this.#engines.size > 0) this.#sweepLater();
    };
    this.#cancelSweep = this.context.clock.setTimer(sweep, IDLE_MS, { background: true });
  }
}

function restarted(): TierlineError {
  const message = "The queue is starting again from what is stored. Try again.";
  return new TierlineError("STREAM_BUSY", message, { retryable: true });
}
