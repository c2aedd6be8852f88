import { collect, partsOf } from "@tierline/core/internal";
import { systemOf } from "@tierline/core/light";
import { expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import { createCluster } from "./cluster-support.js";
import { serve, valuesOf } from "./support.js";

/** Every answer is checked against the server's own description of it. */
async function clientOf(url: string) {
  const { paths } = (await (await fetch(`${url}/v1/openapi.json`)).json()) as { paths: object };
  return async (line: string, body?: unknown, headers = {}) => {
    const [method, path] = line.split(" ") as [string, string];
    const sent = typeof body === "string" || body instanceof Buffer ? body : JSON.stringify(body);
    const response = await fetch(`${url}/v1/${path}`, { method, body: sent, headers });
    const text = await response.text();
    const answer = JSON.parse(text);
    if (!response.ok)
      return { refusal: `${response.status} ${answer.error.code}`, message: answer.error.message };
    const fits = (pattern: string) =>
      new RegExp(`^${pattern.replace(/\{\w+\}/g, "[^/?]+")}(\\?|$)`).test(`/v1/${path}`);
    const [, route] = Object.entries(paths).find(([pattern]) => fits(pattern))!;
    z.fromJSONSchema(route[method.toLowerCase()].responses[200].content["application/json"].schema).parse(
      answer,
    );
    return Object.defineProperty(answer, "text", { value: text });
  };
}

async function start(storeOptions = {}) {
  const served = await serve({}, storeOptions);
  return { served, store: served.store, call: await clientOf(served.url) };
}

const offsetsOf = ({ records }) => records.map(({ offset }) => offset);

test("topics, feeds and streams are made, changed, listed and deleted", async () => {
  const { call } = await start();
  expect(await call("PUT topics/t", { partitions: 2 })).toMatchObject({ name: "t", partitionCount: 2 });
  expect(await call("PUT topics/t", { partitions: 3 })).toMatchObject({ refusal: "409 TOPIC_MISMATCH" });
  const retention = { maxAgeMs: 1e9, compact: true };
  expect(await call("PATCH topics/t", { partitions: 3, retention })).toMatchObject({
    partitionCount: 3,
    retention,
  });
  expect(await call("PUT feeds/f", { prefix: "a" })).toMatchObject({ prefix: "a" });
  const name = `stream=${encodeURIComponent("a/../b")}`;
  for (const each of [name, "stream=z"]) await call(`PUT streams/details?${each}`);
  const records = [{ key: "k", value: "1" }, { value: "2" }, { value: "3" }];
  expect(offsetsOf(await call(`POST streams/records?${name}`, { records, expectedOffset: 0 }))).toEqual([
    0, 1, 2,
  ]);
  expect(await call(`POST streams/records?${name}`, { records, expectedOffset: 0 })).toMatchObject({
    refusal: "409 SEQUENCE_MISMATCH",
  });
  await call(`POST streams/erase?${name}`, { key: "k" });
  expect((await call("GET topics/f/records")).records).toMatchObject(
    [1, 2].map((sequenceNumber) => ({ stream: "a/../b", sequenceNumber })),
  );
  expect(await call("POST topics/f/records", { records })).toMatchObject({ refusal: "405 READ_ONLY" });
  expect(await call(`PATCH streams/details?${name}`, { firstOffset: 2, sealed: true })).toMatchObject({
    firstOffset: 2,
    sealed: true,
  });
  expect(await call("DELETE streams/details?stream=topics/t/0")).toMatchObject({
    refusal: "409 STREAM_IN_TOPIC",
  });

  const first = await call("GET streams?limit=2");
  expect(first.streams).toMatchObject([{ name: "a/../b" }]);
  expect(await call(`GET streams?limit=2&after=${encodeURIComponent(first.next)}`)).toMatchObject({
    streams: [{ name: "z" }],
  });
  expect(await call("GET topics")).toEqual({ topics: [{ name: "t", partitionCount: 3 }] });
  expect(await call("GET feeds")).toMatchObject({ feeds: [{ name: "f" }] });
  for (const path of ["topics/t", "feeds/f", `streams/details?${name}`]) {
    await call(`DELETE ${path}`);
    expect((await call(`GET ${path}`)).refusal).toMatch(/^404/);
  }
  expect(await call("GET whoami")).toMatchObject({ name: null, grants: { admin: [""] } });
  expect(await call("GET status")).toMatchObject({ writable: true, streams: 1 });
});

test("values are never altered, in either direction", async () => {
  const { call, store } = await start();
  await call("PUT topics/t");
  const sources = [
    '{ "n": 12345678901234567890.10, "n": 1e400, "s": "\\u00e9\\"]," }',
    "-0.0",
    "[ ]",
    "false",
  ];
  const plain = [
    { value: "\ufeffé\0\r\n", key: "" },
    { value: "AP8=", encoding: "base64", key: "/w==", keyEncoding: "base64" },
    {
      value: "",
      headers: [
        { name: "a", value: null },
        { name: "a", value: "/w==", encoding: "base64" },
      ],
    },
    { value: null, key: "gone", timestamp: 5 },
  ];
  const records = [
    ...sources.map((source) => `{"value":${source}}`),
    '{"value":"\\u0061","encoding":"json","headers":{"b":"1","2":null,"__proto__":"x"}}',
    ...plain.map((record) => JSON.stringify(record)),
  ];
  await call("POST topics/t/records", `\ufeff{"records":[${records.join(" ,\r\n")}]}`);
  expect((await valuesOf(await store.openStream("topics/t/0"))).slice(0, 5)).toEqual([
    ...sources,
    '"\\u0061"',
  ]);
  const page = await call("GET topics/t/records?encoding=json");
  for (const source of sources) expect(page.text).toContain(`"value":${source},"encoding":"json"`);
  expect(page.records[4].headers.map(({ name }) => name)).toEqual(["b", "2", "__proto__"]);
  expect(page.records.slice(5)).toMatchObject(plain);
  expect(page.records[8].tombstone).toBe(true);
  expect((await call("GET topics/t/records?from=1&limit=1&encoding=base64")).records).toMatchObject([
    { value: btoa("-0.0") },
  ]);
});

test("bad input is refused, and stores nothing", async () => {
  const { call } = await start();
  await call("PUT topics/t", { partitions: 2 });
  const after = (record) => ({ records: [{ value: "good", partition: 0 }, record] });
  const bodies = [
    "{",
    Buffer.from('{"records":[{"value":"\xff"}]}', "latin1"),
    { records: [] },
    after({}),
    after({ value: "a", kye: "k" }),
    after({ value: "\ud800" }),
    after({ value: "a b", encoding: "base64" }),
    after({ value: 1, encoding: "text" }),
    after({ value: "a", partition: 2 }),
    after({ value: "a", deliverAt: "tomorrow" }),
    after({ value: "a", deliverAt: 1, delayMs: 1 }),
  ];
  for (const body of bodies)
    for (const headers of [{}, { "idempotency-key": "k" }])
      expect((await call("POST topics/t/records", body, headers)).refusal).toMatch(/^400 INVALID_/);
  expect((await call("POST topics/t/records", " ".repeat(9 * 2 ** 20))).refusal).toBe("413 BODY_TOO_LARGE");
  for (const query of [
    "",
    "partition=2",
    "partition=0&from=0&before=1",
    "partition=0&limit=0",
    "partition=0&from=9",
    "partition=0&form=0",
  ])
    expect((await call(`GET topics/t/records?${query}`)).refusal, query).toMatch(/^400/);
  expect((await call("PUT topics/u", { partitions: 0 })).refusal).toMatch(/^400/);
  expect((await call("POST topics/t/groups/g/finish", { id: "x" })).refusal).toMatch(/^400/);
  expect((await call("POST topics/u/records", after({ value: "" }))).refusal).toBe("404 TOPIC_NOT_FOUND");
  expect((await call("GET topics/t")).partitions).toMatchObject([{ nextOffset: 0 }, { nextOffset: 0 }]);
});

test("pages go both ways over gaps, from an offset, a time or a key, and wait at the end", async () => {
  const { call, store } = await start();
  const keyOf = (offset: number) => (offset >= 10 && offset < 150 ? "erased" : `k${offset % 7}`);
  const all = Array.from({ length: 200 }, (_, offset) => offset);
  const stream = await store.createStream("s", {
    records: all.map((at) => ({ key: keyOf(at), value: "v", timestamp: at * 1000 })),
  });
  await stream.eraseKey("erased");
  await stream.truncate(3);
  const read = (query: string) => call(`GET streams/records?stream=s&${query}`);
  for (const key of ["", "k3"]) {
    const expected = all.filter((at) => at >= 3 && keyOf(at) !== "erased" && keyOf(at).startsWith(key));
    const query = `limit=7${key && `&key=${key}`}`;
    const [forwards, backwards]: number[][] = [[], []];
    for (let page = { next: 3 }; page.next < 200; )
      forwards!.push(...offsetsOf((page = await read(`${query}&from=${page.next}`))));
    for (let page = { from: 200 }; page.from > 3; )
      backwards!.unshift(...offsetsOf((page = await read(`${query}&before=${page.from}`))));
    expect([forwards, backwards]).toEqual([expected, expected]);
  }
  expect(offsetsOf(await read("before=end&limit=2"))).toEqual([198, 199]);
  expect(offsetsOf(await read("since=1970-01-01T00:00:20Z&limit=1"))).toEqual([150]);
  expect((await read("from=0")).refusal).toBe("410 STREAM_TRUNCATED");
  expect(await read("from=end&waitMs=1")).toMatchObject({ records: [], next: 200 });
  const waiting = read("from=200&waitMs=60000");
  await stream.appendBatch(Array.from({ length: 4 }, () => "x".repeat(3 * 2 ** 20)));
  expect(offsetsOf(await waiting)).toEqual([200, 201]);
  expect(await read("before=end")).toMatchObject({ from: 202, next: 204 });
});

test("an Idempotency-Key stores each record once, across a failure, a growth and a restart", async () => {
  const { call, served } = await start();
  await call("PUT topics/t", { partitions: 2 });
  const records = Array.from({ length: 20 }, (_, index) => ({
    key: index % 5 ? `k${index}` : undefined,
    value: `${index}`,
  }));
  const append = (body = { records }, key = "one") =>
    call("POST topics/t/records", body, { "idempotency-key": key });
  const system = systemOf(served.store);
  const write = system.write.bind(system);
  const failing = vi
    .spyOn(system, "write")
    .mockImplementation((writes) =>
      writes[0]?.stream.name === "topics/t/1" ? Promise.reject(new Error("lost")) : write(writes),
    );
  expect((await append()).refusal).toMatch(/^500/);
  failing.mockRestore();
  await call("PATCH topics/t", { partitions: 5 });
  const [first, twin] = await Promise.all([append(), append()]);
  await served.restart();
  await call("PATCH topics/t", { partitions: 7 });
  expect([twin, await append()]).toEqual([first, first]);
  expect((await append({ records: [{ key: "k", value: "other" }] })).refusal).toBe(
    "409 IDEMPOTENCY_MISMATCH",
  );

  const topic = await served.store.openTopic("t");
  const stored = (
    await Promise.all(partsOf(topic)!.layout.partitions.map(({ index }) => collect(topic.read(index))))
  ).flat();
  const places = stored.map(({ partition, offset, value }) => [
    Number(String(value)),
    { partition, offset: Number(offset) },
  ]);
  expect(stored).toHaveLength(20);
  expect(Object.values(Object.fromEntries(places))).toEqual(first.records);
  const pinned = await append({ records: [{ value: "x", partition: 6 } as never] }, "two");
  expect(pinned.records).toEqual([{ partition: 6, offset: 0 }]);

  await call("PUT streams/details?stream=s");
  const toStream = () => call("POST streams/records?stream=s", { records }, { "idempotency-key": "one" });
  expect(await toStream()).toEqual(await toStream());
  await call("DELETE topics/t");
  await call("PUT topics/t");
  expect(offsetsOf(await append())).toEqual(records.map((_, index) => index));
});

test("jobs are taken, extended, failed, redriven and finished, at any node of a cluster", async () => {
  const cluster = createCluster({ access: [{ name: "all", token: "t", admin: [""] }] });
  onTestFinished(cluster.stop);
  const clients = await Promise.all((await cluster.pair()).map(({ url }) => clientOf(url)));
  let turn = 0;
  const call = (line: string, body?: unknown) =>
    clients[turn++ % 2]!(line, body, { authorization: "Bearer t" });
  const group = `topics/t/groups/${encodeURIComponent("a/b é")}`;
  const take = async (more = {}) =>
    (await call(`POST ${group}/take`, { waitMs: 30_000, attempts: 2, ...more })).jobs;
  await call("PUT topics/t", { partitions: 3 });
  expect((await call(`GET ${group}`)).refusal).toBe("404 GROUP_NOT_FOUND");
  expect(await take({ waitMs: 0 })).toEqual([]);
  expect((await call(`GET ${group}/dead-letters`)).records).toEqual([]);

  const waiting = take();
  await call("POST topics/t/records", {
    records: [
      { value: "later", delayMs: "1h" },
      { value: "now", key: "k" },
    ],
  });
  const [job] = await waiting;
  expect(job).toMatchObject({ value: "now", key: "k", attempt: 1 });
  expect(await call(`POST ${group}/extend`, { id: job.id, leaseMs: "1m" })).toEqual({});
  expect(await call(`GET ${group}`)).toMatchObject({ queue: { running: 1, delayed: 1 } });
  expect(await call(`POST ${group}/fail`, { id: job.id, delayMs: 0 })).toEqual({ dead: false });
  expect((await call(`POST ${group}/finish`, { id: job.id })).refusal).toBe("409 LEASE_LOST");
  const [again] = await take();
  expect(await call(`POST ${group}/fail`, { id: again.id, reason: "why" })).toEqual({ dead: true });
  const { records: letters } = await call(`GET ${group}/dead-letters`);
  expect(letters[0].headers).toContainEqual({ name: "tierline-reason", value: "why", encoding: "text" });
  expect((await call("GET topics/t/groups/other/dead-letters")).records).toEqual([]);

  await call(`POST ${group}/pause`);
  expect(await call(`POST ${group}/redrive`, { partitions: [job.partition], offsets: [job.offset] })).toEqual(
    { redriven: 1 },
  );
  expect(await take({ waitMs: 0 })).toEqual([]);
  await call(`POST ${group}/resume`);
  expect(await call(`POST ${group}/finish`, { id: (await take())[0].id })).toEqual({});
  expect((await call("POST topics/t/groups/plian/reset", { since: 0 })).refusal).toBe("404 GROUP_NOT_FOUND");
  await call("POST topics/t/groups/plain/reset", { to: "latest", create: true });
  await call("POST topics/t/groups/plain/reset", { since: 0 });
  expect((await call("GET topics/t/groups")).groups).toMatchObject([
    { records: 0, queue: { dead: 0 } },
    { name: "plain", records: 2 },
  ]);
  expect((await call("POST topics/t/groups/plain/take")).refusal).toBe("409 GROUP_MISMATCH");
  await call(`DELETE ${group}`);
  expect((await call("GET topics/t/groups")).groups).toHaveLength(1);
  expect((await call("GET cluster")).nodes.map(({ shards }) => shards.length)).toEqual([2, 2]);
});
