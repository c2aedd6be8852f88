import { randomBytes } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { repositoryRoot, temporaryDirectory } from "../support/index.js";
import { documents, guides } from "./documents.js";
import { runAsUser } from "./run-example.js";

for (const { name, fences } of documents) {
  for (const { line, code } of fences.filter(({ language, step }) => language === "js" && !step)) {
    test(`${name}:${line} runs`, () => runAsUser(process.execPath, "example.mjs", code));
  }
}

test("the README and every guide have steps that are followed, and no fragment of a program", () => {
  const isTested = ({ fences }) =>
    fences.some(({ step }) => step?.kind === "command") && !fences.some(({ language }) => language === "ts");
  expect(guides.length).toBeGreaterThan(1);
  expect(guides.filter((page) => !isTested(page)).map(({ name }) => name)).toEqual([]);
});

test("examples/event-sourcing.js projects, rebuilds and forgets", async () => {
  const source = readFileSync(join(repositoryRoot, "examples/event-sourcing.js"));
  const { stdout } = await runAsUser(process.execPath, "example.mjs", source);
  expect(stdout.trimEnd().split("\n")).toEqual([
    "Of 5 withdrawals of 40 at once, from 100, 2 were allowed.",
    "Projected: c-1 has 20, c-2 has 50.",
    "Rebuilt: c-1 has 20, c-2 has 50.",
    "After forgetting c-2: c-1 has 20, c-2 has no account.",
    "first@example.com is in a file.",
    "second@example.com is in no file.",
  ]);
}, 120_000);

test("examples/mail-queue.js delays, retries and redrives", async () => {
  const source = readFileSync(join(repositoryRoot, "examples/mail-queue.js"));
  const { stdout } = await runAsUser(process.execPath, "example.mjs", source);
  expect(stdout).toContain("Sent Receipt to bo@busy.example on attempt 2");
  expect(stdout).toContain("Sent Reminder to ada@example.com on attempt 1");
  expect(stdout).toMatch(
    /Dead: .*mailbox is full[^]*Gave back 1[^]*Sent Invoice to cy@full.example on attempt 1/,
  );
});

test("examples/round-trip.js reads back the file that it is given", async () => {
  const file = join(temporaryDirectory(), "input");
  writeFileSync(file, randomBytes(3_000_000));
  const source = readFileSync(join(repositoryRoot, "examples/round-trip.js"));
  const { stdout } = await runAsUser(process.execPath, "example.mjs", source, { args: [file] });
  expect(stdout).toContain("Identical.");
});
