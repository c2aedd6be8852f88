import { SerialQueue } from "./async.js";

/** Each call resolves with a run of `work` that began after it. Those who call during one run share the next. */
export function shareRuns<T>(work: () => Promise<T>): () => Promise<T> {
  const runs = new SerialQueue();
  let next: Promise<T> | undefined;
  return () => {
    next ??= runs.run(() => {
      next = undefined;
      return work();
    });
    return next;
  };
}
