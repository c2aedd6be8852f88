import { expect, onTestFinished, test } from "vitest";
import { startCli } from "../support/index.js";
import { fill, reopen, startWorker } from "./kills.js";
import { counts, eventually, numbers, only, text, work } from "./support.js";

test("with one job stuck among 100,000, killing worker and server repeats only what was running", async () => {
  const concurrency = 256;
  const dataDir = await fill(["stuck", ...numbers(100_000)]);
  const server = startCli(["serve", "--port", "0", "--data-dir", dataDir]);
  onTestFinished(() => server.stop("SIGKILL"));
  const [url] = await server.waitFor(/http:\/\/127\.0\.0\.1:\d+/);
  const worker = startWorker(url, { concurrency, leaseMs: 4000 });
  await expect.poll(() => worker.output().stdout, { timeout: 100_000 }).toMatch(/^20000$/m);
  const [{ stdout }] = await Promise.all([worker.stop("SIGKILL"), server.stop("SIGKILL")]);
  const before = new Set(stdout.split("\n").slice(0, -1));

  const { topic } = await reopen(dataDir);
  const { running } = await counts(topic);
  const after = new Map();
  await work(topic, ({ value }, { attempt }) => void after.set(text(value), attempt), { concurrency: 1024 });
  await eventually(() => after.has("stuck") && after.has("99999")).toBe(true);
  await eventually(() => counts(topic)).toEqual(only());

  expect(new Set([...before, ...after.keys()]).size).toBe(100_001);
  const repeated = [...before].filter((job) => after.has(job));
  expect(repeated).toContain("stuck");
  expect(repeated.length).toBeLessThanOrEqual(running);
  // Those that it had taken ahead count as running.
  expect(running).toBeLessThanOrEqual(concurrency + 32);
  expect(repeated.filter((job) => after.get(job) < 2)).toEqual([]);
}, 180_000);
