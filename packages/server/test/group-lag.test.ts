import { expect, onTestFinished, test } from "vitest";
import { createCluster } from "./cluster-support.js";
import { connectForTest, serve } from "./support.js";

async function lagsAt(url: string) {
  const text = await (await fetch(`${url}/metrics`)).text();
  const series = text.matchAll(/^tierline_group_lag_records\{topic="(.*)",group="(.*)"\} (\d+)$/gm);
  return Object.fromEntries(
    Array.from(series, ([, topic, group, lag]) => [`${topic} ${group}`, Number(lag)]),
  );
}

const patiently = { timeout: 30_000 };

test("each group's lag follows appends, resets, truncation and deletion", async () => {
  const { url, store } = await serve();
  const topic = await store.createTopic("t", { partitions: 2 });
  await topic.appendBatch([0, 0, 0, 1, 1].map((partition) => ({ partition, value: "x" })));
  await topic.reset("Behind", "earliest");
  await topic.reset("level", "latest");
  await store.createStream("order-1", { records: ["a", "b"] });
  await (await store.createFeed("f", { prefix: "order-" })).reset("totals", "earliest");
  await expect.poll(() => lagsAt(url), patiently).toEqual({ "t Behind": 5, "t level": 0, "f totals": 2 });

  await topic.append({ partition: 1, value: "x" });
  await (await store.openStream("topics/t/0")).truncate(2);
  await store.deleteFeed("f");
  await expect.poll(() => lagsAt(url), patiently).toEqual({ "t Behind": 4, "t level": 1 });
});

test("the nodes of a cluster count each partition once between them", async () => {
  const cluster = createCluster();
  onTestFinished(cluster.stop);
  const nodes = await cluster.pair();
  const topic = await (await connectForTest(nodes[0].url)).createTopic("t", { partitions: 8 });
  await topic.appendBatch(Array.from({ length: 8 }, (_, partition) => ({ partition, value: "x" })));
  await topic.reset("g", "earliest");
  const total = async () =>
    (await Promise.all(nodes.map(({ url }) => lagsAt(url)))).reduce(
      (sum, lags) => sum + (lags["t g"] ?? 0),
      0,
    );
  await expect.poll(total, patiently).toBe(8);
});
