import { setTimeout as sleep } from "node:timers/promises";
import { DEFAULT_SHARDS, namesByShard, startNodes, until, untilBalanced } from "./nodes.js";

const WRITERS_PER_SHARD = 4;
const PAUSE_MS = 3000;

/**
 * Three nodes with the default settings take appends, from writers that rest for `restMs` after each. After `loadMs` one
 * is paused for less than its lease, which must move no shard. Then it is killed, and the time until all its shards take
 * writes is measured. `latencyMs` is added to each request to the storage.
 */
export async function failOver(server, { loadMs, restMs = 0, latencyMs = 0 }) {
  const nodes = await startNodes(server, 3);
  const [victim, { url }] = nodes;
  const write = async (name, method, body, headers) => {
    const init = { method, body, headers: { "content-type": "text/plain", ...headers } };
    const response = await fetch(`${url}/v1/stream/${name}`, init);
    await response.arrayBuffer();
    return response.ok;
  };
  const leaseRequests = (wanted) =>
    nodes.flatMap(({ proxy }) => proxy.requests).filter((request) => wanted(request)).length;
  const load = { isOver: false, appends: 0 };
  /** @type {Promise<void>[]} */
  let writers = [];
  try {
    await untilBalanced(nodes, DEFAULT_SHARDS);
    const watched = (await victim.shards()).map((shard) => namesByShard("s", DEFAULT_SHARDS)[shard]);
    const loaded = namesByShard("load", DEFAULT_SHARDS);
    for (const name of [...watched, ...loaded]) await until("a stream", () => write(name, "PUT", "before"));
    for (const { proxy } of nodes) Object.assign(proxy, { latencyMs, requests: [] });
    const keepWriting = async (name) => {
      while (!load.isOver) {
        if (await write(name, "POST", "x".repeat(1024))) load.appends++;
        if (restMs > 0) await sleep(restMs * (0.5 + Math.random()));
      }
    };
    writers = loaded.flatMap((name) => Array.from({ length: WRITERS_PER_SHARD }, () => keepWriting(name)));

    await sleep(loadMs);
    const appendsPerSecond = (load.appends * 1000) / loadMs;
    const billed = leaseRequests((request) => request.method !== "DELETE" && request.url.includes("leases"));
    victim.process.child.kill("SIGSTOP");
    await sleep(PAUSE_MS);
    victim.process.child.kill("SIGCONT");
    await until("the paused node to answer", () => write(watched[0], "POST", "+paused"));
    const falseTakeovers = leaseRequests(
      (request) => request.method === "PUT" && request.url.includes("/owners/"),
    );

    const producer = { "producer-id": "p", "producer-epoch": "0", "producer-seq": "0" };
    const killedAt = performance.now();
    await victim.kill();
    await Promise.all(
      watched.map((name) => until("a takeover", () => write(name, "POST", "+after", producer))),
    );
    const takeoverSeconds = (performance.now() - killedAt) / 1000;
    const read = async (name) => (await fetch(`${url}/v1/stream/${name}`)).text();
    return {
      takeoverSeconds,
      falseTakeovers,
      appendsPerSecond,
      leaseRequestsPerNodeSecond: (billed * 1000) / loadMs / nodes.length,
      check: {
        expected: watched.map((_, index) => (index === 0 ? "before+paused+after" : "before+after")),
        actual: await Promise.all(watched.map(read)),
      },
    };
  } finally {
    load.isOver = true;
    await Promise.allSettled(writers);
    await Promise.all(nodes.map((node) => node.stop()));
  }
}
