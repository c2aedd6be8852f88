import { connectKafka } from "@tierline/kafka";
import { kafkaLag } from "@tierline/scaler";
import { Kafka, logLevel, Partitioners } from "kafkajs";
import { expect, onTestFinished, test } from "vitest";
import { runCli, startKafka, uniqueName } from "../support/index.js";

test("lag equals what the broker's offsets say", { timeout: 300_000 }, async () => {
  const { brokers } = await startKafka();
  const [topic, groupId] = [uniqueName(), uniqueName()];
  const ours = await connectKafka({ brokers });
  onTestFinished(() => ours.close());
  await ours.createTopic(topic, { partitions: 4 });

  // Another client writes, commits and reads the offsets.
  const client = new Kafka({
    brokers,
    logLevel: logLevel.NOTHING,
    retry: { retries: 20, maxRetryTime: 1000 },
  });
  const [admin, producer] = [
    client.admin(),
    client.producer({ createPartitioner: Partitioners.DefaultPartitioner }),
  ];
  await Promise.all([admin.connect(), producer.connect()]);
  onTestFinished(() => admin.disconnect());
  onTestFinished(() => producer.disconnect());
  // One partition at a time: when a new one is not ready, kafkajs sends the whole request again.
  for (const [partition, count] of [30, 20, 10, 10].entries()) {
    await producer.send({
      topic,
      messages: Array.from({ length: count }, () => ({ partition, value: "x" })),
    });
  }
  const commits = ["12", "20", "2"].map((offset, partition) => ({ partition, offset }));
  await admin.setOffsets({ groupId, topic, partitions: commits });
  await admin.deleteTopicRecords({
    topic,
    partitions: [2, 3].map((partition) => ({ partition, offset: "6" })),
  });

  const [{ partitions: committed }] = await admin.fetchOffsets({ groupId, topics: [topic] });
  const expected = (await admin.fetchTopicOffsets(topic))
    .sort((a, b) => a.partition - b.partition)
    .map(({ partition, low, high }) => {
      const commit = committed.find((found) => found.partition === partition)?.offset;
      return String(Number(high) - Math.max(Number(low), Number(commit)));
    });
  expect(expected).toEqual(["18", "0", "4", "4"]);

  const { stdout, stderr } = await runCli([
    "lag",
    "--kafka-brokers",
    brokers.join(),
    "--topic",
    topic,
    "--group",
    groupId,
    "--json",
  ]);
  expect(
    JSON.parse(stdout || "[]").map(({ lag }) => lag),
    stderr,
  ).toEqual(expected);

  const source = kafkaLag(ours, { topic, group: groupId });
  const lags = async () => (await source()).partitions.map(({ lag }) => lag);
  expect(await lags()).toEqual([18n, 0n, 4n, 1n]);
  await admin.createPartitions({ topicPartitions: [{ topic, count: 5 }] });
  await expect.poll(lags, { timeout: 30_000 }).toEqual([18n, 0n, 4n, 1n, 1n]);
});
