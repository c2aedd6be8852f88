import { isolated } from "../harness.js";

const workloads = new URL("append/workloads.js", import.meta.url);

const SMALL = [
  { title: "100 B, 1 in flight", atLeast: 1, size: 100, inFlight: 1 },
  { title: "100 B, 64 in flight", atLeast: 1.5, size: 100, inFlight: 64 },
  { title: "100 B, 4,096 in flight", atLeast: 2.5, size: 100, inFlight: 4096 },
];
const RACES = [
  ...SMALL,
  ...SMALL.map((race) => ({
    ...race,
    title: `${race.title.replace(",", " with")}, on one core`,
    oneCore: true,
  })),
  { title: "1 MiB, 16 in flight", atLeast: 1.3, size: 2 ** 20, inFlight: 16 },
  { title: "100 B in batches of 1,000, 16 in flight", atLeast: 4, size: 100, inFlight: 16, batch: 1000 },
  { title: "Replay of 100 B records", atLeast: 2, workload: "replay" },
];

/** @param {import("../harness.js").Bench} bench */
export default async function (bench) {
  for (const { title, atLeast, workload = "appends", oneCore, ...parameters } of RACES) {
    const contenders = ["tierline", "sqlite", "leveldb"].map((contender) => [
      contender,
      isolated(workloads, workload, { contender, ...parameters }, { oneCore }),
    ]);
    if (workload === "appends")
      contenders.push(["disk", isolated(workloads, "bareWrites", parameters, { oneCore })]);
    const { tierline, sqlite, leveldb, disk } = await bench.compare(title, Object.fromEntries(contenders));
    bench.target(
      `${title}: ours / the best peer`,
      tierline.perSecond / Math.max(sqlite.perSecond, leveldb.perSecond),
      { atLeast },
    );
    if (disk) bench.report(`${title}: ours / the bare disk`, tierline.perSecond / disk.perSecond);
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

  const steady = (contender) => isolated(workloads, "latencyUnderTiering", { contender });
  const { tierline, sqlite } = await bench.compare(
    "Latency while tiering and repacking run",
    { tierline: steady("tierline"), sqlite: steady("sqlite") },
    { summary: "worst" },
  );
  bench.target("p99 in the worst round: ours / SQLite's", tierline.p99Ms / sqlite.p99Ms, { atMost: 3 });
  bench.target("The event loop's longest stall, in ms", tierline.loopDelayMaxMs, { atMost: 20 });
}
