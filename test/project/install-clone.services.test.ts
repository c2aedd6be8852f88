import { readdirSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { expectServer, snapshot, succeed } from "./installs.js";

test("in a fresh clone, npm start installs, builds and serves, and then npx tierline, npm test and lerna work", async () => {
  const clone = await snapshot();
  await expectServer(clone, "npm", "start", "--");
  await succeed(clone, "npx", "tierline", "ls");

  const installedAt = () => statSync(join(clone, "node_modules/.package-lock.json")).mtimeMs;
  const before = installedAt();
  await succeed(clone, "npm", "test", "--", "test/project/imports.test.ts", "-t", "passes");
  expect(installedAt()).toBe(before);

  const built = join(clone, "packages/binding-hdfs/dist");
  rmSync(built, { recursive: true });
  await succeed(clone, "npx", "--no", "--", "lerna", "run", "build");
  expect(readdirSync(built)).toContain("index.js");
});
