import type { StoreSettings } from "../config/settings.js";

/** One memory budget and one log budget, divided among the shards that this process has open. */
export class Budget {
  /** For groups of the log, tiered or not. */
  cacheBytes = 0;
  /** For groups that are not yet durable. */
  unsyncedBytes = 0;
  /** For keeping track of what is not yet tiered. */
  overheadBytes = 0;
  logBytes = 0;
  /** The usual size of what goes to tier 2 in one call, and the most that goes to the log in one write. */
  batchBytes = 0;
  /** A chunk, if the allowance has room for several. */
  readonly readAheadSpanBytes: number;
  #openShards = 0;
  #readAheadBytes = 0;

  constructor(private readonly settings: StoreSettings) {
    this.readAheadSpanBytes = Math.floor(Math.min(settings.chunkSizeBytes, settings.memoryBudgetBytes / 16));
    this.#divide();
  }

  addShard(): void {
    this.#openShards++;
    this.#divide();
  }

  removeShard(): void {
    this.#openShards--;
    this.#divide();
  }

  /** Readers share one allowance. One that gets none reads on without reading ahead. */
  tryReserveReadAhead(bytes: number): boolean {
    if (this.#readAheadBytes + bytes > this.settings.memoryBudgetBytes / 4) return false;
    this.#readAheadBytes += bytes;
    return true;
  }

  releaseReadAhead(bytes: number): void {
    this.#readAheadBytes -= bytes;
  }

  #divide(): void {
    const { memoryBudgetBytes, logBudgetBytes, chunkSizeBytes } = this.settings;
    const shards = Math.max(1, this.#openShards);
    this.cacheBytes = memoryBudgetBytes / shards / 2;
    this.unsyncedBytes = this.overheadBytes = memoryBudgetBytes / shards / 4;
    this.logBytes = logBudgetBytes / shards;
    this.batchBytes = Math.min(chunkSizeBytes, this.logBytes / 4, this.cacheBytes / 4);
  }
}
