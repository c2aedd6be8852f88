import {
  hasCode,
  ignore,
  type OutgoingRecord,
  rowMismatch,
  type System,
  type Write,
  type WriteResult,
} from "@tierline/core/light";

/** Writes are merged up to this size. One that is larger goes alone. */
const MERGE_BYTES = 1024 * 1024;
const MERGE_WRITES = 256;

export interface OutgoingWrite extends Write {
  records: OutgoingRecord[];
}

export interface Server extends Pick<System, "getRows"> {
  write(writes: OutgoingWrite[]): Promise<WriteResult[]>;
}

/** Calls that have queued up on one stream, and go in one request. */
export abstract class Merge<Outcome = unknown> {
  /** Of its `send`. */
  outcome!: Promise<Outcome>;
  size = 0;

  static suiting(write: OutgoingWrite): Merge | undefined {
    return isAppend(write) ? new Appends(write) : isRowChange(write) ? new RowChanges() : undefined;
  }

  hasRoomFor(size: number): boolean {
    return this.size + size <= MERGE_BYTES;
  }

  abstract add(write: OutgoingWrite): Promise<WriteResult[]>;
  abstract send(server: Server): Promise<Outcome>;
  abstract suits(write: OutgoingWrite): boolean;
}

/** Appends on the same condition become one append. */
export class Appends extends Merge<WriteResult[]> {
  readonly #write: OutgoingWrite;

  constructor({ stream, expectedRows }: OutgoingWrite) {
    super();
    this.#write = { stream, expectedRows, records: [] };
  }

  add({ records }: Pick<OutgoingWrite, "records">): Promise<WriteResult[]> {
    const index = this.#write.records.length;
    const count = records.length;
    for (const record of records) this.#write.records.push(record);
    return this.outcome.then((results) => {
      const sequenceNumber = results[0]!.sequenceNumber + index;
      return [{ sequenceNumber, nextSequenceNumber: sequenceNumber + count }];
    });
  }

  /** Whether the write, which need not have been checked, differs from these in nothing but its records. */
  isLike(write: Write): boolean {
    const { stream, expectedRows } = this.#write;
    return (
      write.stream.id === stream.id &&
      hasOnly(write, "expectedRows") &&
      areSameRows(expectedRows, write.expectedRows)
    );
  }

  send(server: Server): Promise<WriteResult[]> {
    return server.write([this.#write]);
  }

  suits(write: OutgoingWrite): boolean {
    return areNew(write.records) && this.isLike(write);
  }
}

/** Changes of different rows, as the groups of one topic make, become the writes of one call. */
class RowChanges extends Merge<Promise<WriteResult[]>[]> {
  readonly #writes: OutgoingWrite[] = [];
  /** The conditions of one call are judged by the state before it, so no write may depend on an earlier one. */
  readonly #changedKeys = new Set<string>();

  add(write: OutgoingWrite): Promise<WriteResult[]> {
    const index = this.#writes.push(write) - 1;
    for (const [key] of [...(write.rows ?? []), ...(write.volatileRows ?? [])]) this.#changedKeys.add(key);
    return this.outcome.then((results) => results[index]!);
  }

  send(server: Server): Promise<Promise<WriteResult[]>[]> {
    return sendApart(this.#writes, server);
  }

  suits(write: OutgoingWrite): boolean {
    const { rows = [], expectedRows = [], volatileRows = [] } = write;
    return (
      isRowChange(write) &&
      write.stream.id === this.#writes[0]?.stream.id &&
      this.#writes.length < MERGE_WRITES &&
      ![...rows, ...expectedRows, ...volatileRows].some(([key]) => this.#changedKeys.has(key))
    );
  }
}

/**
 * Gives each write's own outcome. One that is refused refuses the whole call, so that is sent again without those whose
 * conditions do not hold, or else in halves. Halving alone would take two requests for each one that is refused.
 */
async function sendApart(writes: OutgoingWrite[], server: Server): Promise<Promise<WriteResult[]>[]> {
  const sent = server.write(writes);
  const error = await sent.then(ignore, (error: unknown) => error);
  if (writes.length === 1 || !hasCode(error, "ROW_MISMATCH", "TRANSACTION_PENDING", "FORBIDDEN"))
    return settled(writes.map(async (_, index) => (await sent).slice(index, index + 1)));
  const refusals = hasCode(error, "ROW_MISMATCH")
    ? await refusalsOf(writes, server)
    : new Map<OutgoingWrite, Error>();
  const rest = writes.filter((write) => !refusals.has(write));
  const half = refusals.size > 0 ? 0 : rest.length >> 1;
  const outcomes: Promise<WriteResult[]>[] = [];
  for (const part of [rest.slice(0, half), rest.slice(half)])
    if (part.length > 0) outcomes.push(...(await sendApart(part, server)));
  return settled(
    writes.map((write) => (refusals.has(write) ? Promise.reject(refusals.get(write)) : outcomes.shift()!)),
  );
}

/** By the rows as they are now. None if those cannot be read. */
async function refusalsOf(writes: OutgoingWrite[], server: Server): Promise<Map<OutgoingWrite, Error>> {
  const { name, id } = writes[0]!.stream;
  const keys = writes.flatMap(({ expectedRows = [] }) => expectedRows.map(([key]) => key));
  const values = await server.getRows({ name, id }, keys).catch(ignore);
  const refusals = new Map<OutgoingWrite, Error>();
  if (!values) return refusals;
  const rows = new Map(keys.map((key, index) => [key, values[index] ?? null]));
  for (const write of writes) {
    const [key] = write.expectedRows?.find(([key, expected]) => rows.get(key) !== expected) ?? [];
    if (key !== undefined) refusals.set(write, rowMismatch(name, key, rows.get(key) ?? null));
  }
  return refusals;
}

async function settled<T>(outcomes: Promise<T>[]): Promise<Promise<T>[]> {
  await Promise.allSettled(outcomes);
  return outcomes;
}

function isAppend(write: OutgoingWrite): boolean {
  return areNew(write.records) && hasOnly(write, "expectedRows");
}

/** There are some, and they are no copies. */
export function areNew(records: readonly OutgoingRecord[]): boolean {
  return records.length > 0 && !records[0]!.marks?.copy;
}

function areSameRows(checked: Write["expectedRows"], given: Write["expectedRows"]): boolean {
  if (!checked || !Array.isArray(given)) return checked === given;
  return (
    checked.length === given.length &&
    checked.every(
      (row, index) => row === given[index] || JSON.stringify(row) === JSON.stringify(given[index]),
    )
  );
}

function isRowChange(write: OutgoingWrite): boolean {
  return write.records.length === 0 && hasOnly(write, "rows", "expectedRows", "volatileRows");
}

/** Beside its stream and its records. */
export function hasOnly(write: Write, ...allowed: (keyof Write)[]): boolean {
  for (const name in write) {
    const key = name as keyof Write;
    if (write[key] !== undefined && key !== "stream" && key !== "records" && !allowed.includes(key))
      return false;
  }
  return true;
}
