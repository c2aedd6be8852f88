import { join } from "node:path";
import { FilesystemChunkStorage, openStore } from "@tierline/core";
import { ignore } from "@tierline/core/internal";
import { expect, onTestFinished, test, vi } from "vitest";
import { startCli, temporaryDirectory } from "../../../test/support/index.js";
import { blobs, names, range } from "./helpers.js";

test("run archives each record exactly once, across kills, a stall and rebalances", async () => {
  const dataDir = temporaryDirectory();
  const store = await openStore({ dataDir, flushIntervalMs: 20, logLevel: "silent" });
  onTestFinished(() => store.close());
  const topic = await store.createTopic("clicks", { partitions: 3 });
  await store.flush();
  const storage = new FilesystemChunkStorage({ root: join(dataDir, "storage") });

  let sent = 0;
  const append = async (count) => {
    await topic.appendBatch(range(count).map(() => ({ partition: sent % 3, value: String(sent++) })));
    await store.flush();
  };
  // Each archiver cuts its files elsewhere, so that none would agree by luck with what another left.
  let turn = 0;
  const start = () => {
    const flags = `--max-records ${5 + 2 * turn++} --max-age 200ms --lease-ms 1s --poll-interval-ms 50 --codec deflate`;
    const archiver = startCli(["archive", "run", "clicks", "--data-dir", dataDir, ...flags.split(" ")]);
    onTestFinished(() => archiver.stop("SIGKILL").then(ignore));
    return archiver;
  };
  // A name is printed after its file is committed and before the checkpoint is, which is the moment to strike.
  const nextFile = async (archiver) => {
    await append(600);
    await archiver.waitFor(/\.avro\n/);
    return archiver;
  };

  for (const _ of range(3)) await (await nextFile(start())).stop("SIGKILL");
  const stalled = await nextFile(start());
  stalled.child.kill("SIGSTOP");
  const successor = await nextFile(start());
  stalled.child.kill("SIGCONT");
  await append(600);
  await successor.stop("SIGKILL");
  await append(600);

  const lag = async () =>
    (await topic.lag("archive", { checkpoints: { storage } })).map(({ records }) => records);
  await vi.waitFor(async () => expect(await lag()).toEqual([0n, 0n, 0n]), { timeout: 90_000, interval: 200 });
  expect(await stalled.stop("SIGTERM")).toMatchObject({ code: 0 });

  expect((await names(storage)).length).toBeGreaterThan(100);
  for (const partition of range(3)) {
    const rows = (await blobs(storage, `clicks/${partition}/`)).flat();
    expect(rows.map(({ sequenceNumber, value }) => [sequenceNumber, Number(String(value))])).toEqual(
      range(sent / 3).map((index) => [index, index * 3 + partition]),
    );
  }
}, 180_000);
