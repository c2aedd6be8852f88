import { isReservedName } from "../streams/names.js";
import { EXPIRY_ALARM } from "../streams/keyspace.js";
import type { AnyQueueCall } from "../streams/queue-calls.js";
import type { StreamAddress, System, SystemState, Write } from "../streams/system.js";
import { checkWrites } from "../streams/system-arguments.js";
import { deadLetterTopicOf } from "../topics/dead-letter.js";
import type { SystemMethod } from "../wire/calls.js";
import { subjectOf } from "./grants.js";
import { type Deed, type Permit, quote } from "./permit.js";
import { checkRowRead, checkRowScan, checkRowWrites, demandGroup } from "./row-rules.js";

/** What is left to do for a call that its rule lets pass. */
export interface Verdict {
  /** Any feed's partition among them needs rights on its prefix, which only the store knows. */
  streams: readonly StreamAddress[];
  deeds?: readonly Deed[];
}

type Rule<Method extends SystemMethod> = (permit: Permit, ...args: Parameters<System[Method]>) => Verdict;

const needs =
  (right: "see" | "read") =>
  (permit: Permit, stream: StreamAddress): Verdict => {
    permit.demand(right, stream.name);
    return { streams: [stream] };
  };

/** A method without a rule is refused. So is `dueStreams`, which names streams of any prefix. */
export const CALL_RULES: { [Method in SystemMethod]?: Rule<Method> } = {
  open(permit, name) {
    permit.demand("see", name);
    return { streams: [] };
  },

  create(permit, name, options = {}) {
    permit.demand("write", name);
    if (options.feed) permit.demandPrefix(options.feed.prefix);
    else demandOrdinary(permit, name);
    // Caches and checkpoints tell streams apart by their ids.
    if (options.restore?.id !== undefined) permit.demandAll("admin", "choose a stream's id");
    return { streams: [], deeds: checkState(permit, name, options) };
  },

  fork(permit, source, name, options = {}) {
    checkFork(permit, source.name, name);
    return { streams: [], deeds: checkState(permit, name, options) };
  },

  write: judgeWrites,
  commit: judgeWrites,

  getRows(permit, stream, keys) {
    for (const key of keys) checkRowRead(permit, key);
    return needs("see")(permit, stream);
  },

  scanRows(permit, stream, { prefix }) {
    checkRowScan(permit, prefix);
    return needs("see")(permit, stream);
  },

  describe: needs("see"),
  findTime: needs("read"),
  latest: needs("read"),
  queue: (permit, stream, group, call) => judgeQueue(permit, stream, group, call as AnyQueueCall),
  askQueue: (permit, stream, group, call) => judgeQueue(permit, stream, group, call as AnyQueueCall),

  flush(permit) {
    checkFlush(permit);
    return { streams: [] };
  },
};

export function checkFork(permit: Permit, source: string, name: string): void {
  permit.demand("read", source);
  permit.demand("write", name);
  demandOrdinary(permit, source);
  demandOrdinary(permit, name);
}

/** It is how a caller makes its own changes last, and it tells nothing of anyone else's. */
export function checkFlush(permit: Permit): void {
  if (permit.changesNothing) permit.refuse("flush the store");
}

export function demandOrdinary(permit: Permit, name: string): void {
  if (isReservedName(name)) permit.refuse(`do that to ${quote(name)}, which is the store's own`);
}

function checkState(permit: Permit, name: string, state: SystemState, write?: Write): Deed[] {
  for (const alarm of Object.keys(state.alarms ?? {})) {
    if (alarm !== EXPIRY_ALARM) permit.refuse(`set the alarm ${quote(alarm)}, which is the store's own`);
    permit.demand("write", name);
  }
  return state.rows ? checkRowWrites(permit, name, state.rows, write?.expectedRows) : [];
}

/** The least right that each field needs. Rows and alarms are then judged one by one. */
const WRITE_FIELDS: Record<keyof Write, "see" | "write" | "never"> = {
  stream: "see",
  expectedSequenceNumber: "see",
  expectedAttributes: "see",
  expectedRows: "see",
  rows: "see",
  volatileRows: "see",
  alarms: "see",
  records: "write",
  attributes: "write",
  positionAttribute: "write",
  seal: "write",
  delete: "write",
  producer: "write",
  transaction: "never",
  decide: "never",
};

function judgeWrites(permit: Permit, given: readonly Write[]): Verdict {
  if (permit.changesNothing) permit.refuse("change anything");
  const streams: StreamAddress[] = [];
  const deeds: Deed[] = [];
  for (const write of checkWrites(given)) {
    const { stream, rows, volatileRows, expectedRows, records, producer } = write;
    const { name } = stream;
    // `connect` sends a member's rows as a producer's call, so that it can repeat them.
    const isMembers = producer?.kind === "client" && Boolean(rows?.length);
    for (const field of Object.keys(write) as (keyof Write)[]) {
      if (write[field] === undefined || write[field] === false) continue;
      if ((field === "records" && records?.length === 0) || (field === "producer" && isMembers)) continue;
      const right = WRITE_FIELDS[field] ?? "never";
      if (right === "never")
        permit.refuse(`give a write the field ${quote(field)}, which is the store's own`);
      else permit.demand(right, name);
    }
    for (const [key] of expectedRows ?? []) checkRowRead(permit, key);
    deeds.push(...checkState(permit, name, write, write));
    if (volatileRows) deeds.push(...checkRowWrites(permit, name, volatileRows));
    if (write.delete) deeds.push({ action: "delete", stream: name });
    else streams.push(stream);
  }
  return { streams, deeds };
}

function judgeQueue(permit: Permit, address: StreamAddress, group: string, call: AnyQueueCall): Verdict {
  const target = { stream: address.name, group };
  const streams = [address];
  const administer = (action: string): Verdict => {
    demandGroup(permit, "admin", target, group);
    return { streams, deeds: [{ action, ...target }] };
  };
  switch (call?.type) {
    case "count":
    case "workers":
      return needs("see")(permit, address);
    case "join":
    case "wait":
    case "pass":
      demandGroup(permit, "read", target, group);
      return { streams };
    case "exchange":
      demandGroup(permit, "read", target, group);
      if (Array.isArray(call.outcomes) && call.outcomes.some((outcome) => outcome?.as === "dead"))
        permit.demand("write", deadLetterTopicOf(subjectOf(address.name)!));
      return { streams };
    case "pause":
      return administer(call.paused ? "pause" : "resume");
    case "redrive":
    case "reset":
      return administer(call.type);
    case "delete":
      return call.onlyCheck ? { ...administer("delete-group"), deeds: [] } : administer("delete-group");
    default:
      return permit.refuse("make that call on a queue");
  }
}
