import { connect } from "@tierline/client";
import { startServer } from "@tierline/server";
import { expect, test } from "vitest";
import { checkServerOptions } from "../src/options.js";
import { connectForTest, failureOf, serve, statusOf, valuesOf } from "./support.js";

const bearer = (token: string) => ({ authorization: `Bearer ${token}` });
const DATA_PATHS = [
  "/v1/stream/s",
  "/v1/api/status",
  "/v1/api/list",
  "/v1/api/read?stream=s",
  "/v1/console/tail?stream=s",
  "/v1/console/topics",
  "/metrics",
];

test("any address but loopback needs a token or an opt-out", () => {
  for (const host of ["0.0.0.0", "::", "192.0.2.1", "127.0.0.1.example.com"]) {
    expect(() => checkServerOptions({ host })).toThrow(/Set a token/);
    expect(checkServerOptions({ host, readTokens: ["r"] }).host).toBe(host);
    expect(checkServerOptions({ host, allowUnauthenticated: true }).host).toBe(host);
  }
  for (const host of ["127.0.0.2", "::1", "LOCALHOST"]) expect(checkServerOptions({ host }).host).toBe(host);
});

test("bad options are refused without showing a token", async () => {
  expect(() => checkServerOptions({ tokens: ["secret word"] })).toThrow(/^(?!.*secret).*visible ASCII/);
  expect(() => checkServerOptions({ tokens: [""] })).toThrow(/visible ASCII/);
  expect(() => checkServerOptions({ allowedOrigins: ["app.example.com"] })).toThrow(/an origin such as/);
  const { store, url } = await serve();
  await expect(startServer(store, { port: 0, tls: { cert: "no", key: "no" } })).rejects.toMatchObject({
    code: "INVALID_CONFIG",
  });
  await expect(startServer(store, { port: Number(new URL(url).port) })).rejects.toMatchObject({
    code: "LISTEN_FAILED",
  });
});

test("with tokens, all data needs one, and the probes and the console's page do not", async () => {
  const { url, send } = await serve({ tokens: ["write"], readTokens: ["read"] });
  expect((await send("PUT", "s", "a", bearer("write"))).status).toBe(201);
  for (const path of DATA_PATHS) {
    for (const headers of [{}, bearer("wrong"), { authorization: "write" }]) {
      expect(await failureOf(await fetch(url + path, { headers }))).toEqual([401, "UNAUTHORIZED"]);
    }
    expect(await statusOf(url + path, "GET", bearer("read"))).toBe(200);
  }
  for (const path of ["/", "/healthz", "/readyz"]) expect((await fetch(url + path)).status).toBe(200);
  for (const path of ["/healthz", "/readyz"]) expect(await statusOf(url + path, "HEAD", {})).toBe(200);
  await expect(connect(url)).rejects.toMatchObject({ code: "UNAUTHORIZED" });
});

test("a read-only token changes nothing", async () => {
  const { url, send, store } = await serve({ readTokens: ["re/ad%"] });
  await store.createStream("s", { records: ["a"] });
  for (const method of ["PUT", "POST", "DELETE"]) {
    expect(await failureOf(await send(method, "s", "b", bearer("re/ad%")))).toEqual([403, "FORBIDDEN"]);
  }
  const stream = await (
    await connectForTest(url.replace("//", `//:${encodeURIComponent("re/ad%")}@`))
  ).openStream("s");
  await expect(stream.append("b")).rejects.toMatchObject({ code: "FORBIDDEN" });
  expect(await valuesOf(stream)).toEqual(["a"]);
});

test.each([
  { origin: "https://other.example" },
  { origin: "null" },
  { origin: "http://127.0.0.1:1", "sec-fetch-site": "same-site" },
  { "sec-fetch-site": "cross-site" },
  { host: "rebound.example", origin: "http://rebound.example", "sec-fetch-site": "same-origin" },
])("by default a page that sends %j can neither read nor write", async (page) => {
  const { url, send, text } = await serve();
  await send("PUT", "s", "a");
  const headers = { ...page, "content-type": "text/plain" } as Record<string, string>;
  for (const path of DATA_PATHS) expect(await statusOf(url + path, "GET", headers)).toBe(403);
  expect(await statusOf(`${url}/v1/stream/s`, "POST", headers)).toBe(403);
  expect(await text("s")).toBe("a");
});

test("only a listed origin is let in", async () => {
  const { send } = await serve({ allowedOrigins: ["https://App.example/"] });
  for (const method of ["OPTIONS", "PUT", "GET"]) {
    const listed = await send(method, "s", undefined, { origin: "https://app.example" });
    expect([listed.ok, listed.headers.get("access-control-allow-origin")]).toEqual([
      true,
      "https://app.example",
    ]);
    const other = await send(method, "s", undefined, { origin: "https://app.example.org" });
    expect([other.ok, other.headers.get("access-control-allow-origin")]).toEqual([
      method === "OPTIONS",
      null,
    ]);
  }
});
