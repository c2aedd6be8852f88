import { rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { shardOf } from "@tierline/core/internal";
import { freePort, startCli, startProxy, temporaryDirectory } from "../support/index.js";

export const DEFAULT_SHARDS = 8;
const PATIENCE_MS = 90_000;

export async function until(what, condition) {
  const deadline = performance.now() + PATIENCE_MS;
  while (!(await condition())) {
    if (performance.now() > deadline) throw new Error(`Waited in vain for ${what}.`);
    await sleep(50);
  }
}

/** One stream name for each shard. */
export function namesByShard(stem, shards) {
  const names = [];
  for (let count = 0; Object.keys(names).length < shards; count++)
    names[shardOf(stem + count, shards)] ??= stem + count;
  return names;
}

/**
 * Real `tierline serve --cluster` processes on a new store, each behind its own proxy to the storage unless `direct`.
 * `settings` are the store's.
 */
export async function startNodes(server, count, flags = [], { settings = {}, direct = false } = {}) {
  const storeOptions = { ...(await server.freshOptions({ via: server.origin })), ...settings };
  const nodes = [];
  while (nodes.length < count) {
    const proxy = direct ? undefined : await startProxy(server.origin);
    const config = JSON.stringify(storeOptions).replaceAll(server.origin, proxy?.url ?? server.origin);
    nodes.push(Object.assign(createNode(proxy, config, await freePort(), flags), { storeOptions }));
  }
  await Promise.all(nodes.map((node) => node.start()));
  return nodes;
}

function createNode(proxy, config, port, flags) {
  const url = `http://127.0.0.1:${port}`;
  const env = { TIERLINE_SERVER_CLUSTER_SECRET: "known to the nodes of this test" };
  const node = {
    url,
    proxy,
    process: undefined,
    directory: undefined,
    async start() {
      node.directory = temporaryDirectory();
      await writeFile(join(node.directory, "node.json"), config);
      const args = ["serve", "--cluster", "--config", "node.json", "--port", String(port), ...flags];
      node.process = startCli(args, { cwd: node.directory, env });
      await node.process.waitFor(/Serving at/);
    },
    async kill() {
      await node.process.stop("SIGKILL");
      await rm(node.directory, { recursive: true, force: true });
    },
    /** Those that it has open. */
    async shards() {
      const metrics = await (await fetch(`${url}/metrics`)).text();
      return [...metrics.matchAll(/^tierline_streams\{shard="(\d+)"/gm)].map(([, shard]) => Number(shard));
    },
    async stop() {
      await node.kill();
      await proxy?.stop();
    },
  };
  return node;
}

export async function untilBalanced(nodes, shards) {
  await until("the nodes to share the shards", async () => {
    const shares = await Promise.all(nodes.map((node) => node.shards()));
    const all = shares.flat();
    const isFair = shares.every(({ length }) => length >= Math.floor(shards / nodes.length));
    return isFair && all.length === shards && new Set(all).size === shards;
  });
}
