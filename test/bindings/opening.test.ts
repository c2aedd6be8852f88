import { existsSync } from "node:fs";
import { mkdir, readdir, rename, rm } from "node:fs/promises";
import { join } from "node:path";
import { MemoryChunkStorage, openStorage, openStore } from "@tierline/core";
import { systemClock } from "@tierline/core/internal";
import { startNode } from "@tierline/server";
import { expect, test } from "vitest";
import { temporaryDirectory } from "../support/index.js";

const bindingOf = (chunks) => ({
  storageImplementation: "mine",
  bindings: [{ name: "mine", apiVersion: 1, createFactory: () => ({ createChunkStorage: () => chunks }) }],
});

test("a known store whose folder is not mounted is refused, and nothing is made in its place", async () => {
  const root = join(temporaryDirectory(), "mount");
  const options = { dataDir: temporaryDirectory(), filesystem: { root } };
  const store = await openStore(options);
  await store.createStream("a");
  await store.close();

  await rename(root, `${root}-away`);
  await expect(openStore(options)).rejects.toMatchObject({
    code: "STORAGE_NOT_FOUND",
    message: expect.stringContaining(`${root} is missing`),
  });
  expect(existsSync(root)).toBe(false);

  await mkdir(root);
  await expect(openStore(options)).rejects.toThrow("Check that the storage is mounted");
  expect(await readdir(root)).toEqual([]);

  await rename(`${root}-away`, root);
  const again = await openStore(options);
  expect((await again.openStream("a")).name).toBe("a");
  await again.close();
});

test("a remote store's folder that is not mounted is refused too, where it has a data directory", async () => {
  const root = join(temporaryDirectory(), "mount");
  const options = { durability: "remote", dataDir: temporaryDirectory(), filesystem: { root } };
  await (await openStore(options)).close();

  await rename(root, `${root}-away`);
  const error = await openStore(options).catch((error) => error);
  expect(error).toMatchObject({
    code: "STORAGE_NOT_FOUND",
    message: expect.stringContaining(`${root} is missing`),
  });
  await expect(startNode(options, { port: 0, cluster: { secret: "s".repeat(32) } })).rejects.toThrow(
    `${root} is missing`,
  );
  expect(existsSync(root)).toBe(false);
  await mkdir(root);
  await expect(openStore(options)).rejects.toThrow(`${root} is empty`);
  expect(await readdir(root)).toEqual([]);

  await (await openStore({ ...options, filesystem: { root: `${root}-other` } })).close();
  await rm(/delete (.*)\.$/.exec(error.message)[1]);
  await (await openStore(options)).close();
});

test("nothing is written to any other binding from which a known store has vanished", async () => {
  const dataDir = temporaryDirectory();
  await (await openStore({ dataDir, ...bindingOf(new MemoryChunkStorage()) })).close();
  const empty = Object.assign(new MemoryChunkStorage(), { create: () => expect.fail("written") });
  await expect(openStore({ dataDir, ...bindingOf(empty) })).rejects.toMatchObject({
    code: "DATA_DIR_MISMATCH",
  });
});

test("opening outlasts a listing whose empty pages together pass the deadline", async () => {
  let now = 0;
  const timers = new Set();
  const setTimer = (callback, delayMs) => {
    const timer = { at: now + delayMs, callback };
    timers.add(timer);
    return () => timers.delete(timer);
  };
  async function page(left) {
    now += 40;
    for (const timer of timers) if (timer.at <= now) timer.callback();
    return { chunks: [], next: left > 0 ? () => page(left - 1) : undefined };
  }
  const chunks = Object.assign(new MemoryChunkStorage(), { listPage: () => page(299) });
  await (await openStorage({ ...bindingOf(chunks), clock: { ...systemClock, setTimer } })).close();
  expect(now).toBe(12_000);
});
