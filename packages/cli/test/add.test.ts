import { chmodSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { expect, test } from "vitest";
import { runCli, startCli, temporaryDirectory } from "../../../test/support/index.js";

// What it installs is tested in test/project/install-{git,tarballs}.services.test.ts.

test.each([
  ["s3", "{}", /such as @tierline\/binding-s3.*INVALID_ARGUMENT/],
  ["@tierline/s3", "{}", /Give one of .*@tierline\/binding-s3.*INVALID_ARGUMENT/],
  ["@tierline/kafka", "{", /Cannot read .*package\.json.*INSTALL_FAILED/s],
])("add %s with the manifest %s is refused, and writes nothing", async (name, manifest, message) => {
  const cwd = temporaryDirectory();
  writeFileSync(join(cwd, "package.json"), manifest);
  expect(await runCli(["add", name], { cwd })).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(message),
  });
  expect(readdirSync(cwd)).toEqual(["package.json"]);
});

test("add uses the project's package manager, and fails when that does", async () => {
  const project = temporaryDirectory();
  const cwd = join(project, "src");
  mkdirSync(cwd);
  writeFileSync(join(project, "package.json"), '{ "dependencies": { "tierline": "*" } }');
  writeFileSync(join(project, "pnpm-lock.yaml"), "");
  writeFileSync(join(cwd, "pnpm"), '#!/bin/sh\necho "No room for $2"; exit 1');
  chmodSync(join(cwd, "pnpm"), 0o755);
  const env = { PATH: cwd + delimiter + process.env.PATH };
  expect(await startCli(["add", "@tierline/binding-fs", "--json"], { cwd, env }).exited).toMatchObject({
    code: 1,
    stdout: "",
    stderr: expect.stringMatching(
      /No room for file:vendor\/tierline\/tierline-binding-fs-\d.*"pnpm add" failed.*INSTALL_FAILED/s,
    ),
  });
});
