import { fstatSync, writeSync } from "node:fs";
import { createRequire } from "node:module";
import { openStore } from "@tierline/core";
import { expect, test } from "vitest";
import { temporaryDirectory } from "../../../test/support/index.js";

// Windows is played by the addon: it refuses a file that is open for appending, and says EBUSY of one that is locked.
const require = createRequire(import.meta.url);
const addon = require(
  `fs-native-extensions/prebuilds/${process.platform}-${process.arch}/fs-native-extensions.node`,
);
const { tryLock } = addon;
addon.tryLock = (fd, ...range) => {
  writeSync(fd, "x", 0);
  writeSync(fd, "x", 0);
  if (fstatSync(fd).size > 1) throw Object.assign(new Error("open for appending"), { code: "EPERM" });
  try {
    tryLock(fd, ...range);
  } catch {
    throw Object.assign(new Error("busy"), { code: "EBUSY" });
  }
};

test("the data directory is locked by the rules of Windows", async () => {
  const dataDir = temporaryDirectory();
  const store = await openStore({ dataDir });
  await expect(openStore({ dataDir })).rejects.toMatchObject({ code: "DATA_DIR_LOCKED" });
  await store.close();
});
