import { KeyedQueue, mapConcurrently } from "../base/async.js";
import { hasCode, invalidArgument, messageOf, TierlineError } from "../base/errors.js";
import type { CallOptions, ChunkStorage } from "../chunks/contract.js";
import { type Blobs, blobsOf, type StoredBlob } from "./blobs.js";
import type {
  Checkpoint,
  CheckpointListing,
  CheckpointScope,
  CheckpointStore,
  CheckpointStrategy,
} from "./contract.js";
import { checkSequenceNumber } from "./damage.js";

export const READ_CONCURRENCY = 16;
const WRITE_ATTEMPTS = 20;

const PARTITION_ID = /^\d{1,9}$/;

export function checkPartitionId(partitionId: string): void {
  if (typeof partitionId !== "string" || !PARTITION_ID.test(partitionId)) {
    throw invalidArgument(
      `${JSON.stringify(partitionId)} is not a partition id. Give its number as text, such as "0".`,
    );
  }
}

/** The partitions that have a blob under any of the prefixes, in order. */
async function partitionIdsUnder(
  prefixes: readonly string[],
  names: (prefix: string) => AsyncIterable<string>,
): Promise<string[]> {
  const ids = new Set<string>();
  for (const prefix of new Set(prefixes)) {
    // An empty prefix would list the whole bucket.
    const starts = prefix === "" ? Array.from({ length: 10 }, (_, digit) => String(digit)) : [prefix];
    await mapConcurrently(starts, READ_CONCURRENCY, async (start) => {
      for await (const name of names(start)) {
        if (PARTITION_ID.test(name.slice(prefix.length))) ids.add(name.slice(prefix.length));
      }
    });
  }
  return [...ids].sort((a, b) => Number(a) - Number(b));
}

function checkCheckpoint({ partitionId, sequenceNumber, offset }: Checkpoint): void {
  checkPartitionId(partitionId);
  checkSequenceNumber(sequenceNumber);
  if (offset !== undefined && (typeof offset !== "string" || !/^[ -~]{0,1024}$/.test(offset))) {
    throw invalidArgument(
      "A checkpoint's offset must be a string of at most 1,024 printable ASCII characters.",
    );
  }
}

/** Where a binding cannot replace by version, only these keep one process's writes from rewinding each other. */
const writeQueues = new WeakMap<ChunkStorage, KeyedQueue>();

/** One group's checkpoints in the layout of a strategy. No such layout keeps an epoch. */
export class ForeignCheckpoints implements CheckpointStore {
  readonly strategy: string;
  readonly #codec: CheckpointStrategy;
  readonly #blobs: Blobs;
  readonly #prefixes: readonly string[];
  readonly #writes: KeyedQueue;

  constructor(storage: ChunkStorage, strategy: CheckpointStrategy, scope: CheckpointScope) {
    this.strategy = strategy.name;
    this.#codec = strategy;
    this.#blobs = blobsOf(storage);
    this.#writes = writeQueues.get(storage) ?? new KeyedQueue();
    writeQueues.set(storage, this.#writes);
    this.#prefixes = [...new Set(strategy.prefixes(scope))];
    if (this.#prefixes.length === 0)
      throw invalidArgument(`The ${strategy.name} strategy must give at least one prefix.`);
  }

  async read(partitionId: string, { signal }: CallOptions = {}): Promise<Checkpoint | undefined> {
    checkPartitionId(partitionId);
    const blob = await this.#find(partitionId, { signal });
    return blob && this.#decode(partitionId, blob);
  }

  async list({ signal }: CallOptions = {}): Promise<CheckpointListing> {
    const ids = await partitionIdsUnder(this.#prefixes, (prefix) => this.#blobs.names(prefix, { signal }));
    const blobs = await mapConcurrently(ids, READ_CONCURRENCY, (id) => this.#find(id, { signal }));
    const listing: CheckpointListing = { checkpoints: [], damaged: [] };
    for (const [index, partitionId] of ids.entries()) {
      try {
        const checkpoint = blobs[index] && this.#decode(partitionId, blobs[index]);
        if (checkpoint) listing.checkpoints.push(checkpoint);
      } catch (error) {
        listing.damaged.push({ partitionId, error: error as Error });
      }
    }
    return listing;
  }

  async write(checkpoint: Checkpoint, { signal }: CallOptions = {}): Promise<void> {
    checkCheckpoint(checkpoint);
    const name = this.#prefixes[0] + checkpoint.partitionId;
    await this.#update(name, async () => {
      const found = await this.#find(checkpoint.partitionId, { signal });
      if (found && this.#isPast(found, checkpoint)) return true;
      return this.#blobs.put(
        name,
        this.#codec.encode(checkpoint, found),
        found?.name === name ? found : undefined,
        { signal },
      );
    });
  }

  /** Resets every spelling of the name that exists, since each SDK reads only its own. */
  async reset(checkpoint: Checkpoint, { signal }: CallOptions = {}): Promise<void> {
    checkCheckpoint(checkpoint);
    for (const prefix of this.#prefixes) {
      const name = prefix + checkpoint.partitionId;
      await this.#update(name, async () => {
        const found = await this.#blobs.get(name, { signal });
        if (!found && prefix !== this.#prefixes[0]) return true;
        const kept = found && this.#isSound(found) ? found : undefined;
        return this.#blobs.put(name, this.#codec.encode(checkpoint, kept), found, { signal });
      });
    }
  }

  async #find(partitionId: string, options: CallOptions): Promise<StoredBlob | undefined> {
    for (const prefix of this.#prefixes) {
      const blob = await this.#blobs.get(prefix + partitionId, options);
      if (blob) return blob;
    }
    return undefined;
  }

  #update(name: string, attempt: () => Promise<boolean>): Promise<void> {
    return this.#writes.run([name], async () => {
      for (let count = 0; count < WRITE_ATTEMPTS; count++) if (await attempt()) return;
      throw new TierlineError(
        "CHECKPOINT_CONFLICT",
        `The checkpoint ${JSON.stringify(name)} keeps changing, or is leased. Stop its other consumers, then try again.`,
        { retryable: true, details: { blob: name } },
      );
    });
  }

  #decode(partitionId: string, blob: StoredBlob): Checkpoint | undefined {
    try {
      const progress = this.#codec.decode(blob);
      return progress && { partitionId, ...progress };
    } catch (cause) {
      const details = cause instanceof TierlineError ? cause.details : {};
      throw new TierlineError(
        "CHECKPOINT_DAMAGED",
        `The ${this.strategy} checkpoint ${JSON.stringify(blob.name)} cannot be read: ${messageOf(cause)}. Restore the blob, or set it with "tierline checkpoints reset".`,
        { cause, details: { ...details, blob: blob.name } },
      );
    }
  }

  #isSound(blob: StoredBlob): boolean {
    try {
      this.#codec.decode(blob);
      return true;
    } catch {
      return false;
    }
  }

  /** Numbers of different streams cannot be compared. Damage is kept for its owner to see, so it throws. */
  #isPast(blob: StoredBlob, { partitionId, sequenceNumber, streamId }: Checkpoint): boolean {
    try {
      const stored = this.#decode(partitionId, blob);
      const otherStream =
        stored?.streamId !== undefined && streamId !== undefined && stored.streamId !== streamId;
      return stored !== undefined && !otherStream && stored.sequenceNumber > sequenceNumber;
    } catch (error) {
      if (offsetOnly(error) !== undefined) return false;
      throw error;
    }
  }
}

/** The offset of a checkpoint whose only fault is that it has no number. .NET can write those. */
export function offsetOnly(error: unknown): string | undefined {
  const offset = hasCode(error, "CHECKPOINT_DAMAGED") ? (error as TierlineError).details.offset : undefined;
  return typeof offset === "string" ? offset : undefined;
}
