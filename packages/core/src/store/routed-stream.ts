import type { Context } from "../base/context.js";
import { TierlineError } from "../base/errors.js";
import type { AppendResult, ForkOptions, Stream, StreamStore } from "../streams/contract.js";
import { copyFork } from "./copy-fork.js";

export interface Router {
  readonly context: Context;
  /** Checks the name too. */
  shardFor(name: string): StreamStore;
}

/** A stream in one of a store's shards. Only the two calls that name a second stream have more to do. */
export class RoutedStream implements Stream {
  readonly name: string;
  readonly id: string;
  readonly #stream: Stream;
  readonly #router: Router;
  /** A fork takes several steps, and what is asked for after it must not take its records away meanwhile. */
  #forks: Set<Promise<Stream>> | undefined;

  constructor(stream: Stream, router: Router) {
    this.name = stream.name;
    this.id = stream.id;
    this.#stream = stream;
    this.#router = router;
  }

  async fork(name: string, options: ForkOptions = {}): Promise<Stream> {
    const router = this.#router;
    const shard = router.shardFor(name);
    const fork =
      shard === router.shardFor(this.name)
        ? this.#stream.fork(name, options)
        : copyFork(this.#stream, { shard, name }, options, router.context);
    const forks = (this.#forks ??= new Set()).add(fork);
    return new RoutedStream(await fork.finally(() => forks.delete(fork)), router);
  }

  async concat(source: string): Promise<AppendResult> {
    if (this.#router.shardFor(source) === this.#router.shardFor(this.name))
      return this.#stream.concat(source);
    throw new TierlineError(
      "INVALID_NAME",
      `Streams ${JSON.stringify(this.name)} and ${JSON.stringify(source)} are in different shards, so they cannot be concatenated. Nothing was changed. Give both names the same {tag}, as in "{orders}all" and "{orders}today": a fork can copy a stream to such a name.`,
    );
  }

  append(...args: Parameters<Stream["append"]>): ReturnType<Stream["append"]> {
    return this.#stream.append(...args);
  }

  appendBatch(...args: Parameters<Stream["appendBatch"]>): ReturnType<Stream["appendBatch"]> {
    return this.#stream.appendBatch(...args);
  }

  read(...args: Parameters<Stream["read"]>): ReturnType<Stream["read"]> {
    return this.#stream.read(...args);
  }

  readBatches(...args: Parameters<Stream["readBatches"]>): ReturnType<Stream["readBatches"]> {
    return this.#stream.readBatches(...args);
  }

  info(...args: Parameters<Stream["info"]>): ReturnType<Stream["info"]> {
    return this.#stream.info(...args);
  }

  getAttributes(...args: Parameters<Stream["getAttributes"]>): ReturnType<Stream["getAttributes"]> {
    return this.#stream.getAttributes(...args);
  }

  setAttributes(...args: Parameters<Stream["setAttributes"]>): ReturnType<Stream["setAttributes"]> {
    return this.#stream.setAttributes(...args);
  }

  setRetention(...args: Parameters<Stream["setRetention"]>): ReturnType<Stream["setRetention"]> {
    return this.#stream.setRetention(...args);
  }

  seal(...args: Parameters<Stream["seal"]>): ReturnType<Stream["seal"]> {
    return this.#stream.seal(...args);
  }

  async truncate(before: number): Promise<void> {
    if (this.#forks?.size) await Promise.allSettled(this.#forks);
    return this.#stream.truncate(before);
  }

  async delete(...args: Parameters<Stream["delete"]>): Promise<void> {
    if (!this.#forks?.size) return this.#stream.delete(...args);
    // If it waited, later appends would overtake it, and be acknowledged only to be deleted.
    throw new TierlineError(
      "STREAM_BUSY",
      `Stream ${JSON.stringify(this.name)} is being forked, and was not deleted. Await the fork, then delete it.`,
      { retryable: true },
    );
  }
}
