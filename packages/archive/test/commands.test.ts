import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { FilesystemChunkStorage, openStore } from "@tierline/core";
import { ignore } from "@tierline/core/internal";
import { expect, onTestFinished, test } from "vitest";
import { runCli, startCli, temporaryDirectory } from "../../../test/support/index.js";
import { blobs, click, clicks, decode } from "./helpers.js";

const ndjson = (records) => records.map((record) => `${JSON.stringify(record)}\n`).join("");

test("put loads a file, and prints the names of what it made", async () => {
  const cwd = temporaryDirectory();
  writeFileSync(join(cwd, "clicks.ndjson"), ndjson(clicks(5)));
  writeFileSync(join(cwd, "click.avsc"), JSON.stringify(click));
  const flags = "--stream clicks --format avro --schema click.avsc --compression gzip --max-records 3";
  const { code, stdout, stderr } = await runCli(["archive", "put", "clicks.ndjson", ...flags.split(" ")], {
    cwd,
  });
  expect({ code, stderr }).toEqual({ code: 0, stderr: "Stored 5 records in 2 files.\n" });
  const storage = new FilesystemChunkStorage({ root: join(cwd, "tierline-data/storage") });
  const printed = stdout.trim().split("\n");
  expect(printed[0]).toMatch(/^clicks\/.*\.avro\.gz$/);
  const files = await Promise.all(printed.map(async (name) => decode(name, await storage.read(name))));
  expect(files).toEqual([clicks(3), clicks(2, 3)]);
});

test("put reads standard input into another binding, and names a bad line", async () => {
  const [cwd, root] = [temporaryDirectory(), temporaryDirectory()];
  writeFileSync(join(cwd, "lake.json"), JSON.stringify({ filesystem: { root } }));
  const args = ["archive", "put", "-", "--stream", "clicks", "--to", "lake.json", "--json"];
  const bad = await runCli(args, { cwd, input: `${ndjson(clicks(2))}oops\n` });
  expect(bad).toMatchObject({ code: 1, stderr: expect.stringContaining("Line 3") });
  const good = await runCli(args, { cwd, input: ndjson(clicks(2)) });
  expect(JSON.parse(good.stdout)).toMatchObject({ records: 2, blobs: [{ recordCount: 2 }] });
  expect(await blobs(new FilesystemChunkStorage({ root }))).toEqual([clicks(2)]);
});

test("lag shows how far run has come", async () => {
  const dataDir = temporaryDirectory();
  const store = await openStore({ dataDir, logLevel: "silent" });
  onTestFinished(() => store.close());
  const topic = await store.createTopic("clicks");
  await topic.appendBatch(["a", "b", "c"]);
  await store.flush();
  const archiver = startCli(["archive", "run", "clicks", "--data-dir", dataDir, "--max-records", "3"]);
  onTestFinished(() => archiver.stop("SIGKILL").then(ignore));
  await archiver.waitFor(/\.ndjson\n/);
  await archiver.stop("SIGTERM");
  await topic.append("d");
  await store.close();
  for (const flags of [[], ["--topic", "clicks", "--group", "archive"]]) {
    const { stdout, stderr } = await runCli(["lag", "--data-dir", dataDir, ...flags]);
    expect(stderr).toBe("");
    expect(stdout.trim().split("\n").slice(1)).toEqual([
      expect.stringMatching(/^clicks +archive +0 +2 +3 +1 /),
    ]);
  }
});
