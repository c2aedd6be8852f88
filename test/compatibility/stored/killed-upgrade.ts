import { FilesystemChunkStorage, verifyStore } from "@tierline/core";
import { SerialQueue } from "@tierline/core/internal";
import { expect, vi } from "vitest";
import { loadFixture, pack, unpack } from "./archive.js";
import { using } from "./expectations.js";
import { viewOf } from "./view.js";

const calm = { maintenanceIntervalMs: "1h" };

/** Another shard's log can be removed while the directory is read. */
function packSteady(directory) {
  for (;;) {
    try {
      return pack(directory);
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "ENOENT") throw error;
    }
  }
}

/** The directory as a kill would leave it after each write that the first opening makes to the binding. */
async function statesDuringUpgrade(options) {
  const states: Record<string, string>[] = [];
  const turns = new SerialQueue();
  const spies = (["create", "delete"] as const).map((method) => {
    const write: (...args) => Promise<void> = FilesystemChunkStorage.prototype[method];
    return vi.spyOn(FilesystemChunkStorage.prototype, method).mockImplementation(function (
      this: unknown,
      ...args
    ) {
      return turns.run(async () => {
        await write.apply(this, args);
        states.push(packSteady(options.dataDir));
      });
    });
  });
  try {
    return await using(options, () => turns.run(() => states.slice()));
  } finally {
    for (const spy of spies) spy.mockRestore();
  }
}

export async function survivesKilledUpgrade(name) {
  const fixture = loadFixture(name);
  const at = (files) => ({ ...fixture.options, ...calm, dataDir: unpack(files) });
  const states = await statesDuringUpgrade(at(fixture.files));
  expect(states.length).toBeGreaterThan(4);
  for (const [step, files] of states.entries()) {
    const options = at(files);
    // Reading all of it twice at every step would take too long.
    if (step % 4 === 1) {
      expect(await verifyStore(options), `step ${step}`).toMatchObject({ ok: true });
      expect(pack(options.dataDir), `step ${step}`).toEqual(files);
    }
    expect(await using(options, viewOf), `step ${step}`).toEqual(fixture.view);
  }
}
