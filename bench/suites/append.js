import { isolated } from "../harness.js";

const workloads = new URL("append/workloads.js", import.meta.url);

const RACES = [
  { title: "100 B, 1 in flight", atLeast: 0.9, size: 100, inFlight: 1 },
  { title: "100 B, 64 in flight", atLeast: 1.2, size: 100, inFlight: 64 },
  { title: "100 B, 4,096 in flight", atLeast: 2, size: 100, inFlight: 4096 },
  { title: "1 MiB, 16 in flight", atLeast: 1.3, size: 2 ** 20, inFlight: 16 },
  { title: "100 B in batches of 1,000, 16 in flight", atLeast: 4, size: 100, inFlight: 16, batch: 1000 },
  { title: "Replay of 100 B records", atLeast: 2, workload: "replay" },
];

/** @param {import("../harness.js").Bench} bench */
export default async function (bench) {
  for (const { title, atLeast, workload = "appends", ...parameters } of RACES) {
    const contenders = ["tierline", "sqlite", "leveldb"].map((contender) => [
      contender,
      isolated(workloads, workload, { contender, ...parameters }),
    ]);
    const { tierline, sqlite, leveldb } = await bench.compare(title, Object.fromEntries(contenders));
    bench.target(
      `${title}: ours / the best peer`,
      tierline.perSecond / Math.max(sqlite.perSecond, leveldb.perSecond),
      { atLeast },
    );
  }

  const over = (streams) =>
    isolated(workloads, "appends", { contender: "tierline", size: 100, inFlight: 4096, streams });
  const { one, many } = await bench.compare("100 B, 4,096 in flight, on one stream and on 10,000", {
    one: over(1),
    many: over(10_000),
  });
  bench.target("10,000 streams / one", many.perSecond / one.perSecond, { atLeast: 0.7 });

  const gibibytes = bench.quick ? 0.5 : 4;
  const { long } = await bench.compare(
    `${gibibytes} GiB appended and read back`,
    { long: isolated(workloads, "oneLongStream", { gibibytes }) },
    { rounds: 1 },
  );
  bench.target("Peak RSS in MB", long.peakRssMB, { atMost: 400 });

  const { quiet } = await bench.compare("10,000 streams, one small append each", {
    quiet: isolated(workloads, "quietStreams", { streams: 10_000 }),
  });
  bench.target("Calls to create", quiet.creates, { atMost: 10 });

  await bench.compare("Latency while tiering and compaction run", {
    tierline: isolated(workloads, "latencyUnderTiering"),
  });
}
