import { existsSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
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
  snapshot,
  succeed,
  tarballs,
} from "./installs.js";

/** Does what the error for a missing binding says, and adds the two packages that are no bindings. */
async function expectAdding(project, binding) {
  const args = ["tierline", "ls", "--storage-implementation", binding];
  const { stderr } = await startProcess("npx", args, { cwd: project, env }).exited;
  expect(stderr).toContain("BINDING_NOT_FOUND");
  const [program, ...advice] = /run "(.*?)"/.exec(stderr)[1].split(" ");
  await succeed(project, program, ...advice, "@tierline/kafka", "@tierline/transport");
  await succeed(project, "node", "--import=@tierline/kafka", "--import=@tierline/transport", "--eval=0");
}

const project = emptyProject();
const command = join(project, "node_modules/.bin/tierline");

beforeAll(async () => {
  await pack(
    ...["packages/binding-fs", "examples/tierline-binding-flat"].map((path) => join(repositoryRoot, path)),
  );
  await installPnpm();
  await install(project, ...tarballs("binding-fs"));
  await install(project, `git+file://${await snapshot()}`, ...tarballs("binding-flat"));
});

describe("from git with npm", () => {
  testGuides(project);

  test("it serves, takes bindings from tarballs, and tierline add brings the other packages", async () => {
    await expectMainJob(project, "flat");
    await expectAdding(project, "hdfs");
    await expectBindings(project, ["flat", "hdfs", "nfs"]);
    await expectServer(project, command, "serve");
  });
});

describe("from git with pnpm", () => {
  const other = emptyProject();
  beforeAll(async () => {
    // This is `npx git+URL add --pnpm`, less the minute that npx would take to build the same install again.
    await succeed(other, command, "add", "--pnpm");
  });
  testGuides(other);

  test("tierline add brings the other packages, and keeps to pnpm", async () => {
    await expectAdding(other, "nfs");
    await expectBindings(other, ["nfs"]);
    expect(existsSync(join(other, "package-lock.json"))).toBe(false);
  });
});
