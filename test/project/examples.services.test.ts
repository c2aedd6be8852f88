import { readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { debianProgram } from "../support/debian.js";
import { repositoryRoot } from "../support/index.js";
import { documents } from "./documents.js";
import { followSteps, runAsUser } from "./run-example.js";

beforeAll(async () => {
  for (const program of ["kcat", "curl", "openssl"]) await debianProgram([program], [program]);
}, 300_000);

for (const document of documents.filter(({ fences }) => fences.some(({ step }) => step))) {
  test(`the steps of ${document.name} work, and print what it shows`, () => followSteps(document), 120_000);
}

test("examples/exactly-once.js has one invoice for each order after its kills", async () => {
  const source = readFileSync(join(repositoryRoot, "examples/exactly-once.js"));
  const { stdout } = await runAsUser(process.execPath, "example.mjs", source);
  expect(stdout).toMatch(/was killed[^]*600 invoices for 600 of 600 orders/);
}, 120_000);
