import { SerialQueue } from "../base/async.js";
import type { Context } from "../base/context.js";
import { runPeriodically } from "../base/periodic.js";
import type { StoreSettings } from "../config/settings.js";
import { REMOTE_LOG_WINDOW, type RemoteGroup, remoteLogMachine } from "../log/remote-log.js";
import { LogReader } from "../metadata/log-reader.js";
import { closedError, readOnlyError } from "../metadata/metadata-table.js";
import type { SyncStorage } from "../segments/contract.js";
import { Batch } from "./batch.js";
import type { Budget } from "./budget.js";
import { NEW_SHARD, readShardRecord, type ShardRecord } from "./segment-format.js";
import { describeProblem, type Shard, type ShardStatus } from "./shard.js";
import { remoteLogFiles, type ShardSite, viewSegments } from "./shard-site.js";
import { ShardState } from "./shard-state.js";
import { TailCache } from "./tail-cache.js";

/** A shard as the binding shows it: tier 2, and the remote log if its owner keeps one. It writes nothing. */
export class FollowedShard implements Shard {
  state = new ShardState();
  cache = new TailCache();
  readonly budget: Budget;
  readonly settings: StoreSettings;
  readonly context: Context;
  isClosed = false;

  readonly #logReader: LogReader;
  readonly #refreshes = new SerialQueue();
  /** Read from the remote log, and not known to be tiered. */
  #groups: RemoteGroup[] = [];
  #loaded: ShardRecord = NEW_SHARD;
  #problem: unknown;
  #stopPolling = async (): Promise<void> => {};

  private constructor(
    site: ShardSite,
    readonly segments: SyncStorage,
  ) {
    ({ settings: this.settings, context: this.context } = site.storage);
    this.budget = site.budget;
    this.#logReader = new LogReader(
      remoteLogFiles(site),
      remoteLogMachine((group) => void this.#groups.push(group)),
    );
  }

  static async open(site: ShardSite): Promise<FollowedShard> {
    const shard = new FollowedShard(site, (await viewSegments(site)).segments);
    await shard.catchUp();
    const schedule = { intervalMs: shard.settings.pollIntervalMs, what: "Following the store" };
    shard.#stopPolling = runPeriodically(shard.context, schedule, () => shard.catchUp());
    return shard;
  }

  catchUp(): Promise<void> {
    return this.#refreshes.run(async () => {
      try {
        await this.#refresh();
        this.#problem = undefined;
      } catch (error) {
        this.#problem = error;
        throw error;
      }
    });
  }

  checkReadable(): void {
    if (this.isClosed) throw closedError();
  }

  status(): ShardStatus {
    return {
      appendedBytes: 0,
      untieredBytes: 0,
      untieredAgeMs: 0,
      writable: false,
      ownerClosed: this.#loaded.session?.closed !== false || this.#loaded.session.durability === "remote",
      ...describeProblem(this.#problem),
    };
  }

  submit(): Promise<never> {
    return Promise.reject(readOnlyError());
  }

  append(): Promise<never> {
    return this.submit();
  }

  collectGarbage(): Promise<never> {
    return this.submit();
  }

  checkPrimary(): Promise<never> {
    return this.submit();
  }

  /** It has made no change, so it only catches up. */
  async flush(): Promise<void> {
    this.checkReadable();
    await this.catchUp();
  }

  async close(): Promise<void> {
    this.isClosed = true;
    this.state.wakeReaders();
    await this.#stopPolling();
    await this.#refreshes.run(() => this.segments.close());
  }

  async #refresh(): Promise<void> {
    await this.segments.refresh?.();
    let record = await readShardRecord(this.segments);
    if (record.session?.durability === "remote" && !record.session.closed) {
      const reader = this.#logReader;
      await (reader.serial === 0 ? reader.readToEnd(REMOTE_LOG_WINDOW) : reader.catchUp());
      // Again, since groups that the log has dropped meanwhile are in tier 2.
      await this.segments.refresh?.();
      record = await readShardRecord(this.segments);
    }
    let { state, cache } = this;
    if (record.position !== this.#loaded.position) {
      ({ state, record } = await ShardState.load(this.segments));
      cache = new TailCache();
    }
    this.#loaded = record;
    this.#groups = this.#groups.filter(({ position }) => position >= record.position);
    for (const { session, position, group } of this.#groups) {
      if (session !== record.session?.id || position !== state.position) continue;
      cache.add(position, { parts: [group], loans: [] });
      state.apply([group], new Batch(position, 0));
    }
    if (state === this.state) return;
    this.state.wakeReaders();
    Object.assign(this, { state, cache });
  }
}
