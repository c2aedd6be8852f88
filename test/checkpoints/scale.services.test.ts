import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { openStore } from "@tierline/core";
import { startServer } from "@tierline/server";
import { expect, onTestFinished, test } from "vitest";
import { startCli, temporaryDirectory } from "../support/index.js";

const KEYS = 80;
const RECORDS_PER_KEY = 20;
const TOKEN = "a-token-for-the-scale-test";
const patiently = { timeout: 90_000, interval: 20 };

test("a burst takes the workers from 0 up and back to 0, though some are killed", {
  timeout: 180_000,
}, async () => {
  const store = await openStore({ dataDir: temporaryDirectory() });
  onTestFinished(() => store.close());
  const server = await startServer(store, { port: 0, tokens: [TOKEN] });
  onTestFinished(() => server.close());
  const topic = await store.createTopic("burst", { partitions: 8 });

  const out = join(temporaryDirectory(), "handled");
  writeFileSync(out, "");
  const target = ["--url", server.url, "--token", TOKEN, "--topic", "burst", "--group", "g"];
  const policy = ["--lag-threshold", "400", "--interval-ms", "100", "--idle-ms", "200"];
  const worker = [process.execPath, fileURLToPath(new URL("worker.js", import.meta.url)), out];
  const scale = startCli(["scale", ...target, ...policy, "--json", "--", ...worker]);
  onTestFinished(async () => {
    await scale.stop();
  });
  const linesOf = (text: string) => text.split("\n").slice(0, -1);
  const handled = () => linesOf(readFileSync(out, "utf8")).map((line) => line.split(" ").map(Number));
  const events = (wanted: string) =>
    linesOf(scale.output().stderr)
      .flatMap((line) => (line.startsWith('{"type"') ? JSON.parse(line) : []))
      .filter(({ type }) => type === wanted);

  const numbers = Array.from({ length: RECORDS_PER_KEY }, (_, number) => number);
  const keys = Array.from({ length: KEYS }, (_, key) => key);
  await topic.appendBatch(
    numbers.flatMap((number) => keys.map((key) => ({ key: `key-${key}`, value: `${key} ${number}` }))),
  );
  expect((await topic.bounds()).every(({ nextOffset }) => nextOffset > 0n)).toBe(true);

  const killed: number[] = [];
  for (const after of [100, 500]) {
    const busy = () =>
      handled()
        .slice(after)
        .findLast(([pid]) => !killed.includes(pid))?.[0];
    await expect.poll(busy, patiently).toBeDefined();
    const pid = Number(busy());
    process.kill(pid, "SIGKILL");
    killed.push(pid);
  }
  await expect.poll(() => events("scaled").at(-1)?.decision.workers, patiently).toBe(0);
  await expect
    .poll(() => events("started").length - events("stopped").length - events("exited").length, patiently)
    .toBe(0);

  expect(events("scaled")[0].from).toBe(0);
  expect(Math.max(...events("scaled").map(({ decision }) => decision.workers))).toBe(4);
  expect(
    events("exited")
      .filter(({ status }) => status === "SIGKILL")
      .map(({ pid }) => pid),
  ).toEqual(killed);
  expect((await topic.lag("g")).map(({ records }) => records)).toEqual(Array(8).fill(0n));
  const all = handled();
  for (const key of keys) {
    // After a kill, records are handled again. None may come before all that precede it.
    const firstSeen = new Set(all.filter((entry) => entry[1] === key).map((entry) => entry[2]));
    expect([...firstSeen]).toEqual(numbers);
  }
  expect(await scale.stop()).toMatchObject({ code: 0, stderr: expect.not.stringContaining(TOKEN) });
});
