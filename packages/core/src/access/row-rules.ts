import * as keyspace from "../streams/keyspace.js";
import type { RowKind } from "../streams/row-kind.js";
import { feedInName } from "../streams/names.js";
import type { RowChange } from "../streams/system.js";
import { TOPICS_PREFIX } from "../topics/descriptor.js";
import { type Deed, type Permit, quote } from "./permit.js";

// Topics and groups run in the client, on rows, so rows are judged by their kind. A kind that is not here can be
// neither read nor written: producers, transactions' decisions, and whatever is added without a rule.

export interface RowWrite {
  stream: string;
  key: string;
  value: string | null;
  /** The write holds only if the row is as its caller last saw it. */
  isConditional: boolean;
}

/** Throws, or gives what is to be logged. */
type RowRule = (permit: Permit, write: RowWrite) => Deed | void;

const { httpRows, positionRows, topicRows } = keyspace;

const byWriters =
  <Value>(kind: RowKind<Value>): RowRule =>
  (permit, write) => {
    permit.demand("write", write.stream);
    decode(permit, kind, write);
  };

const byMembers =
  <Value>(kindOf: (key: string) => RowKind<Value>): RowRule =>
  (permit, write) => {
    const kind = kindOf(write.key);
    demandGroup(permit, "read", write, kind.textIn(write.key, 0));
    decode(permit, kind, write);
  };

const byTheStore: RowRule = (permit, { key }) => refuseRow(permit, key);

const topicRule: RowRule = (permit, write) => {
  permit.demand("write", write.stream);
  const topic = decode(permit, topicRows, write);
  if (topic?.feed && topic.state !== "deleting") permit.demandPrefix(topic.feed.prefix);
};

/** A member moves a position on from where it saw it. Kafka's members cannot, and are told by their leader epoch. */
const positionRule: RowRule = (permit, write) => {
  const group = positionRows.textIn(write.key, 0);
  const position = decode(permit, positionRows, write);
  const isCommit = position !== undefined && (write.isConditional || position.leaderEpoch !== undefined);
  demandGroup(permit, isCommit ? "read" : "admin", write, group);
  if (!isCommit) return { action: position ? "reset" : "delete-group", stream: write.stream, group };
};

/** A transaction finishes a job by removing its row. */
const heldJobRule: RowRule = (permit, write) => {
  if (write.value !== null || !write.isConditional) refuseRow(permit, write.key);
  demandGroup(permit, "read", write, keyspace.heldJobRows.textIn(write.key, 0));
};

const leaseKind = (key: string): RowKind<unknown> =>
  keyspace.memberRows.textIn(key, 1) === "members" ? keyspace.memberRows : keyspace.ownerRows;

/** By the kind's name. Whoever may see a stream may read these. */
const ROW_RULES: ReadonlyMap<string, RowRule> = new Map([
  ...[
    keyspace.createdByRows,
    keyspace.topicIdRows,
    keyspace.barrierRows,
    httpRows.settings,
    httpRows.closedBy,
    httpRows.writerSeq,
  ].map((kind: RowKind<unknown>) => [kind.name, byWriters(kind)] as const),
  [topicRows.name, topicRule],
  [positionRows.name, positionRule],
  [keyspace.commitMarkRows.name, byMembers(() => keyspace.commitMarkRows)],
  [keyspace.memberRows.name, byMembers(leaseKind)],
  [keyspace.kafkaRows.members.name, byTheStore],
  [keyspace.queueRows.name, byTheStore],
  [keyspace.heldJobRows.name, heldJobRule],
  [keyspace.dueJobRows.name, byTheStore],
  [keyspace.deadJobRows.name, byTheStore],
]);

export function checkRowRead(permit: Permit, key: string): void {
  ruleOf(permit, key);
}

/** Without a slash a scan passes into other kinds, which only for `topic` are all readable. */
export function checkRowScan(permit: Permit, prefix: string): void {
  ruleOf(permit, prefix);
  if (!prefix.includes("/") && prefix !== topicRows.name) refuseRow(permit, prefix);
}

export function checkRowWrites(
  permit: Permit,
  stream: string,
  rows: readonly RowChange[],
  expected: readonly RowChange[] = [],
): Deed[] {
  const expectedKeys = new Set(expected.map(([key]) => key));
  return rows.flatMap(
    ([key, value]) =>
      ruleOf(permit, key)(permit, { stream, key, value, isConditional: expectedKeys.has(key) }) ?? [],
  );
}

export function demandGroup(
  permit: Permit,
  right: "read" | "admin",
  { stream }: { stream: string },
  group: string,
): void {
  permit.demandGroup(right, stream, group);
  if (!stream.startsWith(TOPICS_PREFIX) && feedInName(stream) === undefined)
    permit.refuse(`keep a group on ${quote(stream)}, which is no topic or feed`);
}

function ruleOf(permit: Permit, key: string): RowRule {
  const rule = typeof key === "string" && ROW_RULES.get(key.split("/", 1)[0]!);
  return rule || refuseRow(permit, key);
}

/** A malformed row would fail the calls of other callers. */
function decode<Value>(permit: Permit, kind: RowKind<Value>, { key, value }: RowWrite): Value | undefined {
  try {
    return kind.decode(value);
  } catch {
    return permit.refuse(`store a malformed value in the row ${quote(key)}`);
  }
}

function refuseRow(permit: Permit, key: string): never {
  return permit.refuse(`touch the row ${quote(key)}, which is the store's own`);
}
