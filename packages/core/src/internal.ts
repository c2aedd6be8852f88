// For our own packages, which are released together. Anything here may change or go in any release.

export {
  collect,
  type Deferred,
  deferred,
  ignore,
  KeyedQueue,
  Limiter,
  mapConcurrently,
  Notifier,
  nextTurn,
  SerialQueue,
  sleep,
  withDeadline,
} from "./base/async.js";
export { BufferLoan } from "./base/buffer-loan.js";
export { asBuffer } from "./base/bytes.js";
export { type Clock, randomId, systemClock, systemRandom } from "./base/clock.js";
export { type Context, createContext } from "./base/context.js";
export {
  codeOf,
  hasCode,
  invalidArgument,
  invariant,
  isRetryable,
  messageOf,
  stackOf,
  TierlineError,
} from "./base/errors.js";
export { membersOfJson, partsOfJson } from "./base/json-text.js";
export { MAX_RECORD_BYTES } from "./base/limits.js";
export { createLogger, silentLogger } from "./base/logger.js";
export { type Counter, noMetrics } from "./base/metrics.js";
export { runPeriodically } from "./base/periodic.js";
export { retry } from "./base/retry.js";
export { countWhile } from "./base/search.js";
export { shareRuns } from "./base/share-runs.js";
export { checkName } from "./base/validate.js";

export {
  checkChunkName,
  hasCapability,
  RESERVED_PREFIXES,
  requireCapability,
} from "./chunks/checks.js";
export { chunkExists, versionMismatch } from "./chunks/errors.js";
export { fileError } from "./chunks/file-operations.js";
export { guardChunkStorage } from "./chunks/guard.js";
export { redact } from "./chunks/redact.js";

export { describeOptions, type OptionInfo } from "./loader/binding-options.js";
export { nearestName, sameName } from "./loader/names.js";
export { choice, duration, flag, integer, list, parseOptions, size } from "./loader/schema.js";
export { decodeText } from "./config/file.js";
export { loadBindingPaths, loadSection } from "./config/load.js";
export { connectStorage, resolveSettings } from "./config/open-storage.js";
export { describeStoreOptions } from "./config/options.js";

export { FLAG_TIMELESS, FLAG_TOMBSTONE } from "./streams/record-format.js";
export { checkBatch } from "./streams/record-encoder.js";
export { removeStaging } from "./store/routing/copy-fork.js";
export { openShardHost, type ShardHost } from "./store/open/shard-host.js";
export type { ShardStore } from "./store/shard-store.js";
export { ShardedStore } from "./store/routing/sharded-store.js";
export { shardOf } from "./streams/shard-of.js";
export { readRoot } from "./store/open/store-root.js";

export * from "./leases/index.js";
export { StoredFormat } from "./leases/stored.js";
export { findCheckpoints, resolveStrategy } from "./checkpoints/layouts.js";
export { nativeGroups } from "./checkpoints/native-groups.js";
export * from "./topics/toolkit.js";
export { Committer } from "./groups/committer.js";
export type { Hold } from "./groups/offset-tracker.js";
export { Pacer } from "./groups/pacer.js";
export { Workers } from "./groups/workers.js";
export { withFailure } from "./topics/dead-letter.js";
export { openStoreAs } from "./open-store.js";
export { claimStore } from "./ownership/claim.js";
export { markOpening } from "./ownership/openings.js";
export { CLUSTER_LEASES } from "./ownership/rivals.js";
export * from "./streams/legacy-topics.js";
export { Coordinator } from "./transactions/coordinator.js";
export type { Recovery } from "./transactions/recovery.js";
export * from "./access/index.js";
export { MAX_LEASE_MS } from "./queues/checks.js";
export {
  MAX_TRANSACTION_BYTES,
  MAX_TRANSACTION_RECORDS,
  MAX_TRANSACTION_STREAMS,
  MAX_TRANSACTION_TIMEOUT_MS,
} from "./transactions/limits.js";
export { systemName } from "./streams/names.js";
