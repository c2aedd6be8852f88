import { hasCode, TierlineError } from "../base/errors.js";
import { barrierRows } from "../streams/keyspace.js";
import { checkBatch } from "../streams/record-encoder.js";
import type { RowChange, StreamAddress } from "../streams/system.js";
import type { RecordPosition, TopicRecordInput } from "./contract.js";
import { settle } from "./growth.js";
import type { Layout } from "./layout.js";
import type { Partition } from "./positions.js";
import { Router } from "./routing.js";

/** The callers hold the bytes; this bounds what tracking them costs. */
const MAX_HELD_CALLS = 1_000_000;

/** The records of one call that go to one partition. */
export interface Share {
  partition: number;
  /** Their places in the call. */
  indexes: number[];
  /** It is refused, as `isOutgrown` tells, once the topic has grown. */
  write: { stream: Required<StreamAddress>; records: TopicRecordInput[]; expectedRows: readonly RowChange[] };
}

export function isOutgrown(error: unknown): boolean {
  return hasCode(error, "ROW_MISMATCH") && String(error.details?.key).startsWith(barrierRows.prefix());
}

export function outgrownForEver(topic: string): TierlineError {
  const message = `A partition of the topic "${topic}" has seen a growth that the topic has not. Grow it again.`;
  return new TierlineError("TOPIC_DAMAGED", message);
}

/** Routes by one count of partitions. */
export class Routes {
  readonly #router: Router;
  readonly #expectedRows: readonly RowChange[];

  constructor(
    readonly partitions: readonly Partition[],
    fraction: number,
  ) {
    this.#router = new Router(partitions.length, fraction);
    this.#expectedRows = [barrierRows.change([partitions.length], null)];
  }

  partitionOf(record: TopicRecordInput): number {
    return this.#router.route([record])[0]!;
  }

  writeTo(partition: number, records: TopicRecordInput[]): Share["write"] {
    return { stream: this.partitions[partition]!.stream, records, expectedRows: this.#expectedRows };
  }

  share(records: readonly TopicRecordInput[]): Share[] {
    const shares: Share[] = [];
    const byPartition: Share[] = [];
    const routes = this.#router.route(records);
    for (let index = 0; index < routes.length; index++) {
      const partition = routes[index]!;
      let share = byPartition[partition];
      if (!share) {
        share = { partition, indexes: [], write: this.writeTo(partition, []) };
        shares.push((byPartition[partition] = share));
      }
      share.indexes.push(index);
      share.write.records.push(records[index]!);
    }
    // One partition checks its own records, but by then another may have stored its share.
    if (shares.length > 1) for (const { write } of shares) checkBatch(write.records);
    return shares;
  }
}

interface Call {
  serial: number;
  /** Those that are not yet stored. */
  records: readonly TopicRecordInput[];
  /** Their places in the call, if some are stored. */
  places?: number[];
  positions: RecordPosition[];
  resolve: (positions: RecordPosition[]) => void;
  reject: (error: unknown) => void;
}

/**
 * One handle's appends. To change to a new count it holds new calls, waits for those that are under way, and sends the
 * refused and the held ones in the order of the calls. A partition that has refused one call refuses all later ones.
 */
export class Appender {
  #routes: Routes;
  #calls = 0;
  #underWay = 0;
  #held: Call[] = [];
  #wasRefused = false;

  constructor(private readonly layout: Layout) {
    this.#routes = this.#newRoutes();
  }

  append(records: readonly TopicRecordInput[]): Promise<RecordPosition[]> {
    return new Promise((resolve, reject) => {
      this.layout.checkWritable();
      const call = { serial: this.#calls++, records, positions: [], resolve, reject };
      if (this.#canSend()) return this.#send(call);
      if (this.#held.length >= MAX_HELD_CALLS) throw tooManyHeld();
      this.#held.push({ ...call, records: Array.isArray(records) ? records.slice() : records });
      this.#resumeIfIdle();
    });
  }

  /**
   * As `append`, but it keeps little while it waits: with thousands in flight, the collector's copying of what they
   * keep costs more than all else. It may throw.
   */
  appendOne(record: TopicRecordInput): Promise<RecordPosition> {
    if (!this.#canSend()) return this.append([record]).then(onlyPosition);
    this.layout.checkWritable();
    const serial = this.#calls++;
    const partition = this.#routes.partitionOf(record);
    const written = this.layout.host.system.write([this.#routes.writeTo(partition, [record])]);
    this.#underWay++;
    return written.then(
      (results) => {
        this.#endCall();
        return { partition, offset: BigInt(results[0]!.sequenceNumber) };
      },
      (error: unknown) =>
        new Promise<RecordPosition[]>((resolve, reject) => {
          if (!isOutgrown(error)) reject(this.layout.translate(error));
          else this.#holdRefused({ serial, records: [], positions: [], resolve, reject }, [[0, record]]);
          this.#endCall();
        }).then(onlyPosition),
    );
  }

  /** Resolves once no earlier call is waiting to be sent, or to be sent again. */
  sendEarlier(): Promise<unknown> {
    return new Promise((resolve, reject) => {
      this.#held.push({ serial: this.#calls++, records: [], positions: [], resolve, reject });
      this.#resumeIfIdle();
    });
  }

  #canSend(): boolean {
    return this.#routes.partitions === this.layout.partitions && this.#held.length === 0;
  }

  #endCall(): void {
    this.#underWay--;
    this.#resumeIfIdle();
  }

  #send(call: Call): void {
    const { layout } = this;
    const shares = this.#routes.share(call.records);
    let left = shares.length;
    if (left === 0) return call.resolve([]);
    const refused: [place: number, record: TopicRecordInput][] = [];
    let failure: { error: unknown } | undefined;
    // The caller may reuse its bytes once the call settles, so it waits for every partition.
    const countDown = (): void => {
      if (--left > 0) return;
      if (failure) call.reject(layout.translate(failure.error));
      else if (refused.length === 0) call.resolve(call.positions);
      else this.#holdRefused(call, refused);
      this.#endCall();
    };
    this.#underWay++;
    for (const { partition, indexes, write } of shares) {
      const placeOf = (index: number): number => call.places?.[index] ?? index;
      layout.host.system.write([write]).then(
        ([result]) => {
          let offset = BigInt(result!.sequenceNumber);
          for (const index of indexes) call.positions[placeOf(index)] = { partition, offset: offset++ };
          countDown();
        },
        (error: unknown) => {
          if (!isOutgrown(error)) failure ??= { error };
          else
            for (const [at, index] of indexes.entries()) refused.push([placeOf(index), write.records[at]!]);
          countDown();
        },
      );
    }
  }

  #holdRefused(call: Call, refused: [place: number, record: TopicRecordInput][]): void {
    refused.sort(([a], [b]) => a - b);
    this.#wasRefused = true;
    this.#held.push({
      ...call,
      places: refused.map(([place]) => place),
      records: refused.map(([, record]) => record),
    });
  }

  #resumeIfIdle(): void {
    if (this.#underWay > 0 || this.#held.length === 0) return;
    if (!this.#wasRefused) return this.#resume();
    this.#wasRefused = false;
    this.#underWay++;
    void this.#learnNewCount()
      .catch((error: unknown) => {
        for (const { reject } of this.#held.splice(0)) reject(error);
      })
      .then(() => {
        this.#underWay--;
        this.#resume();
      });
  }

  async #learnNewCount(): Promise<void> {
    const { name, partitions } = await settle(this.layout);
    if (partitions <= this.#routes.partitions.length) throw outgrownForEver(name);
  }

  #resume(): void {
    if (this.#routes.partitions !== this.layout.partitions) this.#routes = this.#newRoutes();
    for (const call of this.#held.splice(0).sort((a, b) => a.serial - b.serial)) {
      try {
        this.#send(call);
      } catch (error) {
        call.reject(error);
      }
    }
  }

  #newRoutes(): Routes {
    return new Routes(this.layout.partitions, this.layout.host.context.random.fraction());
  }
}

function onlyPosition(positions: RecordPosition[]): RecordPosition {
  return positions[0]!;
}

function tooManyHeld(): TierlineError {
  const message = `${MAX_HELD_CALLS} appends are waiting for the topic to grow, so this one was not taken. Await earlier appends first.`;
  return new TierlineError("BACKLOG_FULL", message, { retryable: true });
}
