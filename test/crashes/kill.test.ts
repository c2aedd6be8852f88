import { existsSync, rmSync } from "node:fs";
import { openStore } from "@tierline/core";
import { silentLogger } from "@tierline/core/internal";
import { expect, test } from "vitest";
import { temporaryDirectory } from "../support/index.js";
import { contents, killWriter, survivesKills, whileWriting } from "./kills.js";

test.each([
  ["local", 4],
  ["remote", 4],
])("with %s durability, %i kills lose and repeat nothing", survivesKills, 240_000);

async function killedWithUntieredTail() {
  const filesystem = { root: temporaryDirectory() };
  const old = { filesystem, dataDir: temporaryDirectory(), flushIntervalMs: "1h" };
  const store = await openStore(old);
  await store.createStream("a", { records: ["tiered"] });
  await store.close();
  await killWriter(old, 0, whileWriting);
  return { old, fresh: { filesystem, dataDir: temporaryDirectory() } };
}

test("with the data directory gone, only takeover opens the store, with what was tiered", async () => {
  const { old, fresh } = await killedWithUntieredTail();
  rmSync(old.dataDir, { recursive: true });
  await expect(openStore(fresh)).rejects.toMatchObject({
    code: "TAKEOVER_REQUIRED",
    message: expect.stringContaining('"remote"'),
  });
  await expect(openStore(old)).rejects.toMatchObject({ code: "TAKEOVER_REQUIRED" });
  expect(await contents({ ...fresh, takeover: true })).toEqual({ a: ["tiered"], b: [] });
  expect(await contents(fresh)).toEqual({ a: ["tiered"], b: [] });
});

test("an old directory that comes back keeps its log, says where, and never replays it", async () => {
  const { old, fresh } = await killedWithUntieredTail();
  const store = await openStore({ ...fresh, takeover: true, logger: silentLogger });
  await (await store.openStream("a")).append("after");
  await expect(openStore(old)).rejects.toMatchObject({ code: "TAKEOVER_REQUIRED" });
  await store.close();

  const paths: string[] = [];
  const logger = { ...silentLogger, warn: ({ path }) => void paths.push(path) };
  for (const _ of [1, 2])
    expect(await contents({ ...old, logger })).toEqual({ a: ["tiered", "after"], b: [] });
  expect(paths.map((path) => path.startsWith(old.dataDir) && existsSync(path))).toEqual([true, true]);
});
