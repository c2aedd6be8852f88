import type { Pacer } from "./pacer.js";

/** Work, and whom to tell. Neither callback may throw. */
export interface Task {
  work(): unknown;
  resolve(): void;
  reject(error: unknown): void;
}

/** Lets at most so many run at once, and the rest in the order of arrival. */
export class Slots {
  readonly #pacer: Pacer;
  #free: number;
  /** Two stacks make a queue that takes no longer to leave when it is long. */
  #arriving: Task[] = [];
  #leaving: Task[] = [];

  constructor(count: number, pacer: Pacer) {
    this.#free = count;
    this.#pacer = pacer;
  }

  run(work: () => unknown): Promise<void> {
    return new Promise((resolve, reject) => this.submit({ work, resolve, reject }));
  }

  /** Like `run`, without a promise, which costs more than a quick handler. */
  submit(task: Task): void {
    this.#arriving.push(task);
    if (this.#free > 0) void this.#occupy();
  }

  async #occupy(): Promise<void> {
    this.#free--;
    for (;;) {
      if (this.#pacer.isDue()) await this.#pacer.breathe();
      if (this.#leaving.length === 0)
        [this.#leaving, this.#arriving] = [this.#arriving.reverse(), this.#leaving];
      const task = this.#leaving.pop();
      if (!task) break;
      try {
        await task.work();
      } catch (error) {
        task.reject(error);
        continue;
      }
      task.resolve();
    }
    this.#free++;
  }
}
