import { randomUUID } from "node:crypto";
import { copyFileSync, mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { openStore } from "@tierline/core";
import { collect } from "@tierline/core/internal";
import { describe, expect, onTestFinished, test } from "vitest";
import { repositoryRoot, runCli, startCli, temporaryDirectory } from "../support/index.js";
import { shortenOwnerLease } from "../support/leases.js";
import { serve } from "./serve.js";

/** A test authority, and its certificate for localhost. */
const pem = (name: string) => join(repositoryRoot, `test/server/fixtures/${name}.pem`);

test("with no configuration it serves, commands use it, and SIGTERM flushes", async () => {
  const cwd = temporaryDirectory();
  const server = await serve(["--port", "0", "--flush-interval-ms", "1h"], { cwd });
  expect(await runCli(["append", "s"], { cwd, input: "a" })).toMatchObject({ code: 0 });
  await fetch(`${server.url}/v1/stream/s`, {
    method: "POST",
    body: "b",
    headers: { "content-type": "application/octet-stream" },
  });
  expect((await runCli(["read", "s"], { cwd })).stdout).toBe("ab");
  expect((await runCli(["read", "s", "--url", server.url])).stdout).toBe("ab");
  // Other storage is another store, whichever directory the command runs in.
  expect((await runCli(["read", "s", "--filesystem.root", temporaryDirectory()], { cwd })).code).toBe(1);

  const { code, stdout, stderr } = await server.stop("SIGTERM");
  expect([code, stdout]).toEqual([0, ""]);
  expect(
    stderr
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line).msg)
      .at(-1),
  ).toBe("Stopped");
  const filesystem = { root: join(cwd, "tierline-data/storage") };
  const copy = await openStore({ dataDir: temporaryDirectory(), filesystem, readOnly: true });
  expect(await collect((await copy.openStream("s")).read())).toHaveLength(2);
  await copy.close();
  expect(JSON.parse((await runCli(["info", "s", "--json"], { cwd })).stdout).attributes).toEqual({});
});

test("with TLS and a token, local commands need neither, and a killed server misleads none", async () => {
  const cwd = temporaryDirectory();
  const server = await serve(["--port=0", "--tls-cert", pem("cert"), "--tls-key", pem("key")], {
    cwd,
    env: { TIERLINE_SERVER_TOKEN: "chosen-secret" },
  });
  expect(await runCli(["append", "s"], { cwd, input: "a" })).toMatchObject({ code: 0 });
  const file = join(cwd, "tierline-data/server.json");
  expect(statSync(file).mode & 0o777).toBe(0o600);
  expect(readFileSync(file, "utf8") + server.output().stderr).not.toContain("chosen-secret");

  const remote = [
    "read",
    "s",
    "--url",
    server.url.replace("127.0.0.1", "localhost"),
    "--token",
    "chosen-secret",
  ];
  expect((await runCli(remote)).stderr).toMatch(/certificate/);
  expect((await runCli([...remote, "--client.tls-ca", pem("ca")])).stdout).toBe("a");

  await server.stop("SIGKILL");
  expect(await runCli(["append", "s"], { cwd, input: "b" })).toMatchObject({ code: 0 });
});

test("with remote durability, commands use it, and it needs no disk", async () => {
  const cwd = temporaryDirectory();
  const args = ["--port=0", "--durability=remote", "--filesystem.root=storage"];
  const server = await serve(args, { cwd });
  expect(await runCli(["append", "s"], { cwd, input: "a" })).toMatchObject({ code: 0 });
  await server.stop();

  writeFileSync(join(cwd, "file"), "");
  const diskless = await serve([...args, "--data-dir=file/data"], { cwd });
  expect(await (await fetch(`${diskless.url}/v1/stream/s`)).text()).toBe("a");
  expect(diskless.output().stderr).toContain("Give them --url");
});

test("the Dockerfile's entry point and variables refuse to serve without a token", async () => {
  const dockerfile = readFileSync(join(repositoryRoot, "deploy/Dockerfile"), "utf8");
  const [program, ...args] = JSON.parse(/^ENTRYPOINT (.*)$/m.exec(dockerfile)![1]);
  const variables = Object.fromEntries(
    [...dockerfile.matchAll(/^ENV (TIERLINE_\w+)=(.*)$/gm)].map((match) => match.slice(1)),
  );
  expect([program, ...args]).toEqual(["tierline", "serve"]);
  const { code, stderr } = await runCli(args, {
    env: { ...variables, TIERLINE_DATA_DIR: temporaryDirectory() },
  });
  expect([code, stderr]).toEqual([1, expect.stringMatching(/On 0\.0\.0\.0, .* Set a token/)]);
});

test("a copy of a served data directory is not the server's store", async () => {
  const cwd = temporaryDirectory();
  const server = await serve(["--port=0"], { cwd });
  await runCli(["append", "s"], { cwd, input: "a" });
  mkdirSync(join(cwd, "backup"));
  copyFileSync(join(cwd, "tierline-data/server.json"), join(cwd, "backup/server.json"));
  await runCli(["delete", "s", "--data-dir=backup"], { cwd });
  expect(await (await fetch(`${server.url}/v1/stream/s`)).text()).toBe("a");
});

test("a second server that cannot start leaves a remote store with the first", async () => {
  const cwd = temporaryDirectory();
  const args = ["--durability=remote", "--filesystem.root=storage"];
  const { url } = await serve([...args, "--port=0"], { cwd });
  const badCertificate = ["--port=0", "--tls-cert", pem("ca"), "--tls-key", pem("key")];
  for (const mistake of [["--port", new URL(url).port], badCertificate]) {
    expect((await runCli(["serve", ...args, ...mistake], { cwd })).code).toBe(1);
  }
  expect((await fetch(`${url}/v1/stream/s`, { method: "PUT" })).status).toBe(201);
});

test("an empty --url or --token, as from an unset variable, is refused", async () => {
  const cwd = temporaryDirectory();
  expect((await runCli(["append", "s", "--url", ""], { cwd, input: "a" })).stderr).toContain(
    "INVALID_CONFIG",
  );
  const server = startCli(["serve", "--port=0", "--token", ""], { cwd });
  onTestFinished(async () => {
    await server.stop("SIGKILL");
  });
  expect((await server.waitFor(/Serving at|INVALID_CONFIG/))[0]).toBe("INVALID_CONFIG");
  expect(readdirSync(cwd)).toEqual([]);
});

describe("a write without --url", () => {
  const storage = (cwd: string) => ["--durability=remote", `--filesystem.root=${join(cwd, "storage")}`];
  const append = (cwd: string, ...more: string[]) =>
    runCli(["append", "s", ...storage(cwd), ...more], { input: "a" });
  const refusal = { code: 1, stderr: expect.stringMatching(/--url.*--takeover.*TAKEOVER_REQUIRED/) };
  const statusOf = async (url: string) =>
    (await fetch(`${url}/v1/stream/${randomUUID()}`, { method: "PUT" })).status;

  test("leaves a live remote server alone, and waits out a killed one", async () => {
    const cwd = temporaryDirectory();
    const server = await serve(["--port=0", ...storage(cwd)], { cwd });
    expect(await append(cwd)).toMatchObject(refusal);
    expect(await statusOf(server.url)).toBe(201);

    await server.stop("SIGKILL");
    shortenOwnerLease(join(cwd, "storage"));
    expect(await append(cwd)).toMatchObject({ code: 0, stderr: expect.stringContaining("Waiting") });
    expect(readdirSync(join(cwd, "storage"))).not.toContain("leases");
  });

  test("leaves a cluster alone, as do a lone server and a program", async () => {
    const cwd = temporaryDirectory();
    const cluster = ["--cluster", "--shards=2", "--lease-ms=5s", "--cluster-secret=sixteen characters"];
    const { url } = await serve(["--port=0", ...cluster, ...storage(cwd)], { cwd });
    const attempts = [append(cwd, "--durability=local"), runCli(["serve", "--port=0", ...storage(cwd)])];
    expect(await Promise.all(attempts)).toMatchObject([refusal, refusal]);
    const program = openStore({
      durability: "remote",
      filesystem: { root: join(cwd, "storage") },
      logLevel: "silent",
    });
    await expect(program).rejects.toMatchObject({ code: "TAKEOVER_REQUIRED" });
    expect(await statusOf(url)).toBe(201);
  });

  test("takes the store from a program only with --takeover", async () => {
    const cwd = temporaryDirectory();
    const store = await openStore({
      durability: "remote",
      filesystem: { root: join(cwd, "storage") },
      logLevel: "silent",
    });
    expect(await append(cwd)).toMatchObject(refusal);
    await store.createStream("before");
    expect(await append(cwd, "--takeover")).toMatchObject({ code: 0 });
    await expect(store.createStream("after")).rejects.toMatchObject({ code: "NOT_PRIMARY" });
    await expect(store.close()).rejects.toMatchObject({ code: "NOT_PRIMARY" });
  });
});
