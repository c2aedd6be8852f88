import { failOver } from "../../test/cluster/failover.js";
import { startMinio, startProxy } from "../../test/support/index.js";
import { isolated } from "../harness.js";

const ADDED_LATENCY_MS = 50;
const INTERVALS_MS = [20, 50, 100, 250];
const LOADS = new URL("remote/loads.js", import.meta.url);
const BILL = new URL("remote/bill.js", import.meta.url);

/** Every contender has `remote` durability, and the default settings unless its name gives another. */
export default async function (bench) {
  await countRequests(bench);
  const server = await startMinio();
  try {
    await measureLatency(bench, server);
    await measureBytes(bench, server);
    await measureFailover(bench, server);
  } finally {
    await server.stop();
  }
}

/** A takeover is a chain of requests, so it is as slow as they are. Flat out, they queue for the processor. */
async function measureFailover(bench, server) {
  const under = (load) => () => failOver(server, { loadMs: bench.quick ? 2000 : 4000, ...load });
  const clusters = await bench.compare("Three nodes under load, of which one is paused and then killed", {
    steady: under({ restMs: 2000 }),
    [`steady, ${ADDED_LATENCY_MS} ms added`]: under({ restMs: 2000, latencyMs: ADDED_LATENCY_MS }),
    "flat out": under({}),
  });
  for (const [load, { takeoverSeconds, falseTakeovers }] of Object.entries(clusters)) {
    bench.target(`seconds until a killed node's shards take writes, ${load}`, takeoverSeconds, { atMost: 3 });
    bench.target(`shards taken from a busy or paused node, ${load}`, falseTakeovers, { atMost: 0 });
  }
}

async function countRequests(bench) {
  const minutes = bench.quick ? 1 : 5;
  const at = (commitIntervalMs, megabytesPerSecond, span = minutes) =>
    isolated(BILL, "count", { commitIntervalMs, megabytesPerSecond, minutes: span });
  const bills = await bench.compare(
    `Requests of one shard with 8 streams, counted at the binding over ${minutes} simulated minutes, or a thirtieth of that at 50 MB/s`,
    {
      idle: at(20, 0),
      "250 ms, 0.1 MB/s": at(250, 0.1),
      ...Object.fromEntries(INTERVALS_MS.map((ms) => [`${ms} ms, 1 MB/s`, at(ms, 1)])),
      "20 ms, 50 MB/s": at(20, 50, minutes / 30),
      "250 ms, 50 MB/s": at(250, 50, minutes / 30),
    },
    { rounds: 1 },
  );
  const busiest = Math.max(...["0.1", "1"].map((rate) => bills[`250 ms, ${rate} MB/s`].writesPerSecond));
  bench.target("writes and listings a second at 250 ms", busiest, { atMost: 4.6 });
}

async function measureLatency(bench, server) {
  const steady = (parameters) =>
    through(server, ADDED_LATENCY_MS, "steady", { durationMs: bench.quick ? 2000 : 3000, ...parameters });
  await bench.compare(
    `One shard on MinIO, ${ADDED_LATENCY_MS} ms added to each request: 1 MB/s on 8 streams, by commitIntervalMs`,
    Object.fromEntries(
      INTERVALS_MS.map((ms) => [`${ms} ms`, steady({ commitIntervalMs: ms, streams: 8, perSecond: 1000 })]),
    ),
  );
  const { one, many } = await bench.compare("The same with 2 MB/s, on 1 or 10,000 streams", {
    one: steady({ streams: 1, perSecond: 2000, durationMs: 5000 }),
    many: steady({ streams: 10_000, perSecond: 2000, durationMs: 5000 }),
  });
  const latency = Math.max(one.medianMs, many.medianMs);
  bench.target("median append latency / added latency", latency / ADDED_LATENCY_MS, { atMost: 2 });
  bench.target("writes of 10,000 streams / of one", many.writesPerSecond / one.writesPerSecond, {
    atMost: 1.2,
  });
}

async function measureBytes(bench, server) {
  const { paced } = await bench.compare("One shard on MinIO: 50 MB/s on 8 streams, until all is repacked", {
    paced: through(server, 0, "steady", {
      streams: 8,
      perSecond: 48_828,
      durationMs: bench.quick ? 2000 : 4000,
    }),
  });
  bench.target("bytes uploaded / bytes appended", paced.uploadedPerAppended, { atMost: 1.15 });

  const parameters = { mebibytes: bench.quick ? 128 : 256 };
  const { delayed, sdk } = await bench.compare(
    `One shard flat out until all is tiered, and the bare SDK, with ${ADDED_LATENCY_MS} ms added but to the first`,
    {
      direct: through(server, undefined, "fill", parameters),
      delayed: through(server, ADDED_LATENCY_MS, "fill", parameters),
      sdk: through(server, ADDED_LATENCY_MS, "fillBySdk", parameters),
    },
  );
  bench.report("delayed / bare SDK", delayed.MBps / sdk.MBps);
  const goal = Math.min(150, 0.8 * sdk.MBps);
  bench.target("delayed MB/s, against 150 or 0.8 of the bare SDK", delayed.MBps, { atLeast: goal });
}

/** A load in a process of its own, behind a proxy unless there is no latency to give it. */
function through(server, latencyMs, load, parameters) {
  return async (setting) => {
    const proxy = latencyMs === undefined ? undefined : await startProxy(server.origin);
    if (proxy) proxy.latencyMs = latencyMs;
    const options = await server.freshOptions({ via: proxy?.url });
    return isolated(LOADS, load, { options, ...parameters })(setting).finally(() => proxy?.stop());
  };
}
