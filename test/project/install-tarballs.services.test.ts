import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { workspaces } from "../../scripts/workspaces.js";
import { repositoryRoot, startProcess } from "../support/index.js";
import { testGuides } from "./installed-guides.js";
import {
  emptyProject,
  env,
  expectBindings,
  expectMainJob,
  expectServer,
  install,
  installPnpm,
  pack,
  succeed,
  tarballs,
  tierline,
} from "./installs.js";

beforeAll(async () => {
  await pack(
    ...workspaces().map(({ directory }) => directory),
    join(repositoryRoot, "examples/tierline-binding-flat"),
  );
  await installPnpm();
});

test("npm installs tarballs: first core and the CLI, and then every package, with its types", async () => {
  const project = emptyProject();
  await install(project, ...tarballs("core", "cli", "binding-flat"));
  expect(
    readdirSync(join(project, "node_modules")).filter((name) => /aws|azure|webhdfs|kafka/.test(name)),
  ).toEqual([]);
  for (const binding of ["filesystem", "flat"]) await expectMainJob(project, binding);
  const serve = await startProcess("npx", ["tierline", "serve"], { cwd: project, env }).exited;
  expect(serve.code).not.toBe(0);
  expect(serve.stderr).toContain("npx tierline add @tierline/server");

  writeFileSync(join(project, ".npmrc"), "engine-strict=true\n", { flag: "a" });
  await tierline(project, "add", ...workspaces().map(({ manifest }) => manifest.name));
  await install(project, "@types/node@20");
  const entryPoints = workspaces().flatMap(({ manifest }) =>
    Object.keys(manifest.exports).flatMap((entry) =>
      entry === "./package.json" ? [] : manifest.name + entry.slice(1),
    ),
  );
  const source = entryPoints.map((name, index) => `export * as package${index} from "${name}";\n`).join("");
  for (const file of ["all.js", "all.ts"]) writeFileSync(join(project, file), source);
  await succeed(project, process.execPath, "all.js");
  const tsc = join(repositoryRoot, "node_modules/.bin/tsc");
  await succeed(project, tsc, "all.ts", "--noEmit", "--strict", "--module", "nodenext", "--types", "node");

  await expectBindings(project, ["flat", "s3", "azureblob", "hdfs", "nfs"]);
  await expectServer(project, join(project, "node_modules/.bin/tierline"), "serve");
});

describe.each(["npm", "pnpm"])("from tarballs with %s", (manager) => {
  const project = emptyProject();
  beforeAll(async () => {
    await succeed(project, manager, "add", ...tarballs("core", "client", "server", "kafka-server", "cli"));
  });
  testGuides(project);
});
