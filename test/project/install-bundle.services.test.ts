import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { build } from "esbuild";
import { expect, onTestFinished, test } from "vitest";
import core from "../../packages/core/package.json" with { type: "json" };
import {
  cliPath,
  repositoryRoot,
  runCli,
  startCli,
  startProcess,
  temporaryDirectory,
} from "../support/index.js";

const ADDONS = ["@node-rs/crc32", "fs-native-extensions", "snappy"];
const REQUIRE =
  'import { createRequire as requireFrom } from "node:module"; const require = requireFrom(import.meta.url);';

/** Builds as docs/reference/installation.md says, into a folder that has nothing but the addons. */
async function bundle(format, input, addons = ADDONS) {
  const cwd = temporaryDirectory();
  mkdirSync(join(cwd, "node_modules/@node-rs"), { recursive: true });
  for (const name of addons)
    symlinkSync(join(repositoryRoot, "node_modules", name), join(cwd, "node_modules", name));
  const outfile = join(cwd, format === "esm" ? "app.mjs" : "app.cjs");
  const banner = { js: format === "esm" ? REQUIRE : "" };
  await build({
    ...input,
    bundle: true,
    platform: "node",
    format,
    outfile,
    banner,
    external: ADDONS,
    logLevel: "error",
  });
  return (...args) => startProcess(process.execPath, [outfile, ...args], { cwd });
}

const program = (contents) => ({ stdin: { contents, resolveDir: repositoryRoot } });

test.each(["cjs", "esm"])("core and the server run from one %s file", async (format) => {
  const start = await bundle(
    format,
    program(`
    import { openStore } from "@tierline/core";
    import { startServer } from "@tierline/server";
    openStore().then(async (store) => {
      await store.createStream("a", { records: ["one"] });
      const server = await startServer(store, { port: 0 });
      const get = async (path) => (await fetch(server.url + path)).text();
      console.log(await get("/v1/stream/a"), await openStore().catch(({ code }) => code), await get("/"));
      await server.close();
      await store.close();
    });`),
  );
  expect(await start().exited).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/^one DATA_DIR_LOCKED .*out of the bundle/),
  });
});

test("a bundle without the lock's addon says what to install", async () => {
  const start = await bundle("cjs", program('import { openStore } from "@tierline/core"; openStore();'), [
    "@node-rs/crc32",
  ]);
  expect((await start().exited).stderr).toContain(
    `npm install --save-exact fs-native-extensions@${core.dependencies["fs-native-extensions"]}`,
  );
});

test("the CLI runs from one file", async () => {
  const start = await bundle("esm", { entryPoints: [cliPath] }, ["@node-rs/crc32", "fs-native-extensions"]);
  const server = start("serve", "--port=0");
  onTestFinished(() => server.stop());
  await server.waitFor(/Serving at/);
  const append = start("append", "s");
  append.child.stdin.end("one");
  expect(await append.exited).toMatchObject({ code: 0 });
  expect((await start("read", "s").exited).stdout).toBe("one");
  expect((await start("--version").exited).stdout).toMatch(/^\d+\.\d+/);
});

test("the lock holds where the system calls itself Alpine", async () => {
  const cwd = temporaryDirectory();
  const preload = join(cwd, "alpine.cjs");
  writeFileSync(
    preload,
    `const fs = require("node:fs"), { existsSync } = fs;
    fs.existsSync = (path) => path === "/etc/alpine-release" || existsSync(path);`,
  );
  const options = { cwd, env: { NODE_OPTIONS: `--require ${JSON.stringify(preload)}` } };
  const first = startCli(["append", "s"], options);
  onTestFinished(() => first.stop());
  await expect
    .poll(async () => (await runCli(["ls", "--read-only"], options)).code, { timeout: 30_000 })
    .toBe(0);
  expect((await runCli(["append", "s"], options)).stderr).toContain("DATA_DIR_LOCKED");
});
