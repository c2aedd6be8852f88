import type { Context } from "../base/context.js";
import { codeOf, messageOf } from "../base/errors.js";
import type { StoreSettings } from "../config/settings.js";
import type { GarbageOptions, GarbageReport, SyncStorage } from "../segments/contract.js";
import type { AppendOptions, AppendResult, RecordInput, StoreStatus } from "../streams/contract.js";
import { streamNotFound } from "../streams/errors.js";
import type { Budget } from "./budget.js";
import type { Sequencer, StreamRef } from "./sequencer.js";
import type { ShardState } from "./shard-state.js";
import type { StreamState } from "./stream-state.js";
import type { TailCache } from "./tail-cache.js";

export type ShardStatus = Pick<
  StoreStatus,
  "appendedBytes" | "untieredBytes" | "untieredAgeMs" | "writable" | "ownerClosed" | "problem"
>;

/** What streams need of their shard, whether this process owns it or only follows it. */
export interface Shard {
  /** A follower replaces these as it catches up, so read them again after each await. */
  readonly state: ShardState;
  readonly cache: TailCache;
  readonly segments: SyncStorage;
  readonly budget: Budget;
  readonly settings: StoreSettings;
  readonly context: Context;
  readonly isClosed: boolean;

  /** Throws if it is closed, or knows that it has a new owner. */
  checkReadable(): void;
  /** Decides a call in its turn. Success and refusal alike are reported once what they rest on is durable. */
  submit<T>(hasRecords: boolean, decide: (sequencer: Sequencer) => T): Promise<T>;
  /** `submit` for an append, without the closures that would be a tenth of its cost. */
  append(stream: StreamRef, records: readonly RecordInput[], options?: AppendOptions): Promise<AppendResult>;
  /** Brings `state` level with tier 2, after a read has found that tier 2 moved on. */
  catchUp(): Promise<void>;
  checkPrimary(): Promise<void>;
  status(): ShardStatus;
  flush(): Promise<void>;
  collectGarbage(options?: GarbageOptions): Promise<GarbageReport>;
  close(): Promise<void>;
}

export function describeProblem(problem: unknown): Pick<StoreStatus, "problem"> {
  if (problem === undefined) return {};
  return { problem: { code: codeOf(problem) ?? "STORAGE_ERROR", message: messageOf(problem) } };
}

export function resolveStream(shard: Shard, { slot, identity }: StreamRef): StreamState {
  shard.checkReadable();
  const stream = shard.state.bySlot[slot];
  if (!stream) throw streamNotFound(identity.name);
  return stream;
}
