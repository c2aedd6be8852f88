import type { Stream } from "@tierline/core";
import {
  checkName,
  checkPageOptions,
  checkSystemCreate,
  checkSystemFork,
  checkWrites,
  createdByRows,
  hasCode,
  MAX_ROWS_PER_SCAN,
  type PageOptions,
  type RecordPage,
  type Row,
  type RowQuery,
  randomId,
  type StreamAddress,
  type System,
  type SystemCreateOptions,
  systemThrough,
  toOutgoing,
} from "@tierline/core/light";
import { RemoteRead } from "./read.js";
import type { Session } from "./session.js";
import { RemoteStream } from "./stream.js";
import { Writer } from "./writer.js";

type Found = Required<StreamAddress>;

/** The methods that are not named here are sent as they are. */
export function remoteSystem(session: Session, shardCount: number): System {
  const writer = new Writer(session);
  const streamAt = (address: Found): Stream => new RemoteStream(address, { session, system, writer });

  /** A request that is sent again finds the stream that it made, which is no conflict. */
  async function createOnce(
    name: string,
    options: SystemCreateOptions,
    method: "create" | "fork",
    leading: unknown[],
  ): Promise<Stream> {
    const mark = createdByRows.change([randomId(session.connection.context.random)], true);
    const marked = { ...withOutgoing(options), rows: [...(options.rows ?? []), mark] };
    const recover = async (error: unknown, ask: Session["ask"]): Promise<Found> => {
      // A fork's source may have been deleted since the first try.
      if (!hasCode(error, "STREAM_EXISTS", "STREAM_NOT_FOUND")) throw error;
      try {
        const found = await ask<Found>("open", [name]);
        const [stored] = await ask<unknown[]>("getRows", [found, [mark[0]]]);
        if (stored !== null) return found;
      } catch (failure) {
        if (!hasCode(failure, "STREAM_NOT_FOUND")) throw failure;
      }
      throw error;
    };
    return streamAt(await session.call(method, [...leading, marked], recover));
  }

  const system: System = systemThrough((method, args) => session.call(method, args.map(plain)), {
    shardCount,

    async create(name, given = {}) {
      checkName(name, "stream name");
      const options = checkSystemCreate(given);
      if (options.exclusive) return createOnce(name, options, "create", [name]);
      return streamAt(await session.call("create", [name, withOutgoing(options)]));
    },

    async open(name) {
      checkName(name, "stream name");
      return streamAt(await session.call("open", [name]));
    },

    async fork(source, name, options = {}) {
      checkName(name, "stream name");
      return createOnce(name, checkSystemFork(options), "fork", [addressOf(source), name]);
    },

    // Not `async`, which would cost each append to a topic another promise.
    write(writes) {
      try {
        const only = Array.isArray(writes) && writes.length === 1 ? writes[0] : undefined;
        return writer.join(only) ?? writer.write(checkWrites(writes));
      } catch (error) {
        return Promise.reject(error);
      }
    },
    commit: async (writes, turn) =>
      session.call("commit", [
        checkWrites(writes).map((write) => ({ ...write, records: toOutgoing(write.records ?? []) })),
        turn,
      ]),
    scanRows: (stream, query) => scanRows(session, addressOf(stream), query),
    read: (stream, options = {}) => readPages(session, addressOf(stream), checkPageOptions(options)),
  });
  return system;
}

async function scanRows(session: Session, stream: StreamAddress, query: RowQuery): Promise<Row[]> {
  const rows: Row[] = [];
  for (let isFull = true; isFull && rows.length !== query.limit; ) {
    const limit = Math.min((query.limit ?? Infinity) - rows.length, MAX_ROWS_PER_SCAN);
    const after = rows.at(-1)?.[0] ?? query.after;
    const page = await session.call<Row[]>("scanRows", [stream, { ...query, after, limit }]);
    rows.push(...page);
    isFull = page.length === limit;
  }
  return rows;
}

function readPages(session: Session, stream: StreamAddress, options: PageOptions): AsyncIterable<RecordPage> {
  let end: (() => void) | undefined;
  async function* read(): AsyncGenerator<RecordPage> {
    const { signal, finish } = session.beginRead(options.signal);
    end = finish;
    try {
      yield* new RemoteRead(session.connection, stream, options).pages(signal);
      // Closing ends a read that follows. Any other would look complete when it is not.
      if (!options.follow && !options.signal?.aborted) session.checkOpen();
    } finally {
      finish();
    }
  }
  const pages = read();
  const leave = pages.return.bind(pages);
  // A generator queues `return` behind a `next` that may be waiting for ever.
  pages.return = (value) => {
    end?.();
    return leave(value);
  };
  return pages;
}

function withOutgoing(options: SystemCreateOptions): SystemCreateOptions {
  return { ...options, records: toOutgoing(options.records ?? []) };
}

function addressOf({ name, id }: StreamAddress): StreamAddress {
  return { name, id };
}

/** An address may be a whole stream, or all that is known of one. */
function plain(argument: unknown, index: number): unknown {
  return index === 0 && typeof argument === "object" ? addressOf(argument as StreamAddress) : argument;
}
