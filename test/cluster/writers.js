import assert from "node:assert/strict";
import { randomInt } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "@tierline/client";
import { namesByShard } from "./nodes.js";

const SMALL_BYTES = 32;
const LARGE_BYTES = 2048;
const JSON_TYPE = { "content-type": "application/json" };

/** JSON in which every byte depends on the stream and the number. */
export function valueOf({ name, largeEvery }, number) {
  return JSON.stringify(
    "".padEnd(number % largeEvery === 0 ? LARGE_BYTES : SMALL_BYTES, `${name} ${number};`),
  );
}

/** What the writers of one run share. They pause between appends, and give up a request after `timeoutMs`. */
export function createRun(nodes, { pauseMs, timeoutMs }) {
  const counts = { tailsChecked: 0, failedRequests: 0, slowestAppendMs: 0 };
  return { nodes, pauseMs, timeoutMs, isDone: false, isAbandoned: false, ...counts };
}

/**
 * Numbered records, from a protocol producer on each shard and two `connect` clients on each node, while every node is
 * asked for the tails. `working` settles once the run is done, or at the first wrong answer.
 */
export async function startWriters(run, shards, largeEvery) {
  const producers = namesByShard("producer", shards).map((name) => ({ name, largeEvery, acknowledged: 0 }));
  const clients = run.nodes.flatMap(({ url }, index) =>
    namesByShard(`client${index}-`, shards)
      .slice(index, index + 2)
      .map((name) => ({ url, name, largeEvery, acknowledged: 0 })),
  );
  const writers = [...producers, ...clients];
  for (const writer of writers) await insist(run, writer, { method: "PUT", headers: JSON_TYPE });
  const working = Promise.all([
    ...producers.map((writer) => produce(run, writer)),
    ...clients.map((writer) => withClient(run, writer.url, (store) => appendByClient(run, store, writer))),
    ...run.nodes.map((node) => watchTails(run, node, producers)),
  ]);
  return { producers, writers, working };
}

/** The client outlasts any fault, but not the run. */
export async function withClient(run, url, work) {
  const abandon = new AbortController();
  const store = await connect(url, { retryTimeoutMs: "3m", signal: abandon.signal });
  const watch = setInterval(() => run.isAbandoned && abandon.abort(), 200);
  try {
    return await work(store);
  } finally {
    clearInterval(watch);
    abandon.abort();
  }
}

/** Resolves to nothing if there was no answer. */
async function ask(run, { url }, name, init) {
  try {
    const response = await fetch(`${url}/v1/stream/${name}`, {
      ...init,
      signal: AbortSignal.timeout(run.timeoutMs),
    });
    return { status: response.status, headers: response.headers, text: await response.text() };
  } catch {
    return undefined;
  }
}

/** Tries node after node, until one gives a verdict. A writer stays with that node, most of the time. */
async function insist(run, writer, init) {
  const { name } = writer;
  const { length } = run.nodes;
  if (writer.turn === undefined || randomInt(20) === 0) writer.turn = randomInt(length);
  for (; !run.isAbandoned; writer.turn++) {
    const answer = await ask(run, run.nodes[writer.turn % length], name, init);
    if (answer?.status < 500) return assert(answer.status < 300, `${name}: ${answer.status} ${answer.text}`);
    run.failedRequests++;
    await sleep(run.pauseMs);
  }
}

async function timed(run, appending) {
  const startedAt = performance.now();
  const result = await appending;
  run.slowestAppendMs = Math.max(run.slowestAppendMs, performance.now() - startedAt);
  return result;
}

async function produce(run, writer) {
  while (!run.isDone) {
    const number = String(writer.acknowledged);
    const headers = { ...JSON_TYPE, "producer-id": "p", "producer-epoch": "0", "producer-seq": number };
    await timed(run, insist(run, writer, { method: "POST", headers, body: valueOf(writer, number) }));
    writer.acknowledged++;
    await sleep(run.pauseMs);
  }
}

async function appendByClient(run, store, writer) {
  const stream = await store.openStream(writer.name);
  while (!run.isDone) {
    const numbers = [0, 1, 2].map((ahead) => writer.acknowledged + ahead);
    const appends = numbers.map((number) => stream.append(valueOf(writer, number)));
    assert.deepEqual(
      (await timed(run, Promise.all(appends))).map(({ sequenceNumber }) => sequenceNumber),
      numbers,
    );
    writer.acknowledged += numbers.length;
    await sleep(run.pauseMs);
  }
}

/** Whatever was acknowledged before a HEAD was sent must be in its answer. */
async function watchTails(run, node, writers) {
  while (!run.isDone) {
    await Promise.all(
      writers.map(async ({ name, acknowledged }) => {
        const answer = await ask(run, node, name, { method: "HEAD" });
        if (!answer || answer.status === 503) return;
        const tail = Number.parseInt(answer.headers.get("stream-next-offset"), 10);
        assert(
          tail >= acknowledged,
          `${node.url} said ${answer.status}: ${name} ends at ${tail}, not ${acknowledged}`,
        );
        run.tailsChecked++;
      }),
    );
    await sleep(5 * run.pauseMs);
  }
}

/** Each stream has exactly what was acknowledged, from its `first` record on. Resolves to how many that is in all. */
export async function checkRecords(store, writers) {
  let total = 0;
  for (const writer of writers) {
    const { name, acknowledged, first = 0 } = writer;
    let number = first;
    for await (const { value } of (await store.openStream(name)).read())
      assert.equal(Buffer.from(value).toString(), valueOf(writer, number++));
    assert.equal(number, acknowledged, `${name} ends at ${number}, not ${acknowledged}`);
    total += number - first;
  }
  return total;
}
