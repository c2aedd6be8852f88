// The part of core that a client needs: nothing here loads the engine, a binding or a native addon.
// Like `internal`, it is for our own packages, and anything here may change or go in any release.

export { ignore, KeyedQueue, Limiter, untilAborted } from "./base/async.js";
export { randomId } from "./base/clock.js";
export { type Context, createContext } from "./base/context.js";
export { codeOf, hasCode, invalidArgument, isRetryable, messageOf, TierlineError } from "./base/errors.js";
export { retry } from "./base/retry.js";
export { checkAttributes, checkName } from "./base/validate.js";
export { consume } from "./groups/consume.js";
export { duration, parseOptions } from "./loader/schema.js";
export {
  checkAppendOptions,
  checkCondition,
  checkCreateOptions,
  checkForkOptions,
  checkKey,
  checkListOptions,
  checkReadOptions,
  checkRetention,
} from "./streams/arguments.js";
export { rowMismatch } from "./streams/errors.js";
export { flatten } from "./streams/flatten.js";
export * from "./streams/keyspace.js";
export { checkUserName } from "./streams/names.js";
export { batchesOf } from "./streams/pages.js";
export * from "./streams/system.js";
export * from "./streams/system-arguments.js";
export { withTopics } from "./topics/with-topics.js";
export * from "./wire/calls.js";
export { findSystem } from "./wire/find-system.js";
export * from "./wire/frames.js";
export * from "./wire/messages.js";
export * from "./wire/records.js";
export * from "./wire/values.js";
