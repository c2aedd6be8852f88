import { cpSync, rmSync } from "node:fs";
import { connect } from "@tierline/client";
import { encodeFrame } from "@tierline/client/wire";
import { consume, TierlineError } from "@tierline/core";
import { collect, deferred, silentLogger } from "@tierline/core/internal";
import { SYSTEM } from "@tierline/core/light";
import { describe, expect, onTestFinished, test } from "vitest";
import { startProxy, temporaryDirectory } from "../../../test/support/index.js";
import { connectForTest, failureOf, serve, unreliableBinding, valuesOf } from "./support.js";

async function throughProxy(options = {}, storeOptions = {}) {
  const served = await serve({}, storeOptions);
  const proxy = await startProxy(served.url);
  onTestFinished(() => proxy.stop());
  const client = await connectForTest(proxy.url, options);
  const fail = (fault, operation: string, times = 1) =>
    proxy.inject(fault, { times, when: ({ url }) => url.includes(`/${operation}?`) });
  return { served, proxy, client, fail };
}

const numbers = (count: number) => Array.from({ length: count }, (_, index) => String(index));

test("any name works", async () => {
  const { url, store } = await serve();
  const client = await connectForTest(url);
  const names = [
    "..",
    "../x",
    "a//b",
    "/",
    "%",
    "%2F",
    "a+b c",
    "?&=#",
    "__ds/x",
    "__proto__",
    "ü😀",
    "\n",
    "é".repeat(512),
  ];
  for (const name of names) await (await client.createStream(name)).append(name);
  for (const name of names) {
    expect(await valuesOf(await store.openStream(name))).toEqual([name]);
    expect(await valuesOf(await client.openStream(name))).toEqual([name]);
  }
});

test("appends are merged into few requests, and keep their order, numbers and batches", async () => {
  const { client, proxy } = await throughProxy();
  const stream = await client.createStream("s");
  const plain = numbers(1000).map((value) => stream.append(value));
  const bad = expect(stream.append({ value: "x", timestamp: Number.NaN })).rejects.toMatchObject({
    code: "INVALID_ARGUMENT",
  });
  const rest = [
    stream.appendBatch(["a", "b"]),
    stream.append("c", { expectedSequenceNumber: 1002 }),
    stream.append("d"),
  ];
  await Promise.all([bad, stream.seal()]);
  expect((await Promise.all([...plain, ...rest])).map(({ sequenceNumber }) => sequenceNumber)).toEqual([
    ...numbers(1001).map(Number),
    1002,
    1003,
  ]);
  expect(proxy.requests.filter(({ url }) => url.includes("/write?"))).toHaveLength(4);
  const records = await collect(stream.read());
  expect(
    records.filter(({ startsBatch }) => !startsBatch).map(({ sequenceNumber }) => sequenceNumber),
  ).toEqual([1001]);
});

test("an append joins those that wait only if its stream and its condition are theirs", async () => {
  const client = await connectForTest((await serve()).url);
  const { name, id } = await client.createStream("s");
  const append = (write = {}) =>
    client[SYSTEM]
      .write([{ stream: { name, id }, records: ["x"], expectedRows: [["k", null]], ...write }])
      .then(
        ([{ sequenceNumber }]) => sequenceNumber,
        ({ code }) => code,
      );
  const unlike = [
    { expectedRows: [["k", "v"]] },
    { expectedRows: [7] },
    { stream: { name, id: "0" } },
    { records: 7 },
  ];
  expect(await Promise.all([append(), ...unlike.flatMap((write) => [append(write), append()])])).toEqual([
    0,
    "ROW_MISMATCH",
    1,
    "INVALID_ARGUMENT",
    2,
    "STREAM_NOT_FOUND",
    3,
    "INVALID_ARGUMENT",
    4,
  ]);
});

test("a listing spans pages", async () => {
  const { url, store } = await serve();
  await Promise.all(numbers(1100).map((name) => store.createStream(name)));
  const client = await connectForTest(url);
  expect((await collect(client.listStreams())).map(({ name }) => name)).toEqual(numbers(1100).sort());
  expect(await collect(client.listStreams({ limit: 1050 }))).toHaveLength(1050);
});

test("a group needs only the URL", async () => {
  const topic = await (await connectForTest((await serve()).url)).createTopic("t", { partitions: 2 });
  await topic.appendBatch(numbers(20).map((value) => ({ key: value, value })));
  const handled = new Set<string>();
  const subscription = await consume(topic, {
    group: "g",
    handler: ({ value }) => void handled.add(Buffer.from(value).toString()),
  });
  await expect.poll(() => handled.size, { timeout: 30_000 }).toBe(20);
  await subscription.stop();
  expect((await topic.lag("g")).map(({ records }) => records)).toEqual([0n, 0n]);
});

describe("retries", () => {
  test.each(["lostReply", "cutBody", "cutUpload", "reset", "unavailable"])(
    "after %s, each change happens once",
    async (fault) => {
      const { client, fail } = await throughProxy();
      const faults = ["create", "fork"].map((operation) => fail(fault, operation));
      const stream = await client.createStream("s", { exclusive: true, records: ["a"] });
      faults.push(fail(fault, "write"));
      expect(await stream.appendBatch(["b", "c"], { expectedSequenceNumber: 1, seal: true })).toEqual({
        sequenceNumber: 1,
        nextSequenceNumber: 3,
      });
      faults.push(fail(fault, "write"));
      await stream.setAttributes({ owner: "me" }, { expectedAttributes: { owner: null } });
      const fork = await stream.fork("fork", { records: ["d"] });
      expect(await stream.getAttributes()).toEqual({ owner: "me" });
      faults.push(fail(fault, "write"));
      await stream.delete();
      expect(await valuesOf(fork)).toEqual(["a", "b", "c", "d"]);
      expect((await collect(client.listStreams())).map(({ attributes }) => attributes)).toEqual([{}]);
      expect(faults.map(({ hits }) => hits)).toEqual([1, 1, 1, 1, 1]);
    },
  );

  test("a new server recognises an append that the old one stored", async () => {
    const { served, client, proxy } = await throughProxy();
    const stream = await client.createStream("s", { records: ["a"] });
    const direct = await served.store.openStream("s");
    proxy.inject("lostReply", { times: Infinity, when: () => !restarted });
    let restarted = false;
    const result = stream.append("b");
    await expect.poll(() => valuesOf(direct), { timeout: 30_000 }).toEqual(["a", "b"]);
    await direct.append("c");
    await served.restart();
    restarted = true;
    expect((await result).sequenceNumber).toBe(1);
    expect(await valuesOf(stream)).toEqual(["a", "b", "c"]);
  });

  test("what cannot be known is OUTCOME_UNKNOWN, and what was never sent is not", async () => {
    const { served, client, fail } = await throughProxy({ retryTimeoutMs: 0 });
    const stream = await client.createStream("s");
    fail("lostReply", "write");
    await expect(stream.append("a")).rejects.toMatchObject({ code: "OUTCOME_UNKNOWN", retryable: false });
    expect((await stream.append("b")).sequenceNumber).toBe(1);

    const direct = await (await connectForTest(served.url, { retryTimeoutMs: 0 })).openStream("s");
    await served.restart(async () => {
      await expect(connect(served.url)).rejects.toMatchObject({ code: "SERVER_UNAVAILABLE" });
      await expect(direct.append("c")).rejects.toMatchObject({ code: "SERVER_UNAVAILABLE", retryable: true });
    });
  });

  test("a concat is not sent twice", async () => {
    const { client, fail } = await throughProxy();
    const stream = await client.createStream("s");
    await client.createStream("source", { records: ["a"], seal: true });
    fail("lostReply", "concat");
    await expect(stream.concat("source")).rejects.toMatchObject({ code: "OUTCOME_UNKNOWN" });
    expect(await valuesOf(stream)).toEqual(["a"]);
  });

  test("a client of 0.1 is recognised however many others have written, and its late tries are refused", async () => {
    const { url, store } = await serve();
    const stream = await store.createStream("s");
    const record = {
      value: Buffer.from("x"),
      key: undefined,
      timestamp: undefined,
      headers: [],
      startsBatch: true,
    };
    const send = (id: string, more = {}) =>
      fetch(`${url}/v1/api/append?stream=s`, {
        method: "POST",
        body: encodeFrame({ options: {}, writer: { id, serial: 1, ...more } }, [record]),
      });
    await send("early");
    await Promise.all(numbers(40).map((id) => send(id)));
    expect(await (await send("early")).json()).toEqual({ sequenceNumber: 0, nextSequenceNumber: 1 });
    const copies = await Promise.all(numbers(5).map(async () => (await send("early", { serial: 2 })).json()));
    expect(copies).toEqual(Array(5).fill({ sequenceNumber: 41, nextSequenceNumber: 42 }));
    expect(await failureOf(await send("early"))).toEqual([409, "DUPLICATE_APPEND"]);
    expect(await stream.info()).toMatchObject({ nextSequenceNumber: 42, attributes: {} });
  });
});

describe("reads", () => {
  test("one that is cut carries on, and stops where it would have", async () => {
    const { client, fail } = await throughProxy();
    const values = numbers(300).map((value) => value.padEnd(10_000));
    const stream = await client.createStream("s", { records: values });
    const fault = fail("cutBody", "read", 2);
    expect(await valuesOf(stream)).toEqual(values);
    expect(fault.hits).toBe(2);
  });

  test.each([false, true])("a follower outlives the server (last record truncated: %s)", async (truncate) => {
    const { served, client, proxy } = await throughProxy();
    const stream = await client.createStream("s", { records: ["a"] });
    const records = stream.read({ follow: true })[Symbol.asyncIterator]();
    await records.next();
    await served.restart(() => proxy.cutOff());
    const direct = await served.store.openStream("s");
    await direct.append("b", { seal: true });
    if (truncate) await direct.truncate(1);
    proxy.restore();
    expect((await records.next()).value.sequenceNumber).toBe(1);
    expect((await records.next()).done).toBe(true);
  });

  test.each([{ since: ["new", "newer"] }, { since: [] }])(
    "a follower notices that the store lost records which it has read (then $since)",
    async ({ since }) => {
      const [dataDir, backup] = [temporaryDirectory(), temporaryDirectory()];
      const { served, client, proxy } = await throughProxy({}, { dataDir });
      const stream = await client.createStream("s");
      await served.restart(() => cpSync(dataDir, backup, { recursive: true }));
      await stream.append("lost");
      const records = stream.read({ follow: true })[Symbol.asyncIterator]();
      await records.next();
      await served.restart(async () => {
        await proxy.cutOff();
        rmSync(dataDir, { recursive: true });
        cpSync(backup, dataDir, { recursive: true });
      });
      await (await served.store.openStream("s")).appendBatch(since, { seal: true });
      proxy.restore();
      await expect(records.next()).rejects.toMatchObject({ code: "STREAM_REWOUND" });
    },
  );
});

test("malformed requests and URLs are refused", async () => {
  const { url, store } = await serve();
  await store.createStream("s");
  for (const body of [
    "",
    "{}",
    encodeFrame({}),
    encodeFrame({ options: null, writer: { id: "a", serial: 1 } }),
  ]) {
    expect(await failureOf(await fetch(`${url}/v1/api/append?stream=s`, { method: "POST", body }))).toEqual([
      400,
      "INVALID_ARGUMENT",
    ]);
  }
  await expect(connect("localhost:4437")).rejects.toMatchObject({ code: "INVALID_CONFIG" });
  await expect(connect(`${url}/elsewhere`)).rejects.toMatchObject({ code: "UNKNOWN_ROUTE" });
});

test("a read fails, as it does embedded, when the binding cannot be read", async () => {
  const { chunks, storeOptions } = unreliableBinding();
  const served = await serve({}, storeOptions);
  await served.store.createStream("s", { records: ["a"] });
  await served.restart();
  const stream = await (await connectForTest(served.url)).openStream("s");
  chunks.read = () => Promise.reject(new TierlineError("STORAGE_UNAVAILABLE", "Down.", { retryable: true }));
  onTestFinished(() => void Reflect.deleteProperty(chunks, "read"));
  await expect(collect(stream.read())).rejects.toMatchObject({
    code: "STORAGE_UNAVAILABLE",
    retryable: true,
  });
});

test("an append outlasts a short outage of a remote log, and is stored once", async () => {
  const { outage, storeOptions } = unreliableBinding();
  const { url, store } = await serve({}, { ...storeOptions, durability: "remote" });
  const stream = await (await connectForTest(url)).createStream("s");
  outage.on = true;
  const results = Promise.allSettled([stream.append("a"), stream.append("b", { expectedSequenceNumber: 1 })]);
  await expect.poll(async () => (await store.status()).writable, { timeout: 30_000 }).toBe(false);
  outage.on = false;
  expect(await results).toMatchObject([{ value: { sequenceNumber: 0 } }, { value: { sequenceNumber: 1 } }]);
  expect(await valuesOf(stream)).toEqual(["a", "b"]);
});

test("positionAttribute is set, once, although the reply is lost", async () => {
  const { client, fail } = await throughProxy();
  const stream = await client.createStream("s", { records: ["a"] });
  const fault = fail("lostReply", "write");
  expect((await stream.append("b", { positionAttribute: "at" })).sequenceNumber).toBe(1);
  await stream.append("c", { positionAttribute: ["x", "y"] });
  await expect(stream.append("d", { positionAttribute: [""] })).rejects.toMatchObject({
    code: "INVALID_NAME",
  });
  expect(await stream.getAttributes()).toEqual({ at: "1", x: "2", y: "2" });
  expect([await valuesOf(stream), fault.hits]).toEqual([["a", "b", "c"], 1]);
});

describe("with the server down", () => {
  async function consumeOne(options) {
    const { url, server } = await serve();
    const client = await connect(url, { retryTimeoutMs: "1h", logger: silentLogger });
    const topic = await client.createTopic("t");
    await topic.append("a");
    const subscription = await consume(topic, { group: "g", ...options });
    // Either would outlast the test if it waited for the retries, or for calls that are timed by the lease.
    const stop = async () => {
      await subscription.stop();
      await expect(client.close()).rejects.toMatchObject({ code: "SERVER_UNAVAILABLE" });
    };
    return { server, topic, subscription, stop };
  }

  test("a consumer stops, and its store closes, without waiting to give up its leases", async () => {
    const errors: string[] = [];
    const onError = ({ code }) => errors.push(code);
    const { server, topic, stop } = await consumeOne({ leaseMs: 3_600_000, handler() {}, onError });
    await expect.poll(async () => (await topic.lag("g"))[0].records, { timeout: 30_000 }).toBe(0n);
    await server.close();
    await stop();
    expect(errors).toEqual(["TIMEOUT"]);
  });

  test("a last commit is awaited only while the lease lasts", async () => {
    const [started, mayEnd] = [deferred(), deferred()];
    const handler = () => (started.resolve(), mayEnd.promise);
    const { server, subscription, stop } = await consumeOne({
      leaseMs: 1000,
      drainTimeoutMs: 3_600_000,
      handler,
    });
    await started.promise;
    await server.close();
    mayEnd.resolve();
    await stop();
    expect(subscription.partitions).toEqual([]);
  });
});
