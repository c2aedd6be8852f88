import { ignore, SerialQueue } from "../base/async.js";
import type { Context } from "../base/context.js";
import { hasCode, messageOf, TierlineError } from "../base/errors.js";
import { runPeriodically } from "../base/periodic.js";
import type { StoreSettings } from "../config/settings.js";
import type { GroupLog } from "../log/contract.js";
import { notPrimary } from "../metadata/log-files.js";
import { closedError } from "../metadata/metadata-table.js";
import type { GarbageOptions, GarbageReport, SyncStorage } from "../segments/contract.js";
import type { AppendOptions, AppendResult, RecordInput } from "../streams/contract.js";
import { checkBatch } from "../streams/record-encoder.js";
import type { Budget } from "./budget.js";
import { Gate } from "./gate.js";
import { GroupCommit } from "./group-commit.js";
import { applyRetention } from "./retention.js";
import { type LogSession, recordSession } from "./segment-format.js";
import { Sequencer, type StreamRef } from "./sequencer.js";
import { describeProblem, type Shard, type ShardStatus } from "./shard.js";
import type { ShardState } from "./shard-state.js";
import type { TailCache } from "./tail-cache.js";
import type { TierWriter, TierWriterOptions } from "./tier-writer.js";

/** How far past a budget calls without records may go. */
const CONTROL_MARGIN = 1.25;

/** The write path of a shard that this process owns: gate, sequencer, group commit, tier writer. */
export class OwnedShard implements Shard {
  readonly state: ShardState;
  readonly cache: TailCache;
  readonly segments: SyncStorage;
  readonly budget: Budget;
  readonly settings: StoreSettings;
  readonly context: Context;
  isClosed = false;

  readonly #log: GroupLog;
  readonly #session: LogSession;
  readonly #tierWriter: TierWriter;
  readonly #commits: GroupCommit;
  readonly #sequencer: Sequencer;
  readonly #gate: Gate;
  readonly #releases = new SerialQueue();
  readonly #stopRetention: () => Promise<void>;
  readonly #recoveredBytes: number;
  #closing: Promise<void> | undefined;
  #isAccepting = true;

  constructor(parts: TierWriterOptions, tierWriter: TierWriter, log: GroupLog, session: LogSession) {
    ({ state: this.state, cache: this.cache, segments: this.segments } = parts);
    ({ budget: this.budget, settings: this.settings, context: this.context } = parts);
    const { budget, settings, context } = parts;
    this.#log = log;
    this.#session = session;
    this.#tierWriter = tierWriter;
    this.#recoveredBytes = this.state.appendedBytes;
    this.cache.log = log;
    this.#commits = new GroupCommit({
      log,
      firstPosition: this.state.position,
      budget,
      timeoutMs: settings.appendTimeoutMs,
      context,
      onDurable: (group) => {
        tierWriter.add(group);
        if (!this.#hasBacklogRoom(1)) tierWriter.hurry();
        this.#gate.admitWaiting();
      },
      onRefusal: () => {
        this.#gate.rejectWaiting(this.#commits.refusal);
        this.state.wakeReaders();
      },
    });
    this.#sequencer = new Sequencer(this.state, this.#commits.builder, context);
    this.#gate = new Gate({
      clock: context.clock,
      timeoutMs: settings.appendTimeoutMs,
      hasRoom: (hasRecords) =>
        this.#commits.unsyncedBytes < budget.unsyncedBytes &&
        this.#hasBacklogRoom(hasRecords ? 1 : CONTROL_MARGIN),
      fullError: () => backlogFull(tierWriter.problem),
    });
    tierWriter.onProgress = (position) => {
      this.#releaseLog(position);
      this.#gate.admitWaiting();
    };
    tierWriter.onFailure = (error) => {
      if (hasCode(error, "NOT_PRIMARY")) this.#fence();
      // By default the binding and the log share a disk.
      if (hasCode(error, "STORAGE_FULL")) this.#releases.run(() => log.freeSpace?.()).catch(ignore);
    };
    this.#releaseLog(this.state.position);
    const schedule = { intervalMs: settings.maintenanceIntervalMs, what: "Maintenance" };
    this.#stopRetention = runPeriodically(context, schedule, async () => {
      // An idle owner writes nothing, so nothing else would tell it that it has been replaced.
      if (log.checkPrimary) await this.checkPrimary();
      await applyRetention(this);
    });
  }

  checkReadable(): void {
    if (this.isClosed) throw closedError();
    if (this.#commits.refusal?.code === "NOT_PRIMARY") throw this.#commits.refusal;
  }

  submit<T>(hasRecords: boolean, decide: (sequencer: Sequencer) => T): Promise<T> {
    if (!this.#isAccepting) return Promise.reject(closedError());
    if (this.#commits.refusal) return Promise.reject(this.#commits.refusal);
    if (this.#gate.isOpen(hasRecords)) return this.#decide(decide);
    return this.#gate.wait(hasRecords, () => this.#decide(decide));
  }

  append(stream: StreamRef, records: readonly RecordInput[], options?: AppendOptions): Promise<AppendResult> {
    if (!this.#isAccepting || this.#commits.refusal || !this.#gate.isOpen(true)) {
      return this.#submitAppend(stream, Array.isArray(records) ? records.slice() : records, options);
    }
    try {
      return this.#commits.commit(this.#sequencer.append(stream, checkBatch(records), options));
    } catch (error) {
      return this.#refuse(error);
    }
  }

  catchUp(): Promise<void> {
    return this.#tierWriter.catchUp();
  }

  async checkPrimary(): Promise<void> {
    this.checkReadable();
    await this.#log.checkPrimary?.().catch((error: unknown) => {
      if (hasCode(error, "NOT_PRIMARY")) this.#fence();
      throw error;
    });
  }

  status(): ShardStatus {
    return {
      appendedBytes: this.state.appendedBytes - this.#recoveredBytes,
      untieredBytes: this.#tierWriter.logBytes,
      untieredAgeMs: this.#tierWriter.ageMs,
      writable: this.#isAccepting && !this.#commits.refusal && !this.#gate.isRefusing,
      ...describeProblem(this.#commits.refusal ?? this.#tierWriter.problem),
    };
  }

  async flush(): Promise<void> {
    this.checkReadable();
    await this.#earlierCalls();
    await this.#tierWriter.flush();
  }

  async collectGarbage(options?: GarbageOptions): Promise<GarbageReport> {
    await applyRetention(this);
    await this.flush();
    return (
      (await this.segments.collectGarbage?.(options)) ?? {
        deletedChunks: 0,
        deletedBytes: 0,
        waitingChunks: 0,
      }
    );
  }

  close(): Promise<void> {
    this.#closing ??= this.#close();
    return this.#closing;
  }

  #submitAppend(
    stream: StreamRef,
    records: readonly RecordInput[],
    options?: AppendOptions,
  ): Promise<AppendResult> {
    return this.submit(records?.length > 0, (sequencer) =>
      sequencer.append(stream, checkBatch(records), options),
    );
  }

  #decide<T>(decide: (sequencer: Sequencer) => T): Promise<T> {
    try {
      return this.#commits.commit(decide(this.#sequencer));
    } catch (error) {
      return this.#refuse(error);
    }
  }

  /** "That is stored already" must not be said of something that a crash could still undo. */
  #refuse(error: unknown): Promise<never> {
    return this.#commits.settled(undefined).then(() => Promise.reject(error));
  }

  /** Those that fail were not acknowledged, and their callers have been told. */
  async #earlierCalls(): Promise<void> {
    const commits = this.#commits;
    await (this.#gate.isEmpty
      ? commits.settled(undefined)
      : this.#gate.wait(false, () => commits.settled(undefined))
    ).catch(ignore);
  }

  #hasBacklogRoom(margin: number): boolean {
    const { logBytes, cacheBytes, overheadBytes } = this.budget;
    const limit = this.#log.read ? logBytes : Math.min(logBytes, cacheBytes);
    return (
      this.#tierWriter.logBytes + this.#commits.unsyncedBytes < limit * margin &&
      this.#tierWriter.overheadBytes < overheadBytes * margin
    );
  }

  #releaseLog(position: number): void {
    this.#releases
      .run(() => this.#log.release(position))
      .catch((error: unknown) => {
        if (hasCode(error, "NOT_PRIMARY")) return this.#fence();
        this.context.logger.warn(
          { reason: messageOf(error) },
          "Trimming the log failed, and will be tried again",
        );
      });
  }

  #fence(): void {
    void this.#commits.stop(notPrimary());
  }

  async #close(): Promise<void> {
    await this.#stopRetention();
    // A store that is only ever open for a moment must keep to its retention too. The next owner tries again.
    await applyRetention(this).catch(ignore);
    this.#isAccepting = false;
    await this.#earlierCalls();
    const fenced = hasCode(this.#commits.refusal, "NOT_PRIMARY") ? this.#commits.refusal : undefined;
    await this.#commits.stop(closedError());
    this.isClosed = true;
    this.state.wakeReaders();

    let isClean = false;
    try {
      await this.#tierWriter.flush();
      if (fenced) throw fenced;
      // A group whose outcome is unknown may have been seen by a follower, so the next owner must look for it.
      if (this.#commits.unsyncedBytes > 0) return;
      await this.segments.apply(recordSession({ ...this.#session, closed: true }));
      isClean = true;
    } finally {
      await this.#tierWriter.stop(closedError());
      await this.#releases.run(ignore);
      // Nothing acknowledged depends on these two: the next owner makes up for either.
      const report = (error: unknown): void =>
        this.context.logger.debug({ reason: messageOf(error) }, "A last step of closing failed");
      await this.#log.close({ discard: isClean }).catch(report);
      await this.segments.close().catch(report);
    }
  }
}

function backlogFull(cause: unknown): TierlineError {
  const why = cause === undefined ? "is not keeping up" : `cannot be written (${messageOf(cause)})`;
  const message = `The log's budget is spent, because the binding ${why}. Nothing was stored; try again later, or raise logBudgetBytes.`;
  if (hasCode(cause, "STORAGE_FULL"))
    return new TierlineError("STORAGE_FULL", message, { cause, retryable: true });
  return new TierlineError("BACKLOG_FULL", message, { cause, retryable: true });
}
