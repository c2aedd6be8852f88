const MIB = 1024 * 1024;
/** Smaller buffers are cheap to make. */
const MIN_REUSED_BYTES = MIB / 4;
const MAX_IDLE = 16;

/** Held weakly, so that a store at rest gives the memory back. */
const idle = new Set<WeakRef<ArrayBuffer>>();

/**
 * Large buffers that are used again once the loan ends. A new one costs a page fault for every 4 KiB, and
 * every few of them a full garbage collection: together more than all else that tiering does.
 */
export class BufferLoan {
  readonly #lent: ArrayBuffer[] = [];

  /** Its contents are arbitrary. */
  readonly take = (size: number): Buffer => {
    if (size < MIN_REUSED_BYTES) return Buffer.allocUnsafe(size);
    const memory = takeIdle(size) ?? Buffer.allocUnsafeSlow(Math.ceil(size / MIB) * MIB).buffer;
    this.#lent.push(memory);
    return Buffer.from(memory, 0, size);
  };

  /** Call it only when nothing can still touch the buffers. A loan that never ends is merely garbage. */
  end(): void {
    for (const memory of this.#lent.splice(0)) if (idle.size < MAX_IDLE) idle.add(new WeakRef(memory));
  }
}

/** The smallest that is large enough. */
function takeIdle(size: number): ArrayBuffer | undefined {
  let best: { reference: WeakRef<ArrayBuffer>; memory: ArrayBuffer } | undefined;
  for (const reference of idle) {
    const memory = reference.deref();
    if (!memory) idle.delete(reference);
    else if (memory.byteLength >= size && memory.byteLength < (best?.memory.byteLength ?? Infinity))
      best = { reference, memory };
  }
  if (best) idle.delete(best.reference);
  return best?.memory;
}
