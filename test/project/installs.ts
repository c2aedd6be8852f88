import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { cpSync, existsSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { afterAll, expect, onTestFinished, vi } from "vitest";
import { freePort, repositoryRoot, run, startProcess, temporaryDirectory } from "../support/index.js";

vi.setConfig({ testTimeout: 600_000, hookTimeout: 900_000 });

// Tierline's packages must come from this checkout, whatever has been published.
const emptyRegistry = createServer((_, response) => response.writeHead(404).end("{}")).listen(0, "127.0.0.1");
await once(emptyRegistry, "listening");
afterAll(() => void emptyRegistry.close());

/** A user's environment: without what `npm run` added to ours. */
export const env = {
  ...Object.fromEntries(
    Object.keys(process.env)
      .filter((name) => /^npm_|^(NODE_ENV|VITEST)$/.test(name))
      .map((name) => [name, undefined]),
  ),
  PATH: process.env.PATH.split(":")
    .filter((directory) => !directory.includes("node_modules"))
    .join(":"),
  npm_config_prefer_offline: "true",
  npm_config_audit: "false",
  // So npx never fetches a package in place of a command that is missing.
  npm_config_yes: "false",
  NX_DAEMON: "false",
  NX_NO_CLOUD: "true",
};

export async function succeed(cwd, program, ...args) {
  const running = startProcess(program, args, { cwd, env });
  running.child.stdin.end();
  const result = await running.exited;
  expect(result.code, `${program} ${args.join(" ")}\n${result.stdout}${result.stderr}`).toBe(0);
  return result;
}

export const tierline = (cwd, ...args) => succeed(cwd, join(cwd, "node_modules/.bin/tierline"), ...args);
export const install = (cwd, ...specs) => succeed(cwd, "npm", "install", "--engine-strict", ...specs);

const largeDirectories = [];
afterAll(() => {
  for (const directory of largeDirectories) rmSync(directory, { recursive: true, maxRetries: 3 });
});

/** Too large for the moment that vitest gives a worker to clean up. */
function largeDirectory() {
  largeDirectories.push(temporaryDirectory());
  return largeDirectories.at(-1);
}

export function emptyProject() {
  const project = largeDirectory();
  writeFileSync(join(project, "package.json"), JSON.stringify({ private: true, type: "module" }));
  writeFileSync(
    join(project, ".npmrc"),
    `@tierline:registry=http://127.0.0.1:${emptyRegistry.address().port}\n`,
  );
  return project;
}

const packed = temporaryDirectory();
export const pack = (...directories) => succeed(packed, "npm", "pack", ...directories);
export const tarballs = (...names) =>
  names.map((name) =>
    join(
      packed,
      readdirSync(packed).find((file) => file.replace(/-\d.*/, "") === `tierline-${name}`),
    ),
  );

export async function installPnpm() {
  const tools = largeDirectory();
  await succeed(tools, "npm", "install", "--prefix", tools, "pnpm@10");
  env.PATH = [join(tools, "node_modules/.bin"), env.PATH].join(":");
  env.XDG_DATA_HOME = tools; // for the store of pnpm
}

/** A repository of the work tree as it is now, so that changes are tested before they are committed. */
export async function snapshot() {
  const repository = largeDirectory();
  const listed = await run("git", ["ls-files", "-z", "--cached", "--others", "--exclude-standard"], {
    cwd: repositoryRoot,
  });
  for (const file of listed.split("\0").filter((file) => file && existsSync(join(repositoryRoot, file)))) {
    cpSync(join(repositoryRoot, file), join(repository, file));
  }
  const git = (...args) =>
    run("git", ["-c", "user.name=test", "-c", "user.email=test@localhost", ...args], { cwd: repository });
  await git("init");
  await git("add", "--all");
  await git("commit", "--no-gpg-sign", "--no-verify", "--message", "Snapshot");
  return repository;
}

/** Only the binding's name differs between calls. */
export async function expectMainJob(project, binding) {
  const cwd = temporaryDirectory();
  const data = randomBytes(3_000_000);
  writeFileSync(join(cwd, "input"), data);
  const options = ["--storage-implementation", binding, "--data-dir", join(cwd, "data")];
  await tierline(project, "append", "file", join(cwd, "input"), ...options);
  const { bytes } = await tierline(project, "read", "file", ...options);
  expect(Buffer.compare(bytes, data)).toBe(0);
}

export async function expectServer(cwd, program, ...args) {
  const port = await freePort();
  const server = startProcess(program, [...args, "--port", String(port)], { cwd, env });
  onTestFinished(() => server.stop());
  await server.waitFor(new RegExp(`127.0.0.1:${port}`));
  expect((await fetch(`http://127.0.0.1:${port}/readyz`)).status).toBe(200);
  expect(await (await fetch(`http://127.0.0.1:${port}/`)).text()).toMatch(/<html/i);
  await server.stop();
}

export async function expectBindings(project, names) {
  const bindings = JSON.parse((await tierline(project, "bindings", "--json")).stdout);
  const loaded = bindings.filter(({ problem }) => !problem).map(({ name }) => name);
  expect(new Set(loaded)).toEqual(new Set(["filesystem", "memory", ...names]));
}
