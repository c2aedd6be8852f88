import { type BufferBudget, MAX_RUN_BYTES } from "./memory.js";

const FIRST_CAPACITY = 1024;

/** Whole records, end to end, that are framed and compressed together. */
export class Run {
  length = 0;
  count = 0;
  #buffer: Buffer;

  constructor(
    private readonly budget: BufferBudget,
    capacity = FIRST_CAPACITY,
  ) {
    this.#buffer = budget.take(capacity);
  }

  get heldBytes(): number {
    return this.#buffer.length;
  }

  get records(): Buffer {
    return this.#buffer.subarray(0, this.length);
  }

  append(record: Uint8Array): void {
    const length = this.length + record.length;
    if (length > this.#buffer.length) this.#grow(length);
    this.#buffer.set(record, this.length);
    this.length = length;
    this.count++;
  }

  release(): void {
    this.budget.give(this.#buffer);
  }

  #grow(length: number): void {
    const grown = this.budget.take(length > MAX_RUN_BYTES ? length : 2 ** Math.ceil(Math.log2(length)));
    grown.set(this.records);
    this.release();
    this.#buffer = grown;
  }
}
