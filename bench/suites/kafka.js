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
  const contenders = {
    "tierline serve": contender({ client: "node" }),
    "Kafka, flushing every message, from Node": contender({ client: "node", kafka: FLUSHING }),
    "Kafka, flushing every message, from Java": contender({ client: "java", kafka: FLUSHING }),
    "Kafka, default flushing, from Node": contender({ client: "node", kafka: {} }),
    "Kafka, default flushing, from Java": contender({ client: "java", kafka: {} }),
  };
  await bench.compare(
    "100 B to one partition, acks=all: records a second, by appends in flight",
    contenders,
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
    // Long enough for a JVM to compile the request path.
    const warmUp = { inFlight: 8, durationMs: quick ? 2000 : 12_000 };
    const timed = [1, 64, 4096].map((inFlight) => ({ inFlight, durationMs: quick ? 1000 : 3000 }));
    const steps = [warmUp, ...timed];
    const results = await (client === "java" ? fromJava(server, steps) : fromNode(topic, steps));
    const rates = results
      .slice(1)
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
