import { subscribe } from "node:diagnostics_channel";
import { API_ROOT, encodeArguments, encodeFrame, STREAM_CALLS, SYSTEM_CALLS } from "@tierline/core/light";
import { consume } from "@tierline/core";
import { collect, silentLogger } from "@tierline/core/internal";
import { describe, expect, onTestFinished, test } from "vitest";
import { bankOf, fillForTwo, SECRET, SHOP, walkStore } from "../../../test/support/access.js";
import { createCluster } from "./cluster-support.js";
import { connectForTest, failureOf, forkOf, serve } from "./support.js";

const routes = new Set<string>();
subscribe("fastify.initialization", ({ fastify }) =>
  fastify.addHook("onRoute", ({ method, url }) => {
    for (const each of [method].flat()) routes.add(`${each} ${url}`);
  }),
);

const options = {
  tokens: ["root"],
  logger: silentLogger,
  access: [
    { name: "shop", token: "shop", ...SHOP },
    { name: "writer", token: "writer", write: ["bank-"] },
    { name: "copier", token: "copier", read: ["bank-"], write: ["shop-"] },
  ],
};

interface Probe {
  path?: string;
  body?: string | Buffer;
  headers?: Record<string, string>;
  /** It is answered, but tells nothing of the bank. */
  isOpen?: boolean;
}

const bank = { name: "bank-s" };
const job = Buffer.from('{"partition":0,"offset":0,"lease":"x","attempt":1,"attempts":1}').toString(
  "base64url",
);
const json = (body: object, path = ""): Probe => ({ path, body: JSON.stringify(body) });
const stream = "?stream=bank-s";
const open = { isOpen: true };
const GROUP = "/v1/topics/:topic/groups/:group";

const CALLS = {
  "system/create": ["bank-new", {}],
  "system/open": ["bank-s"],
  "system/fork": [bank, "shop-copy", {}],
  "system/write": [[{ stream: bank, seal: true }]],
  "system/commit": [[{ stream: bank }], { id: "t", sequence: 0 }],
  "system/getRows": [bank, ["http"]],
  "system/scanRows": [bank, { prefix: "position/", limit: 1 }],
  "system/describe": [bank],
  "system/findTime": [bank, 0],
  "system/latest": [bank, "k"],
  "system/dueStreams": [0, "expiry", { until: 1, limit: 1 }],
  "system/queue": [{ name: "topics/bank-t/0" }, "q", { type: "redrive" }],
  "system/askQueue": [{ name: "topics/bank-t/0" }, "q", { type: "count" }],
  "system/read": [bank, {}],
  "stream/info": [bank],
  "stream/getAttributes": [bank],
  "stream/setRetention": [bank, { maxBytes: 1 }],
  "stream/truncate": [bank, 1],
  "stream/eraseKey": [bank, "k"],
  "stream/concat": [{ name: "shop-s" }, "bank-sealed"],
};
const LEGACY = {
  create: { options: {}, requestId: "r" },
  fork: { name: "shop-copy", options: {}, requestId: "r" },
  append: { options: { seal: true }, writer: { id: "w", serial: 0 } },
  seal: {},
  retention: { retention: {} },
  truncate: { before: 1 },
  concat: { source: "shop-s" },
  delete: { options: {} },
};
const native = (method: string, probes: [string, Probe[]][]) =>
  Object.fromEntries(probes.map(([operation, each]) => [`${method} ${API_ROOT}${operation}`, each]));
const names = [
  "bank-s",
  "bank-absent",
  "shop%252Ds",
  "%7Bshop-%7Ds",
  "topics/bank-t/0",
  "topics%2Fbank-t%2F0",
  "bank-%2F..%2Fshop-s",
];
const inPath = names.map((path) => ({ path }));

const PROBES: Record<string, Probe[]> = {
  "GET /metrics": [{}],
  "GET /v1/stream/*": [
    ...inPath,
    { path: "bank-s?offset=-1&live=sse" },
    { path: "bank-s?offset=now&live=long-poll" },
  ],
  "HEAD /v1/stream/*": inPath,
  "POST /v1/stream/*": inPath.map((probe) => ({ ...probe, body: "x" })),
  "PUT /v1/stream/*": [
    ...inPath,
    ...["bank-s", "bank-absent"].map((name) => ({ path: "shop-copy", headers: forkOf(name) })),
  ],
  "DELETE /v1/stream/*": inPath,
  ...native("GET", [
    ...["status", "streams", "list"].map((operation): [string, Probe[]] => [operation, [open]]),
    ...["open", "info", "attributes", "read"].map((operation): [string, Probe[]] => [
      operation,
      [{ path: stream }],
    ]),
  ]),
  ...native("POST", [
    ["flush", [{ ...open, body: encodeFrame({}) }]],
    ["system/flush", [{ ...open, body: encodeArguments([0]) }]],
    ["gc", [{ body: encodeFrame({}) }]],
    // The name in the query only routes the call, and need not be the one in the body.
    ...Object.entries(CALLS).map(([operation, args]): [string, Probe[]] => [
      operation,
      ["", stream, "?stream=shop-s"].map((path) => ({ path, body: encodeArguments(args) })),
    ]),
    ...Object.entries(LEGACY).map(([operation, fields]): [string, Probe[]] => [
      operation,
      [{ path: stream, body: encodeFrame(fields) }],
    ]),
  ]),
  "GET /v1/console/tail": [{ path: stream }],
  "GET /v1/console/topics": [open],
  "GET /v1/console/lag": [{ path: "?topic=bank-t" }],
  "GET /v1/whoami": [open],
  "GET /v1/status": [open],
  "GET /v1/cluster": [{}],
  "GET /v1/topics": [open],
  "GET /v1/topics/:topic": [{}],
  "PUT /v1/topics/:topic": [{}],
  "PATCH /v1/topics/:topic": [json({ partitions: 3 })],
  "DELETE /v1/topics/:topic": [{}],
  "GET /v1/topics/:topic/records": [{ path: "?partition=0" }],
  "POST /v1/topics/:topic/records": [json({ records: [{ value: "x" }] })],
  "POST /v1/topics/:topic/erase": [json({ key: "k" })],
  "GET /v1/topics/:topic/groups": [{}],
  [`GET ${GROUP}`]: [{}],
  [`DELETE ${GROUP}`]: [{}],
  [`GET ${GROUP}/dead-letters`]: [{}],
  [`POST ${GROUP}/reset`]: [json({ to: "latest" }), json({ to: "latest", create: true })],
  ...Object.fromEntries(
    ["pause", "resume", "redrive", "take"].map((verb) => [`POST ${GROUP}/${verb}`, [{}]]),
  ),
  [`POST ${GROUP}/finish`]: [json({ id: job })],
  [`POST ${GROUP}/fail`]: [json({ id: job })],
  [`POST ${GROUP}/extend`]: [json({ id: job, leaseMs: 1000 })],
  "GET /v1/feeds": [open],
  "GET /v1/feeds/:feed": [{}],
  "PUT /v1/feeds/:feed": [json({ prefix: "shop-" })],
  "DELETE /v1/feeds/:feed": [{}],
  "GET /v1/streams": [open, { ...open, path: "?prefix=topics/" }],
  ...Object.fromEntries(
    ["GET", "PUT", "PATCH", "DELETE"].map((method) => [`${method} /v1/streams/details`, [{ path: stream }]]),
  ),
  "GET /v1/streams/records": [{ path: stream }],
  "POST /v1/streams/records": [json({ records: [{ value: "x" }] }, stream)],
  "POST /v1/streams/erase": [json({ key: "k" }, stream)],
};
const PUBLIC = /^(OPTIONS \/\*|(GET|HEAD) \/(healthz|readyz|console\/.*|v1\/openapi\.json)?)$/;

function send(url: string, route: string, { path = "", body, headers }: Probe, token?: string) {
  const [method, pattern] = route.split(" ");
  const filled = pattern!
    .replace(":topic", "bank-t")
    .replace(":feed", "bank-f")
    .replace(":group", "q")
    .replace("*", "");
  return fetch(url + filled + path, {
    method,
    body,
    headers: { ...headers, ...(token && { authorization: `Bearer ${token}` }) },
  });
}

/** In a cluster each request goes to both nodes, so one of the two is passed on. */
describe.each([
  ["a lone server", async () => [(await serve(options)).url]],
  [
    "a cluster",
    async () => {
      const cluster = createCluster(options);
      onTestFinished(cluster.stop);
      return (await cluster.pair()).map(({ url }) => url);
    },
  ],
])("%s", (_, start) => {
  test("lets a credential use every feature under its own prefix", async () => {
    const shop = await connectForTest((await start())[0]!, { token: "shop", logger: silentLogger });
    const feed = await shop.createFeed("shop-all", { prefix: "shop-order" });
    const order = await shop.createStream("shop-order", { records: ["placed"] });
    await shop.createStream("shop-new", { exclusive: true });
    await (await order.fork("shop-copy")).delete();
    const [jobs, done] = [await shop.createTopic("shop-jobs"), await shop.createTopic("shop-done")];
    await shop.transaction(async (transaction) => {
      await transaction.append(order, "paid");
      await transaction.appendBatch(jobs, ["good", "bad"]);
    });
    const seen = [];
    const handler = async ({ value }, { transaction }) => {
      if (String(value) === "bad") throw new Error("no");
      await transaction.append(done, value);
    };
    const options = { exactlyOnce: true, attempts: 1, handler, onError() {} };
    const groups = await Promise.all([
      consume(feed, { group: "shop-view", handler: ({ value }) => seen.push(String(value)) }),
      consume(jobs, { group: "shop-group", ...options }),
      consume(jobs, { group: "shop-queue", queue: true, ...options }),
    ]);
    await expect.poll(() => seen, { timeout: 30_000 }).toEqual(["placed", "paid"]);
    await expect.poll(async () => (await collect(done.read(0))).length, { timeout: 30_000 }).toBe(2);
    await expect.poll(async () => (await jobs.lag("shop-queue"))[0].queue?.dead, { timeout: 30_000 }).toBe(1);
    await Promise.all(groups.map((group) => group.stop()));
    expect(await jobs.redrive("shop-queue")).toBe(1);
    await shop.deleteTopic("shop-done");
  });

  test("lets a credential reach no other prefix, by any route or method", async () => {
    routes.clear();
    const urls = await start();
    const root = await connectForTest(urls[0]!, { token: "root", logger: silentLogger });
    await fillForTwo(root);
    const before = await bankOf(root);
    const betweenNodes = [...routes].filter((route) => route.includes(" /v1/cluster/shards/"));
    const guarded = [...routes].filter((route) => !PUBLIC.test(route) && !betweenNodes.includes(route));
    expect(Object.keys(PROBES).sort()).toEqual(guarded.sort());
    expect(Object.keys(CALLS)).toHaveLength(Object.keys({ ...SYSTEM_CALLS, ...STREAM_CALLS }).length);

    const posing = {
      "tierline-caller": Buffer.from('{"name":"x","grants":{"admin":[""]}}').toString("base64"),
    };
    for (const url of urls) {
      for (const [route, probes] of Object.entries(PROBES)) {
        expect(`${route} ${(await send(url, route, probes[0]!)).status}`).toBe(`${route} 401`);
        for (const probe of probes) {
          const response = await send(
            url,
            route,
            { ...probe, headers: { ...probe.headers, ...posing } },
            "shop",
          );
          const text = await response.text();
          expect(`${route} ${probe.path} ${response.status}`, text).toBe(
            `${route} ${probe.path} ${probe.isOpen ? 200 : 403}`,
          );
          expect(text).not.toContain(probe.isOpen ? "bank" : SECRET);
        }
      }
      for (const route of betweenNodes.filter((each) => each.includes("/shards/0/")))
        expect((await send(url, route, {}, "root")).status).toBe(403);
      await walkStore(await connectForTest(url, { token: "shop" }));
    }
    expect(await bankOf(root)).toEqual(before);
  });

  test("gives a writer no record, even from a cache, and a fork needs only to read its source", async () => {
    for (const [index, url] of (await start()).entries()) {
      const [source, fork] = [`bank-${index}`, `shop-${index}`];
      const request = (method: string, path: string, token: string, more = {}) =>
        send(url, `${method} /v1/stream/*`, { path, ...more }, token);
      expect((await request("PUT", source, "writer", { body: SECRET })).status).toBe(201);
      const live = await request("GET", `${source}?offset=-1&live=sse`, "root");
      await live.body!.getReader().cancel();
      for (const query of ["", "?offset=-1&live=sse", "?offset=now"])
        expect(await failureOf(await request("GET", source + query, "writer"))).toEqual([403, "FORBIDDEN"]);
      for (const route of [`GET ${API_ROOT}read`, "GET /v1/streams/records", "GET /v1/console/tail"])
        expect((await send(url, route, { path: `?stream=${source}` }, "writer")).status).toBe(403);
      expect((await request("PUT", "bank-copy", "writer", { headers: forkOf(source) })).status).toBe(403);

      expect((await request("PUT", fork, "copier", { headers: forkOf(source) })).status).toBe(201);
      expect((await request("DELETE", source, "writer")).status).toBe(204);
      expect(await (await request("GET", fork, "shop")).text()).toBe(SECRET);
      expect((await request("DELETE", fork, "shop")).status).toBe(204);
      expect((await request("HEAD", source, "writer")).status).toBe(404);
    }
  });
});
