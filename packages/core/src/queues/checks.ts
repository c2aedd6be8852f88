import { z } from "zod";
import { invalidArgument, TierlineError } from "../base/errors.js";
import type { AnyQueueCall } from "../streams/queue-calls.js";

/** In one partition, for one group. */
export const MAX_RUNNING_JOBS = 10_000;
export const MAX_WAIT_MS = 30_000;
export const MAX_LEASE_MS = 12 * 60 * 60 * 1000;

const whole = z.int().nonnegative();
const id = z.string().min(1).max(64);
const leaseMs = whole.min(1).max(MAX_LEASE_MS);
const job = z.object({ offset: whole, lease: id });
const outcome = z.discriminatedUnion("as", [
  job.extend({ as: z.enum(["finished", "committed", "unstarted", "dropped"]) }),
  job.extend({ as: z.literal("failed"), retryAt: whole }),
  job.extend({ as: z.literal("dead"), letter: z.tuple([whole, whole]) }),
]);
const take = z.object({
  lease: id,
  leaseMs,
  count: whole,
  ahead: whole.optional(),
  attempts: whole.min(1),
  allowsSuspect: z.boolean(),
  inTransaction: z.boolean().optional(),
});

const schema: z.ZodType<AnyQueueCall> = z.discriminatedUnion("type", [
  z.object({
    type: z.literal("join"),
    ordering: z.enum(["none", "key", "partition"]).optional(),
    startAt: whole.optional(),
    paused: z.boolean().optional(),
  }),
  z.object({
    type: z.literal("exchange"),
    outcomes: z.array(outcome).max(MAX_RUNNING_JOBS).optional(),
    renew: z.object({ jobs: z.array(job).max(MAX_RUNNING_JOBS), leaseMs: leaseMs.optional() }).optional(),
    take: take.optional(),
  }),
  z.object({
    type: z.literal("wait"),
    waiter: id,
    waitMs: whole.max(MAX_WAIT_MS),
    allowsSuspect: z.boolean(),
    barrier: whole.optional(),
  }),
  z.object({ type: z.literal("pass"), barrier: whole }),
  z.object({ type: z.literal("pause"), paused: z.boolean() }),
  z.object({ type: z.literal("redrive"), offsets: z.array(whole).optional() }),
  z.object({ type: z.literal("reset"), to: whole }),
  z.object({ type: z.literal("count") }),
  z.object({ type: z.literal("workers") }),
  z.object({ type: z.literal("delete"), onlyCheck: z.boolean().optional() }),
]);

export function checkQueueCall(call: unknown): AnyQueueCall {
  const { data, error } = schema.safeParse(call);
  if (data) return data;
  throw invalidArgument(`That is no call to a queue: ${z.prettifyError(error)}`);
}

export function queueNotFound(group: string): TierlineError {
  const message = `There is no queue named "${group}" on this topic. Check the name, or start a worker with queue: true.`;
  return new TierlineError("GROUP_NOT_FOUND", message);
}

export function notAQueue(group: string): TierlineError {
  const message = `The group "${group}" is an ordinary group, and cannot also be a queue. Use another name, or delete the group first.`;
  return new TierlineError("GROUP_MISMATCH", message);
}

export function isAQueue(group: string): TierlineError {
  const message = `The group "${group}" is a queue. Consume it with queue: true, or use another name.`;
  return new TierlineError("GROUP_MISMATCH", message);
}

export function leaseLost(): TierlineError {
  const message =
    "The lease on this job has ended, so another worker may have it. Stop working on it, and raise leaseMs if this is common.";
  return new TierlineError("LEASE_LOST", message);
}
