// Our server beside a real broker, which is reached both as a Node program would and through its own Java producer.
import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { connect } from "@tierline/client";
import { connectKafka } from "@tierline/kafka";
import { installKafka, startKafka } from "../../test/support/kafka.js";
import { isolated, seconds } from "../harness.js";
import { servers } from "./http/servers.js";

const TOPIC = "bench";
const FLUSHING = { "log.flush.interval.messages": 1 };

/** @param {import("../harness.js").Bench} bench */
export default async function (bench) {
  const contender = (parameters) => isolated(import.meta.url, "produce", parameters);
  const { tierline, java } = await bench.compare(
    "100 B to one partition, synced, beside Kafka's Java client: records a second, by appends in flight",
    { tierline: contender({ client: "node" }), java: contender({ client: "java", kafka: FLUSHING }) },
    { rounds: 1 },
  );
  bench.target("4,096 in flight: ours / Kafka's, flushing", tierline["at 4096"] / java["at 4096"], {
    atLeast: 1.2,
  });
  await bench.compare(
    "The same in Kafka's other settings",
    {
      "Flushing every message, from Node": contender({ client: "node", kafka: FLUSHING }),
      "Default flushing (not durable), from Node": contender({ client: "node", kafka: {} }),
      "Default flushing (not durable), from Java": contender({ client: "java", kafka: {} }),
    },
    { rounds: 1 },
  );
}

export async function produce({ directory, quick, client, kafka }) {
  const server = await (kafka
    ? startKafka({ properties: kafka, jvmFlags: ["-Xmx1g"] })
    : servers.tierline(directory));
  const topics = await (kafka ? connectKafka({ brokers: server.brokers }) : connect(server.url));
  try {
    const topic = await topics.createTopic(TOPIC, { partitions: 1 });
    // Long enough for a JVM to compile the paths of a request and of a record.
    const warmUps = [
      { inFlight: 8, durationMs: quick ? 2000 : 9000 },
      { inFlight: 4096, durationMs: quick ? 1000 : 3000 },
    ];
    const timed = [1, 64, 4096].map((inFlight) => ({ inFlight, durationMs: quick ? 1000 : 3000 }));
    const steps = [...warmUps, ...timed];
    const results = await (client === "java" ? fromJava(server, steps) : fromNode(topic, steps));
    const rates = results
      .slice(warmUps.length)
      .map(({ count, elapsed }, index) => [`at ${timed[index].inFlight}`, count / elapsed]);
    const [{ nextOffset }] = await topic.bounds();
    const expected = results.reduce((sum, { count }) => sum + count, 0);
    return { ...Object.fromEntries(rates), check: { expected, actual: Number(nextOffset) } };
  } finally {
    await topics.close();
    await server.stop();
  }
}

/** Through the topic interface, which batches what is in flight. */
async function fromNode(topic, steps) {
  const value = randomBytes(100);
  const results = [];
  for (const { inFlight, durationMs } of steps) {
    const end = performance.now() + durationMs;
    let count = 0;
    const lane = async () => {
      for (; performance.now() < end; count++) await topic.append(value);
    };
    const elapsed = await seconds(() => Promise.all(Array.from({ length: inFlight }, lane)));
    results.push({ count, elapsed });
  }
  return results;
}

async function fromJava({ brokers }, steps) {
  const { stdout } = await promisify(execFile)("java", [
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-cp",
    await installKafka(),
    fileURLToPath(new URL("kafka/Produce.java", import.meta.url)),
    brokers[0],
    TOPIC,
    ...steps.map(({ inFlight, durationMs }) => `${inFlight}:${durationMs}`),
  ]);
  return stdout
    .trim()
    .split("\n")
    .map((line) => {
      const [count, elapsed] = line.split(" ").map(Number);
      return { count, elapsed };
    });
}
