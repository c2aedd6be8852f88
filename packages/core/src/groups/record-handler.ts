import type { Context } from "../base/context.js";
import { messageOf } from "../base/errors.js";
import type { Counter } from "../base/metrics.js";
import { retry } from "../base/retry.js";
import type { Assignment, TopicRecord } from "../topics/contract.js";
import type { Pacer } from "./pacer.js";
import type { Slots } from "./slots.js";

const MAX_RETRY_DELAY_MS = 30_000;

export interface Delivery {
  /** From 1. A record that another consumer takes over starts at 1 again. */
  attempt: number;
  /** Aborts when another consumer may already have the record. */
  signal: AbortSignal;
}

/** The record is done when it returns, or when its promise resolves. */
export type Handler = (record: TopicRecord, delivery: Delivery) => unknown;

export interface HandlingOptions {
  handler: Handler;
  attempts: number;
  retryDelayMs: number;
  drainTimeoutMs: number;
  slots: Slots | undefined;
  pacer: Pacer;
  context: Context;
  counters: { records: Counter; failures: Counter; deadLetters: Counter };
  onError?: (error: unknown) => void;
}

/** In two parts, so that a record that succeeds costs no promise beyond the handler's own. */
export interface RecordHandler {
  /** The first attempt. Gives what the handler gives. */
  begin(record: TopicRecord): unknown;
  /** The first attempt, for a caller that has a slot. */
  beginInSlot(record: TopicRecord): unknown;
  /** The other attempts, then the dead letter. Rejects, with the record unfinished, once it is stopped. */
  recover(record: TopicRecord, error: unknown): Promise<void>;
}

/** `stopped` ends the retries. `admit` runs once a record has a slot, and throws that signal's reason to refuse it. */
export function recordHandler(
  assignment: Assignment,
  stopped: AbortSignal,
  { handler, attempts, retryDelayMs, slots, context, counters, onError }: HandlingOptions,
  admit: (record: TopicRecord) => void = () => stopped.throwIfAborted(),
): RecordHandler {
  const { clock, random, logger } = context;
  const first: Delivery = Object.freeze({ attempt: 1, signal: assignment.lost });
  const pauses = { initialDelayMs: retryDelayMs, maxDelayMs: Math.max(retryDelayMs, MAX_RETRY_DELAY_MS) };

  function callInSlot(record: TopicRecord, delivery: Delivery): unknown {
    admit(record);
    return handler(record, delivery);
  }

  function call(record: TopicRecord, delivery: Delivery): unknown {
    return slots ? slots.run(() => callInSlot(record, delivery)) : handler(record, delivery);
  }

  async function recover(record: TopicRecord, firstError: unknown): Promise<void> {
    const where = { group: assignment.group, partition: record.partition, offset: String(record.offset) };
    let failures = 0;
    try {
      const options = { ...pauses, attempts, shouldRetry: () => true, signal: stopped, clock, random };
      await retry(options, async (attempt) => {
        try {
          if (attempt === 1) throw firstError;
          await call(record, { attempt, signal: assignment.lost });
        } catch (error) {
          // A handler that was told to stop has not failed.
          if (assignment.lost.aborted || (stopped.aborted && error === stopped.reason)) throw error;
          failures++;
          counters.failures.add(1);
          logger.warn({ ...where, attempt, error: messageOf(error) }, "A handler failed");
          onError?.(error);
          throw error;
        }
      });
    } catch (error) {
      if (failures < attempts) throw stopped.reason;
      await assignment.deadLetter(record, messageOf(error));
      counters.deadLetters.add(1);
      logger.error({ ...where, error: messageOf(error) }, "A record went to the dead-letter topic");
    }
  }

  return {
    begin: (record) => call(record, first),
    beginInSlot: (record) => callInSlot(record, first),
    recover,
  };
}
