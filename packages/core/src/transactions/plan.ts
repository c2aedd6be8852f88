import type { StreamAddress, Write } from "../streams/system.js";
import type { TransactionConditions, TransactionRecord } from "./contract.js";
import { type Append, type Draft, isTopic, PLAN_WRITES } from "./draft.js";
import { transactionTooLarge } from "./errors.js";
import { MAX_TRANSACTION_STREAMS } from "./limits.js";

/** Appends to one target that can be one write. */
interface Run {
  records: TransactionRecord[];
  conditions: TransactionConditions | undefined;
}

/** The writes that the drafts make together. Each stream and partition gets its records in their order. */
export async function planWrites(drafts: readonly Draft[], isStale: boolean): Promise<Write[]> {
  const writes: Write[] = [];
  for (const { target, runs } of gather(drafts)) {
    const stream: StreamAddress = { name: target.name, id: target.id };
    for (const { records, conditions } of runs) {
      if (isTopic(target)) writes.push(...(await target[PLAN_WRITES](records, isStale)));
      else writes.push({ stream, records, ...conditions });
    }
  }
  if (new Set(writes.map(({ stream }) => stream.name)).size > MAX_TRANSACTION_STREAMS)
    throw transactionTooLarge(`${MAX_TRANSACTION_STREAMS} streams or partitions`);
  return writes;
}

/** Two handles may be of one stream, and two streams have one id if one was made with `restore`. */
export function gather(drafts: readonly Draft[]): Iterable<{ target: Append["target"]; runs: Run[] }> {
  const byTarget = new Map<string, { target: Append["target"]; runs: Run[] }>();
  for (const { appends } of drafts) {
    for (const { target, records, conditions } of appends) {
      const key = `${target.name.length}/${target.name}${target.id}`;
      let gathered = byTarget.get(key);
      if (!gathered) byTarget.set(key, (gathered = { target, runs: [] }));
      const last = gathered.runs.at(-1);
      if (last && follows(last, conditions)) for (const record of records) last.records.push(record);
      else gathered.runs.push({ records: [...records], conditions });
    }
  }
  return byTarget.values();
}

/** A condition that only counts on from the last one is left out, since a gap before both would make it fail. */
function follows({ records, conditions: first }: Run, next: TransactionConditions | undefined): boolean {
  if (!next) return true;
  const from = first?.expectedSequenceNumber;
  return (
    !next.expectedAttributes && from !== undefined && next.expectedSequenceNumber === from + records.length
  );
}
