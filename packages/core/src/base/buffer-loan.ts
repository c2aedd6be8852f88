/** Smaller buffers are cheap to make. */
const MIN_REUSED_BYTES = 64 * 1024;
/** Capacities between one power of two and the next, so that at most a fifth of a buffer is wasted. */
const STEPS_PER_DOUBLING = 4;
/** In the whole process. */
const MAX_IDLE_BYTES = 96 * 1024 * 1024;
const FORGET_INTERVAL_MS = 5000;

/** By capacity. */
const idle = new Map<number, ArrayBuffer[]>();
const withheld = new WeakSet<ArrayBufferLike>();
let idleBytes = 0;
let forgetting: NodeJS.Timeout | undefined;

/**
 * Large buffers that are used again once the loan ends. New ones would cost a page fault for every 4 KiB, and the
 * whole process a full garbage collection for every 64 MiB.
 */
export class BufferLoan {
  readonly #lent: ArrayBuffer[] = [];

  /** Its contents are arbitrary. */
  take(size: number): Buffer {
    if (size < MIN_REUSED_BYTES) return Buffer.allocUnsafe(size);
    const step = 2 ** Math.floor(Math.log2(size)) / STEPS_PER_DOUBLING;
    const capacity = Math.ceil(size / step) * step;
    const reused = idle.get(capacity)?.pop();
    if (reused) idleBytes -= capacity;
    const memory = reused ?? Buffer.allocUnsafeSlow(capacity).buffer;
    this.#lent.push(memory);
    return Buffer.from(memory, 0, size);
  }

  /** Call it only when nothing can still touch the buffers. A loan that never ends is merely garbage. */
  end(): void {
    for (const memory of this.#lent.splice(0)) {
      const capacity = memory.byteLength;
      if (idleBytes + capacity > MAX_IDLE_BYTES || withheld.has(memory)) continue;
      idleBytes += capacity;
      const stack = idle.get(capacity) ?? [];
      stack.push(memory);
      idle.set(capacity, stack);
      // Not a store's clock: this belongs to no store, and changes no result.
      forgetting ??= setTimeout(forgetIdle, FORGET_INTERVAL_MS).unref();
    }
  }
}

/** For bytes that something may go on reading after their loan has ended. They are never lent again. */
export function withhold(bytes: Uint8Array): void {
  withheld.add(bytes.buffer);
}

/** So that sizes which are no longer asked for do not stay, and a process at rest gives the memory back. */
function forgetIdle(): void {
  idle.clear();
  idleBytes = 0;
  forgetting = undefined;
}
