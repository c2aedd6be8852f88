import type { ServerResponse } from "node:http";
import { type Clock, TierlineError } from "@tierline/core";

const BUDGET_BYTES = 256 * 1024 * 1024;
const STALLED_AFTER_MS = 5000;

interface Hold {
  response: ServerResponse;
  buffers: Set<ArrayBufferLike>;
  since: number;
}

/** One budget for what readers have yet to take. Memory that several of them share counts once. */
export class Outbox {
  /** Oldest first. */
  readonly #holds = new Set<Hold>();
  readonly #holderCounts = new Map<ArrayBufferLike, number>();
  readonly #clock: Clock;
  #heldBytes = 0;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /**
   * Counts the memory behind `views` until the result is called. To make room it cuts off readers that have stalled,
   * which resume from their offsets; if that is not enough, SERVER_BUSY.
   */
  hold(response: ServerResponse, views: readonly Uint8Array[]): () => void {
    const hold = { response, buffers: new Set<ArrayBufferLike>(), since: this.#clock.monotonic() };
    for (const { buffer } of views) hold.buffers.add(buffer);
    for (const buffer of hold.buffers) this.#count(buffer, 1);
    this.#holds.add(hold);
    for (const oldest of this.#holds) {
      if (this.#heldBytes <= BUDGET_BYTES) break;
      if (hold.since - oldest.since < STALLED_AFTER_MS) {
        this.#release(hold);
        const message = "The server holds too much for other readers. Try again.";
        throw new TierlineError("SERVER_BUSY", message, { retryable: true });
      }
      this.#release(oldest);
      oldest.response.destroy();
    }
    return () => this.#release(hold);
  }

  #release(hold: Hold): void {
    if (this.#holds.delete(hold)) for (const buffer of hold.buffers) this.#count(buffer, -1);
  }

  #count(buffer: ArrayBufferLike, change: 1 | -1): void {
    const before = this.#holderCounts.get(buffer) ?? 0;
    if (before + change === 0) this.#holderCounts.delete(buffer);
    else this.#holderCounts.set(buffer, before + change);
    if (before === 0 || before + change === 0) this.#heldBytes += change * buffer.byteLength;
  }
}
