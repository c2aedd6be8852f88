import type { Dispatcher } from "undici";

export interface Answer {
  statusCode: number;
  text: string;
}

/** One request whose whole answer is wanted. It saves the stream that undici's `request` makes of each answer. */
export function exchange(
  dispatcher: Dispatcher,
  request: Dispatcher.DispatchOptions,
  signal: AbortSignal | undefined,
): Promise<Answer> {
  return new Promise((resolve, reject) => {
    const parts: Buffer[] = [];
    let statusCode = 0;
    let started: Dispatcher.DispatchController | undefined;
    const abort = (): void => started?.abort(signal?.reason as Error);
    signal?.addEventListener("abort", abort);
    dispatcher.dispatch(request, {
      onRequestStart(controller) {
        started = controller;
        if (signal?.aborted) abort();
      },
      onResponseStart(_, status) {
        statusCode = status;
      },
      onResponseData(_, part) {
        parts.push(part);
      },
      onResponseEnd() {
        signal?.removeEventListener("abort", abort);
        resolve({ statusCode, text: Buffer.concat(parts).toString() });
      },
      onResponseError(_, error) {
        signal?.removeEventListener("abort", abort);
        reject(error);
      },
    });
  });
}
