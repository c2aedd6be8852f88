import type { Context } from "../base/context.js";
import type { Stream, StreamStore } from "../streams/contract.js";
import { isReservedName } from "../streams/names.js";
import { SYSTEM, type System, type SystemStore } from "../streams/system.js";
import type { TierlineStore } from "../topics/contract.js";
import { withTopics } from "../topics/with-topics.js";
import { callMethod, systemThrough } from "../wire/calls.js";
import { GuardedStream } from "./guarded-stream.js";
import type { Permit } from "./permit.js";

/**
 * For a server without credentials: logs the calls that remove records, as `guardStore` would, and spares the others
 * the cost of being judged. The permit must allow everything. Closing it leaves the store open.
 */
export function auditStore(
  store: StreamStore,
  permit: Permit,
  context: Context,
  system: System,
): TierlineStore {
  const audited = (stream: Stream): Stream =>
    isReservedName(stream.name) ? stream : new GuardedStream(stream, permit);
  const streams: SystemStore = {
    [SYSTEM]: systemThrough((method, args) => callMethod(system, method, args), {
      shardCount: system.shardCount,
      read: (...args) => system.read(...args),
      create: async (...args) => audited(await system.create(...args)),
      open: async (name) => audited(await system.open(name)),
      fork: async (...args) => audited(await system.fork(...args)),
      write(writes) {
        const writing = system.write(writes);
        if (!writes.some((write) => write.delete)) return writing;
        const deeds = writes.flatMap(({ stream, delete: deletes }) =>
          deletes ? [{ action: "delete", stream: stream?.name }] : [],
        );
        return permit.audit(deeds, writing);
      },
    }),
    createStream: async (name, options) => audited(await store.createStream(name, options)),
    openStream: async (name) => audited(await store.openStream(name)),
    listStreams: (options) => store.listStreams(options),
    status: () => store.status(),
    flush: () => store.flush(),
    collectGarbage: (options) =>
      permit.audit([{ action: options?.purge ? "purge" : "collect" }], store.collectGarbage(options)),
    close: async () => {},
  };
  return withTopics(streams, context);
}
