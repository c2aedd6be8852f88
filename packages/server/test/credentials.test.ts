import { hash } from "node:crypto";
import { once } from "node:events";
import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { systemClock } from "@tierline/core/internal";
import { createCredentials, signToken } from "@tierline/server";
import { exportJWK, generateKeyPair, SignJWT, UnsecuredJWT } from "jose";
import { expect, onTestFinished, test } from "vitest";
import { keepingLogger } from "../../../test/support/access.js";
import { limitRate } from "../src/credentials/rate-limit.js";
import { checkServerOptions } from "../src/options.js";
import { createCluster, nameIn, SHARDS } from "./cluster-support.js";
import { connectForTest, failureOf, forkOf, serve, valuesOf } from "./support.js";

const secret = "a secret of at least thirty-two characters";
const bearer = (token: string) => ({ authorization: `Bearer ${token}` });
const claims = (more = {}) => ({
  sub: "ada",
  exp: Date.now() / 1000 + 600,
  tierline: { read: ["s"] },
  ...more,
});
const sign = (payload, key: Parameters<SignJWT["sign"]>[0] = Buffer.from(secret), alg = "HS256") =>
  new SignJWT(payload).setProtectedHeader({ alg }).sign(key);

async function listen(handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

test.each([
  [{ access: [{ name: "a" }] }, /needs a token or a tokenHash/],
  [{ access: [{ name: "a", token: "hush hush" }] }, /visible ASCII/],
  [{ access: [{ name: "a", tokenHash: "hush" }] }, /SHA-256/],
  [{ access: [{ name: "a", tokenHash: hash("sha256", "") }] }, /empty token/],
  [{ access: [{ name: "a", token: "hush", read: "shop-" }] }, /list of prefixes/],
  [{ access: [{ name: "a", token: "hush", read: ["shop-*"] }] }, /not patterns/],
  [{ access: [{ name: "a", token: "hush", reed: [""] }] }, /reed/],
  [{ access: [{ name: "a", token: "hush", read: ["x".repeat(6000)] }] }, /6000 bytes/],
  [{ access: [{ name: "a", token: "hush" }], tokens: ["hush"] }, /same token/],
  [{ jwt: { secret: "hush" } }, /32 characters/],
  [{ jwt: {} }, /needs a secret/],
  [{ jwt: { jwksUrl: "http://keys.example/jwks" } }, /https/],
  [{ credentials: createCredentials(), tokens: ["hush"] }, /would be ignored/],
])("bad credentials are refused without showing a token (%#)", (options, message) => {
  expect(() => checkServerOptions(options as never)).toThrow(message);
  expect(() => checkServerOptions(options as never)).not.toThrow("hush");
});

test("expired, unsigned and wrongly signed JWTs are refused, and no token is logged", async () => {
  const logger = keepingLogger();
  const { send, store } = await serve({
    jwt: { secret, issuer: "us", audience: "log" },
    tokens: ["static-one"],
    logger,
  });
  await store.createStream("s");
  const good = claims({ iss: "us", aud: "log" });
  const token = await sign(good);
  const [head, , signature] = token.split(".");
  const wider = Buffer.from(JSON.stringify({ ...good, tierline: { admin: [""] } })).toString("base64url");
  const bad = [
    await sign({ ...good, exp: Date.now() / 1000 - 1 }),
    await sign({ ...good, exp: undefined }),
    await sign({ ...good, nbf: good.exp }),
    await sign({ ...good, iss: "them" }),
    await sign({ ...good, aud: "mail" }),
    await sign({ ...good, tierline: { read: "s" } }),
    await sign(good, Buffer.from(`not ${secret}`)),
    await sign(good, (await generateKeyPair("ES256")).privateKey, "ES256"),
    new UnsecuredJWT(good).encode(),
    `${head}.${wider}.${signature}`,
    "aaaa.bbbb.cccc",
  ];
  for (const each of bad)
    expect(await failureOf(await send("GET", "s", undefined, bearer(each)))).toEqual([401, "UNAUTHORIZED"]);
  expect((await send("GET", "s", undefined, bearer(token))).status).toBe(200);
  expect((await send("GET", `s?access_token=${token}`)).status).toBe(200);
  expect((await send("GET", `t?access_token=${token}`)).status).toBe(403);
  expect((await send("DELETE", `s?access_token=${token}`)).status).toBe(401);
  expect((await send("GET", "s?access_token=static-one")).status).toBe(401);
  expect(
    (await send("GET", "s", undefined, bearer(await sign({ ...good, tierline: undefined })))).status,
  ).toBe(403);
  expect((await send("DELETE", "s", undefined, bearer("static-one"))).status).toBe(204);

  expect(logger.lines).toContainEqual(
    expect.objectContaining({ audit: "refused", caller: "jwt:ada", what: 'read "t"' }),
  );
  expect(logger.lines).toContainEqual(
    expect.objectContaining({ audit: "delete", caller: "token 1", stream: "s" }),
  );
  expect(logger.lines.filter(({ audit }) => audit === "unauthenticated")).toHaveLength(bad.length + 2);
  for (const each of [...bad, signature, "static-one", secret])
    expect(JSON.stringify(logger.lines)).not.toContain(each);
});

test("a server without credentials logs what removes records, and nothing else", async () => {
  const logger = keepingLogger();
  const { url, send } = await serve({ logger });
  const client = await connectForTest(url);
  const stream = await client.createStream("native", { records: ["a", { key: "k", value: "b" }] });
  await stream.append("c");
  await stream.truncate(1);
  await stream.eraseKey("k");
  await stream.delete();
  await send("PUT", "protocol");
  await send("DELETE", "protocol");
  await client.createTopic("json");
  await fetch(`${url}/v1/topics/json`, { method: "DELETE" });
  await client.collectGarbage({ purge: true });

  const audits = logger.lines.filter(({ audit }) => audit);
  expect(audits.map(({ audit, stream }) => [audit, stream])).toEqual([
    ["truncate", "native"],
    ["erase", "native"],
    ["delete", "native"],
    ["delete", "protocol"],
    ["delete", "topics/json/0"],
    ["delete", "topics/json"],
    ["purge", undefined],
  ]);
  for (const line of audits) expect(line).toMatchObject({ caller: "anonymous", outcome: "done" });
});

test("keys come from a JWKS address, and its outage is not the token's fault", async () => {
  const { publicKey, privateKey } = await generateKeyPair("ES256");
  const keys = JSON.stringify({ keys: [await exportJWK(publicKey)] });
  let status = 500;
  const jwksUrl = await listen((_, response) => response.writeHead(status).end(keys));
  const { url } = await serve({ jwt: { jwksUrl } });
  const ask = async (token) => fetch(`${url}/v1/whoami`, { headers: bearer(await token) });
  expect(await failureOf(await ask(sign(claims(), privateKey, "ES256")))).toEqual([
    503,
    "SERVER_UNAVAILABLE",
  ]);
  status = 200;
  expect(await (await ask(sign(claims(), privateKey, "ES256"))).json()).toMatchObject({
    name: "jwt:ada",
    grants: { read: ["s"], write: [] },
  });
  expect((await ask(sign(claims(), (await generateKeyPair("ES256")).privateKey, "ES256"))).status).toBe(401);
  expect((await ask(sign(claims(), Buffer.from(keys)))).status).toBe(401);
});

test("live reads end with their credential, also through another node, and others go on", async () => {
  const entry = (name: string) => ({ name, tokenHash: hash("sha256", name).toUpperCase(), admin: ["s"] });
  const credentials = createCredentials({ access: [entry("stays"), entry("goes")], jwt: { secret } });
  const cluster = createCluster({ credentials });
  onTestFinished(cluster.stop);
  const [node] = await cluster.pair();
  const names = Array.from({ length: SHARDS }, (_, shard) => nameIn(shard));
  for (const name of names) await node!.send("PUT", name, "a", bearer("stays"));
  const follow = async (token: string) => {
    const responses = await Promise.all(
      names.map((name) => node!.send("GET", `${name}?offset=-1&live=sse`, undefined, bearer(token))),
    );
    expect(responses.map(({ status }) => status)).toEqual(names.map(() => 200));
    return { texts: Promise.all(responses.map((response) => response.text().catch(() => ""))) };
  };
  const [stays, goes] = [await follow("stays"), await follow("goes")];
  const client = await connectForTest(node!.url, { token: "goes" });
  const readings = await Promise.all(
    names.map(async (name) => {
      const records = (await client.openStream(name)).read({ follow: true })[Symbol.asyncIterator]();
      await records.next();
      return { next: records.next().catch((error) => error.code) };
    }),
  );
  credentials.update({ access: [entry("stays")], jwt: { secret } });
  await goes.texts;
  for (const { next } of readings) expect(await next).toBe("UNAUTHORIZED");

  const { token, expiresAt } = await signToken(
    { secret },
    { name: "page", grants: { read: ["s"] }, ttlMs: "3s" },
  );
  await (await follow(token)).texts;
  // A live read that nothing ends lasts a minute.
  expect(Date.now() - expiresAt).toSatisfy((late) => late >= 0 && late < 30_000);
  expect((await node!.send("GET", names[0]!, undefined, bearer(token))).status).toBe(401);

  for (const name of names)
    await node!.send("POST", name, "last", { ...bearer("stays"), "stream-closed": "true" });
  for (const text of await stays.texts) expect(text).toContain("last");
});

test("a bad update changes nothing, and an empty one opens nothing", async () => {
  const credentials = createCredentials();
  const { url } = await serve({ credentials });
  const statusAs = async (token: string) =>
    (await fetch(`${url}/v1/topics`, { headers: bearer(token) })).status;
  expect(await statusAs("any")).toBe(200);
  credentials.update({ tokens: ["a"] });
  expect(() => credentials.update({ tokens: ["b"], access: [{ name: "c" }] })).toThrow(/needs a token/);
  expect([await statusAs("a"), await statusAs("b")]).toEqual([200, 401]);
  credentials.update({});
  expect(await statusAs("a")).toBe(401);
});

test("an allowance holds one second's worth, and refills evenly", () => {
  let now = 0;
  const admit = limitRate(2, { ...systemClock, monotonic: () => now });
  expect([admit(), admit(), admit()]).toEqual([0, 0, 500]);
  now = 500;
  expect([admit(), admit()]).toEqual([0, 500]);
  now = 100_000;
  expect([admit(), admit(), admit()]).toEqual([0, 0, 500]);
});

test("a rate limit answers 429 for its own credential, and connect waits it out", async () => {
  const free = { name: "free", token: "free", admin: [""], rateLimit: 0 };
  const { url, send, store } = await serve({ rateLimit: 2, tokens: ["slow"], access: [free] });
  const stream = await store.createStream("s", { attributes: { "content-type": "text/plain" } });
  const burst = (token: string) =>
    Promise.all(Array.from({ length: 30 }, () => send("POST", "s", "x", bearer(token))));
  const limited = (await burst("slow")).filter(({ status }) => status !== 204);
  expect(limited[0]?.headers.get("retry-after")).toBe("1");
  expect(await failureOf(limited[0]!)).toEqual([429, "RATE_LIMITED"]);
  expect(await valuesOf(stream)).toHaveLength(30 - limited.length);
  expect((await burst("free")).filter(({ ok }) => !ok)).toEqual([]);
  await (await (await connectForTest(url, { token: "slow" })).openStream("s")).append("last");
  expect((await valuesOf(stream)).at(-1)).toBe("last");
});

test("everything works behind a proxy that adds a prefix", async () => {
  const { url } = await serve({ tokens: ["t"] });
  const origin = await listen((incoming, response) => {
    if (!incoming.url.startsWith("/log/")) return response.writeHead(404).end();
    const forwarded = {
      host: new URL(url).host,
      "x-forwarded-host": incoming.headers.host,
      "x-forwarded-proto": "https",
    };
    const options = {
      path: incoming.url.slice(4),
      method: incoming.method,
      headers: { ...incoming.headers, ...forwarded },
    };
    incoming.pipe(
      request(url, options, (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers))),
    );
  });
  const root = `${origin}/log/`;
  const ask = (path: string, method = "GET", headers = {}) =>
    fetch(new URL(path, root), { method, headers: { ...bearer("t"), origin, ...headers } });

  const created = await ask("v1/stream/a/b:c", "PUT");
  expect(new URL(created.headers.get("location")!, created.url).href).toBe(`${root}v1/stream/a/b:c`);
  const source = `/log${forkOf("a/b:c")["stream-forked-from"]}`;
  expect((await ask("v1/stream/fork", "PUT", { "stream-forked-from": source })).status).toBe(201);
  const stream = await (await connectForTest(`${origin}/log`, { token: "t" })).openStream("fork");
  const records = stream.read({ follow: true })[Symbol.asyncIterator]();
  await stream.append("live");
  expect(String((await records.next()).value.value)).toBe("live");
  await records.return?.();

  const described = await ask("v1/openapi.json");
  const { servers } = (await described.json()) as { servers: { url: string }[] };
  expect(new URL(servers[0]!.url, described.url).href).toBe(root);
  const links = [...(await (await ask("")).text()).matchAll(/(?:href|src)="([^"#]+)"/g)];
  expect(links).not.toHaveLength(0);
  for (const [, link] of links) expect((await ask(link!)).status).toBe(200);
  expect((await ask("v1/topics", "GET", { origin: "https://other.example" })).status).toBe(403);
});
