import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { repositoryRoot } from "../support/cache.js";
import { startProcess } from "../support/index.js";

async function simulate(...flags: string[]) {
  const script = fileURLToPath(new URL("run.js", import.meta.url));
  const { stdout, stderr } = await startProcess(process.execPath, [script, ...flags]).exited;
  expect(stderr).toBe("");
  return JSON.parse(stdout);
}

test("600 seeds keep every promise, under every kind of fault", { timeout: 180_000 }, async () => {
  const { passed, failed, faults } = await simulate("--seeds", "600");
  expect({ passed, failed }).toEqual({ passed: 600 });
  expect(Object.keys(faults).sort()).toEqual([
    "failed sync",
    "full binding",
    "full disk",
    "kill",
    "late write",
    "listing missed a chunk",
    "lost reply",
    "outage",
    "pause",
    "power loss",
    "refused",
    "repeated write",
    "rival",
    "slow opener",
    "unsynced write applied",
    "unsynced write dropped",
    "unsynced write torn",
  ]);
});

test("a seed replays exactly", async () => {
  const [first, again] = await Promise.all([1, 2].map(() => simulate("--from", "7000", "--seeds", "40")));
  expect(first.passed).toBe(40);
  expect(again).toEqual(first);
});

const bugs = [
  [
    "acknowledging before the sync",
    "log/local-log.js",
    /await (current\.handle\.write\(.*\));/g,
    "void $1.catch(() => {});",
  ],
  ["not syncing a new log file's directory", "log/local-log.js", "await disk.syncDirectory(directory);", ""],
  ["deleting a fence", "metadata/log-files.js", "size !== HEADER_BYTES", "true"],
  [
    "trimming the log before the commit lands",
    "store/tier-writer.js",
    "const sent = ",
    "this.onProgress(batch.end); $&",
  ],
  [
    "acknowledging out of order",
    "store/group-commit.js",
    "group.isDurable = true;",
    "$& group.answers.done.resolve();",
  ],
  [
    "cleaning up after a commit of unknown outcome",
    "segments/chunk-writer.js",
    "!upload.isCommitSent",
    "true",
  ],
  [
    "collecting a chunk that is on its way to a commit",
    "segments/garbage-collector.js",
    "!this.writer.inFlight.has(name)",
    "true",
  ],
  ["never collecting orphans", "segments/garbage-collector.js", "await this.#markOrphans();", ""],
] as const;

test.each(bugs)("it catches %s", { timeout: 180_000 }, async (_, file, sound, faulty) => {
  // Inside the checkout, where the copy finds core's dependencies.
  mkdirSync(join(repositoryRoot, ".cache"), { recursive: true });
  const copy = mkdtempSync(join(repositoryRoot, ".cache", "planted-"));
  onTestFinished(() => rmSync(copy, { recursive: true }));
  cpSync(join(repositoryRoot, "packages/core/dist"), copy, {
    recursive: true,
    filter: (path) => !path.endsWith(".ts"),
  });
  const source = readFileSync(join(copy, file), "utf8");
  expect(source).toMatch(sound instanceof RegExp ? new RegExp(sound.source) : sound);
  writeFileSync(join(copy, file), source.replace(sound, faulty));

  // The same seeds pass without the bug.
  const { failed } = await simulate("--core", copy, "--seeds", "600");
  expect(failed).toMatchObject({ reason: expect.not.stringMatching(/TypeError|ReferenceError/) });
});
