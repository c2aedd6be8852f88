import { createContext, deferred, silentLogger } from "@tierline/core/internal";
import { expect, onTestFinished, test, vi } from "vitest";
import { connectWire, decodeResponse, encodeRequest, framed } from "../../../test/support/kafka-wire.js";
import { Code } from "../src/errors.js";
import { listen } from "../src/net/listener.js";
import { manualClock } from "./support.js";

const PATIENCE = { timeout: 30_000 };

const produce = (name, { acks = -1, size = 0 } = {}) => ({
  acks,
  timeoutMs: 0,
  topicData: [{ name, partitionData: [{ index: 0, records: Buffer.alloc(size) }] }],
});
const fetch = { maxWaitMs: 0, minBytes: 0, topics: [] };
const plain = (text) => ({ authBytes: Buffer.from(text) });
const authenticate = async ({ user, password }) =>
  password === "sécret" ? { principal: user, expiresAt: 100_000 } : undefined;

/** Each Produce is held until the test finishes it. */
async function setUp(options = {}) {
  const clock = manualClock();
  const [calls, logs] = [[], []];
  const log = (fields) => logs.push(fields.reason);
  const Produce = ({ topicData: [{ name }] }, call) => {
    const { promise, resolve, reject } = deferred();
    const finish = (errorCode = 0) =>
      resolve({ responses: [{ name, partitionResponses: [{ index: 0, errorCode, baseOffset: 0 }] }] });
    calls.push({ name, call, finish, reject });
    return promise;
  };
  const context = createContext({ clock, logger: { ...silentLogger, warn: log, error: log } });
  const listener = await listen({
    context,
    host: "127.0.0.1",
    port: 0,
    ...options,
    handlers: { Produce, ...options.handlers },
  });
  onTestFinished(() => {
    const closed = listener.close();
    clock.advance(5000);
    return closed;
  });
  const connect = () => connectWire(`127.0.0.1:${listener.port}`);
  const started = (count) =>
    vi.waitFor(() => expect(calls).toHaveLength(count), { timeout: 20_000, interval: 5 }, PATIENCE);
  /** By the time another connection has been served twice, what was sent before has been seen. */
  const settle = async () => {
    const other = await connect();
    await other.send("ApiVersions", 0);
    await other.send("ApiVersions", 0);
    other.socket.destroy();
  };
  return { clock, calls, logs, listener, connect, started, settle, client: await connect() };
}

test("requests start in order without waiting for each other, and are answered in order", async () => {
  const { client, calls, started } = await setUp();
  const replies = Promise.all(
    ["a", "b", "c"].map((name, index) =>
      client.send("Produce", 9, produce(name, { size: 300_000 * (2 - index) })),
    ),
  );
  await started(3);
  expect(calls.map(({ name }) => name)).toEqual(["a", "b", "c"]);
  for (const call of calls.toReversed()) call.finish();
  expect((await replies).map(({ responses }) => responses[0].name)).toEqual(["a", "b", "c"]);
});

test("a request may come a byte at a time", async () => {
  const { client } = await setUp();
  for (const byte of framed(encodeRequest("ApiVersions", 0, {}))) {
    client.socket.write(Buffer.of(byte));
    await new Promise(setImmediate);
  }
  const { body } = decodeResponse("ApiVersions", 0, await client.nextFrame());
  expect(body.apiKeys.map(({ apiKey }) => apiKey)).toEqual([0, 17, 18, 36]);
});

test("acks=0 gets no reply, and a refusal closes the connection", async () => {
  const { client, calls, started } = await setUp();
  client.post("Produce", 7, produce("a", { acks: 0 }));
  const versions = client.send("ApiVersions", 3);
  await started(1);
  calls[0].finish();
  expect((await versions).errorCode).toBe(0);
  client.post("Produce", 7, produce("b", { acks: 0 }));
  await started(2);
  calls[1].finish(Code.NOT_LEADER_OR_FOLLOWER);
  await client.closed;
});

test("what a producer sent just before it left is all handled", async () => {
  const { client, calls, started } = await setUp({ limits: { maxRequestsInFlight: 1 } });
  for (const name of "abc") client.post("Produce", 7, produce(name, { acks: 0 }));
  client.socket.end();
  for (const count of [1, 2, 3]) {
    await started(count);
    await vi.waitFor(() => expect(calls[0].call.signal.aborted).toBe(true), PATIENCE);
    calls.at(-1).finish();
  }
  await client.closed;
});

test.each([{}, { authenticate }])(
  "a too-new ApiVersions is answered in version 0, and the connection goes on",
  async (options) => {
    const { client } = await setUp(options);
    client.socket.write(framed(Buffer.from("0012006300000009ffffdeadbeef", "hex")));
    expect((await client.nextFrame()).toString("hex")).toBe(
      "00000009" + "0023" + "00000001" + "001200000004",
    );
    expect((await client.send("ApiVersions", 4)).errorCode).toBe(0);
  },
);

test.each([
  ["HTTP", Buffer.from("GET / HTTP/1.1\r\n\r\n"), /over the limit/],
  ["TLS", Buffer.from("1603010200", "hex"), /is TLS/],
  ["an empty frame", Buffer.alloc(4), /ends too soon/],
  ["half a request", framed(encodeRequest("Produce", 7, produce("a")).subarray(0, 20)), /ends too soon/],
])("%s closes only its connection, after the replies that it is owed", async (_, bytes, reason) => {
  const { client, connect, calls, logs, started } = await setUp();
  const other = await connect();
  const owed = client.send("Produce", 7, produce("a"));
  client.socket.write(bytes);
  await started(1);
  await vi.waitFor(() => expect(logs).toEqual([expect.stringMatching(reason)]), PATIENCE);
  calls[0].finish();
  await Promise.all([owed, client.closed]);
  expect((await other.send("ApiVersions", 0)).errorCode).toBe(0);
});

test("when a handler throws, no later reply takes its place", async () => {
  const { client, calls, logs, started } = await setUp();
  const replies = Promise.allSettled(["a", "b"].map((name) => client.send("Produce", 7, produce(name))));
  await started(2);
  calls[1].finish();
  calls[0].reject(new Error("a bug"));
  expect((await replies).map(({ reason }) => reason.message)).toEqual(
    Array(2).fill("The connection was closed."),
  );
  expect(logs).toEqual(["a bug"]);
});

test("a connection is not read beyond its requests in flight", async () => {
  const { client, calls, started, settle } = await setUp({ limits: { maxRequestsInFlight: 2 } });
  for (const name of "abc") client.post("Produce", 7, produce(name));
  await started(2);
  await settle();
  expect(calls).toHaveLength(2);
  calls[0].finish();
  await started(3);
});

test("connections share the bytes in flight, and one that stalls gives its share back", async () => {
  const { client, clock, connect, calls, started, settle } = await setUp({
    limits: { maxRequestBytes: 15_000 },
  });
  const [second, third] = [await connect(), await connect()];
  client.socket.write(framed(encodeRequest("Produce", 7, produce("a", { size: 10_000 }))).subarray(0, 100));
  await settle();
  second.post("Produce", 7, produce("b", { size: 10_000 }));
  await new Promise((resolve) =>
    third.socket.write(framed(encodeRequest("Produce", 7, produce("c", { size: 10_000 }))), resolve),
  );
  expect(calls).toEqual([]);
  clock.advance(61_000 + 1000);
  await vi.waitFor(() => (clock.advance(1000), expect(calls).toHaveLength(1)), PATIENCE);
  await client.closed;
  expect(calls).toHaveLength(1);
  calls[0].finish();
  await started(2);
});

test("a client that does not read holds one fetch's bytes, until it is cut off", async () => {
  const records = Buffer.alloc(32 * 2 ** 20);
  let [asked, served] = [0, 0];
  const Fetch = async (_, call) => {
    asked++;
    await call.reserveReply(records.length);
    served++;
    return { responses: [{ topic: "t", partitions: [{ partitionIndex: 0, highWatermark: 0, records }] }] };
  };
  const { client, clock, connect, settle } = await setUp({
    handlers: { Fetch },
    limits: { maxReplyBytes: records.length },
  });
  for (let count = 0; count < 5; count++) client.post("Fetch", 11, fetch);
  await settle();
  const reply = (await connect()).send("Fetch", 11, fetch);
  await settle();
  expect([asked, served]).toEqual([2, 1]);
  await vi.waitFor(() => (clock.advance(61_000), expect(served).toBe(2)), PATIENCE);
  expect((await reply).responses[0].partitions[0].records.length).toBe(records.length);
});

test("connections over the limit are closed, and so are idle ones", async () => {
  const { client, clock, connect } = await setUp({ limits: { maxConnections: 1, idleTimeoutMs: 500 } });
  await (await connect()).closed;
  expect((await client.send("ApiVersions", 0)).errorCode).toBe(0);
  clock.advance(1000);
  await client.closed;
});

test("closing ends long polls, and answers what was started", async () => {
  const { client, listener, calls, started } = await setUp();
  const reply = client.send("Produce", 7, produce("a"));
  await started(1);
  const closed = listener.close();
  expect(calls[0].call.signal.aborted).toBe(true);
  calls[0].finish();
  await Promise.all([reply, closed, client.closed]);
});

test.each([0, 1])(
  "a login after handshake %i names the principal, and ends when it expires",
  async (version) => {
    const { client, clock, calls, started } = await setUp({ authenticate });
    expect(await client.send("SaslHandshake", version, { mechanism: "PLAIN" })).toEqual({
      errorCode: 0,
      mechanisms: ["PLAIN"],
    });
    if (version === 0) client.socket.write(framed(Buffer.from("\0ann\0sécret")));
    else client.post("SaslAuthenticate", 0, plain("ann\0ann\0sécret"));
    client.post("Produce", 7, produce("a"));
    expect((await client.nextFrame()).toString("hex")).toBe(version === 0 ? "" : "000000020000ffff00000000");
    await started(1);
    expect(calls[0].call).toMatchObject({ principal: "ann", clientId: "test", clientHost: "127.0.0.1" });
    calls[0].finish();
    await client.nextFrame();
    clock.advance(100_000);
    client.post("Produce", 7, produce("b"));
    await client.closed;
    expect(calls).toHaveLength(1);
  },
);

test.each(["\0ann\0wrong", "root\0ann\0sécret", "sécret", "\0ann\0sécret\0"])(
  "the login %j is refused, and nothing behind it runs",
  async (token) => {
    const { client, calls, logs } = await setUp({ authenticate });
    await client.send("SaslHandshake", 1, { mechanism: "PLAIN" });
    const reply = client.send("SaslAuthenticate", 2, plain(token));
    client.post("Produce", 7, produce("a"));
    expect((await reply).errorCode).toBe(Code.SASL_AUTHENTICATION_FAILED);
    await client.closed;
    expect([calls, logs]).toEqual([[], [expect.not.stringMatching(/wrong|sécret/)]]);
  },
);

test("before a login, only a login is served, briefly and in small frames", async () => {
  const { client, clock, connect, calls } = await setUp({ authenticate });
  const [early, large, scram, unasked] = await Promise.all([1, 2, 3, 4].map(connect));
  early.post("Produce", 7, produce("a"));
  large.socket.write(Buffer.from("00010001", "hex"));
  expect(await scram.send("SaslHandshake", 1, { mechanism: "SCRAM-SHA-256" })).toEqual({
    errorCode: 33,
    mechanisms: ["PLAIN"],
  });
  expect((await unasked.send("SaslAuthenticate", 1, plain("\0ann\0sécret"))).errorCode).toBe(
    Code.ILLEGAL_SASL_STATE,
  );
  await Promise.all([early, large, scram, unasked].map(({ closed }) => closed));
  await vi.waitFor(() => (clock.advance(11_000), expect(client.socket.closed).toBe(true)), PATIENCE);
  expect(calls).toEqual([]);
});
