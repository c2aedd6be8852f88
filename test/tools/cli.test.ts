import { cpSync, lstatSync, rmSync, symlinkSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { filesIn, noise, using } from "../../packages/core/test/tools/support.js";
import { runCli, startCli, temporaryDirectory } from "../support/index.js";
import { shortenOwnerLease } from "../support/leases.js";

const killer = new URL("killer.js", import.meta.url);

async function setUp(fill, target = {}) {
  const cwd = temporaryDirectory();
  writeFileSync(join(cwd, "a.json"), "{}");
  writeFileSync(join(cwd, "b.json"), JSON.stringify({ filesystem: { root: "b" }, ...target }));
  await using({ dataDir: join(cwd, "tierline-data") }, fill);
  return { cwd, run: (...args) => runCli(args, { cwd }) };
}

test.each([{}, { dataDir: "b-log" }])("migrate goes on after SIGKILL, with %j", async (target) => {
  const { cwd, run } = await setUp(
    async (store) => {
      const stream = await store.createStream("a");
      await Promise.all(Array.from({ length: 64 }, (_, index) => stream.append(noise(index, 400_000))));
    },
    { ...target, chunkSizeBytes: "1MiB", logBudgetBytes: "2MiB" },
  );
  const args = ["migrate", "--from", "a.json", "--to", "b.json", "--json"];
  // Without a data directory it writes a remote log, whose objects keep such large records.
  const env = { NODE_OPTIONS: `--import=${killer}`, KILL_IN: target.dataDir ? "/data/" : "/wal/log/" };
  expect((await startCli(args, { cwd, env }).exited).signal).toBe("SIGKILL");
  if (!target.dataDir) shortenOwnerLease(join(cwd, "b"));

  const report = JSON.parse((await run(...args)).stdout);
  expect(report.parity).toMatchObject({ equal: true, records: 64 });
  expect(report.copiedRecords).toBeLessThan(64);
});

test("verify and parity name what is wrong, and fail", async () => {
  const { cwd, run } = await setUp((store) => store.createStream("orders", { records: ["paid"] }));
  expect(await run("migrate", "--from", "a.json", "--to", "b.json")).toMatchObject({ code: 0 });
  truncateSync(filesIn(join(cwd, "b"), "/data/")[0], 20);
  const verified = await run("verify", "--config", "b.json");
  expect(verified).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/orders +records 0 to 0 cannot be read; resume from 1/),
  });
  const compared = await run("parity", "a.json", "b.json", "--json");
  expect([compared.code, JSON.parse(compared.stdout).equal]).toEqual([1, false]);
});

test("beside a writer on this machine, migrate succeeds and says what the next run is left", async () => {
  const { cwd, run } = await setUp(() => {});
  writeFileSync(join(cwd, "live.json"), '{ "dataDir": "live" }');
  await using({ dataDir: join(cwd, "live"), flushIntervalMs: "1h" }, async (store) => {
    await store.createStream("orders", { records: ["not yet tiered"] });
    const { code, stderr } = await run("migrate", "--from", "live.json", "--to", "b.json");
    expect([code, stderr]).toEqual([0, expect.stringContaining("The next run copies the rest")]);
    expect(stderr).not.toContain("stop the writer");
  });
});

test("after a crash of the source, migrate and parity fail until its log is tiered", async () => {
  const { cwd, run } = await setUp(() => {});
  writeFileSync(join(cwd, "crashed.json"), '{ "dataDir": "crashed" }');
  await using({ dataDir: join(cwd, "live"), flushIntervalMs: "1h" }, async (store) => {
    await store.createStream("orders", { records: ["acknowledged"] });
    cpSync(join(cwd, "live"), join(cwd, "crashed"), { recursive: true });
  });
  const migrate = ["migrate", "--from", "crashed.json", "--to", "b.json"];
  const failure = { code: 1, stderr: expect.stringContaining("LOG_NOT_TIERED") };
  expect(await run(...migrate)).toMatchObject(failure);
  expect(await run("parity", "crashed.json", "b.json")).toMatchObject(failure);
  expect(await run(...migrate, "--allow-untiered")).toMatchObject({ code: 0 });
  await run("flush", "--config", "crashed.json");
  expect(await run(...migrate)).toMatchObject({ code: 0 });
  expect((await run("read", "orders", "--config", "b.json")).stdout).toBe("acknowledged");
});

test("a copy's metadata is restored, through a link, while the data directory is its source's", async () => {
  const { cwd, run } = await setUp((store) => store.createStream("orders", { records: ["paid"] }));
  await run("migrate", "--from", "a.json", "--to", "b.json");
  symlinkSync("export", join(cwd, "link"));
  await run("metadata", "export", "link", "--config", "b.json");
  expect(lstatSync(join(cwd, "link")).isSymbolicLink()).toBe(true);
  for (const path of filesIn(join(cwd, "b"))) if (!path.includes("/data/")) rmSync(path);
  expect(await run("metadata", "import", "export", "--config", "b.json")).toMatchObject({ code: 0 });
  expect(await run("parity", "a.json", "b.json")).toMatchObject({ code: 0 });
});

test("metadata goes through standard output and input", async () => {
  const { cwd, run } = await setUp((store) => store.createStream("orders", { records: ["paid"] }));
  const { bytes: input } = await run("metadata", "export", "-");
  rmSync(join(cwd, "tierline-data/storage/store/shards/0000/table"), { recursive: true });
  expect(await runCli(["metadata", "import", "-"], { cwd, input })).toMatchObject({ code: 0 });
  expect((await run("read", "orders")).stdout).toBe("paid");
});
