import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { openStorage, verifyStore } from "@tierline/core";
import { collect, mapConcurrently, readRoot, retry } from "@tierline/core/internal";
import { withStoredShard } from "../../packages/core/dist/store/inspect/index.js";
import { namesByShard } from "./nodes.js";
import { checkRecords, valueOf, withClient } from "./writers.js";

/** With these, a large record stays in its log object, and upkeep comes round during every fault. */
export const REMOVAL_SETTINGS = {
  chunkSizeBytes: "128KiB",
  maintenanceIntervalMs: "1s",
  gcGraceMs: "2s",
  purgeWithinMs: "10s",
};
const KEYS = 3;
const KEPT_RECORDS = 4;
const ERASED = "TO BE ERASED";

/** Through each node, one stream is truncated, and another is compacted by key and has keys erased. */
export function startRemovers(run, nodes, shards) {
  const [trimmed, keyed] = [namesByShard("trimmed", shards), namesByShard("keyed", shards).toReversed()];
  const removers = nodes.map(({ url }, index) => ({
    url,
    name: trimmed[index],
    keyedName: keyed[index],
    largeEvery: 1,
    acknowledged: 0,
    first: 0,
  }));
  const remove = (remover) => withClient(run, remover.url, (store) => keepRemoving(run, store, remover));
  return { removers, working: Promise.all(removers.map(remove)) };
}

async function keepRemoving(run, store, remover) {
  const trimmed = await store.createStream(remover.name);
  const keyed = await store.createStream(remover.keyedName, { retention: { compact: true } });
  while (!run.isDone) {
    const number = remover.acknowledged;
    const value = valueOf(remover, number);
    await trimmed.append(value);
    await keyed.appendBatch([
      { key: `kept ${number % KEYS}`, value },
      { key: `erased ${number}`, value: ERASED },
    ]);
    remover.first = Math.max(0, number - KEPT_RECORDS);
    await again(() => trimmed.truncate(remover.first));
    await again(() => keyed.eraseKey(`erased ${number}`));
    remover.acknowledged++;
    await sleep(5 * run.pauseMs);
  }
}

/** For a call that is safe to repeat, and whose outcome a fault has hidden. */
function again(call) {
  return retry({ attempts: 20 }, call);
}

/** The log objects in which streams now have records. */
export function listLogChunks(storeOptions) {
  return withStorage(storeOptions, async (storage) => {
    const root = await readRoot(storage.chunks);
    const names = [];
    for (let index = 0; index < root.shards; index++) {
      await withStoredShard(storage, root, index, async (shard) => {
        await shard.refresh();
        for await (const { name, log } of shard.chunksInUse()) if (log) names.push(shard.pathOf(name));
      });
    }
    return names;
  });
}

/** After a purge, what was kept is whole, and no chunk has a byte of what was erased. `logChunks` are those seen earlier. */
export async function checkRemoval(store, storeOptions, removers, logChunks) {
  await again(() => store.collectGarbage({ purge: true }));
  await checkRecords(store, removers);
  for (const remover of removers) {
    const records = await collect((await store.openStream(remover.keyedName)).read());
    const numbers = Array.from({ length: remover.acknowledged }, (_, number) => number);
    assert.deepEqual(
      records.map(({ value }) => Buffer.from(value).toString()),
      numbers.slice(-KEYS).map((number) => valueOf(remover, number)),
    );
  }
  await withStorage(storeOptions, async ({ chunks }) => {
    await mapConcurrently(await collect(chunks.list("store/")), 8, async ({ name }) => {
      // The nodes are still collecting garbage.
      const bytes = await chunks.read(name).catch((error) => assert.equal(error.code, "CHUNK_NOT_FOUND"));
      assert(!Buffer.from(bytes ?? "").includes(ERASED), `${name} has an erased record`);
    });
  });
  const report = await verifyStore(storeOptions);
  assert(report.ok, JSON.stringify(report));
  const left = new Set(await listLogChunks(storeOptions));
  const removedLogChunks = [...logChunks].filter((name) => !left.has(name)).length;
  assert(removedLogChunks > 0, `Of ${logChunks.size} log objects that served as data, none was removed.`);
  const erasures = removers.reduce((sum, { acknowledged }) => sum + acknowledged, 0);
  return { erasures, logChunks: logChunks.size, removedLogChunks };
}

async function withStorage(storeOptions, work) {
  const storage = await openStorage({ ...storeOptions, readOnly: true });
  return work(storage).finally(() => storage.close());
}
