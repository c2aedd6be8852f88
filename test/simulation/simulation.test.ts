import { expect, test } from "vitest";
import { simulate } from "./simulate.js";

test("200 seeds keep every promise, under every kind of fault", { timeout: 180_000 }, async () => {
  const { passed, failed, faults } = await simulate("--seeds", "150");
  expect({ passed, failed }).toEqual({ passed: 150 });
  // Few of those cut the power during a write.
  const power = await simulate("--feature", "power", "--seeds", "50");
  expect(power.failed).toBeUndefined();
  expect(Object.keys({ ...faults, ...power.faults }).sort()).toEqual([
    "failed sync",
    "full binding",
    "full disk",
    "kill",
    "late write",
    "listing missed a chunk",
    "lost reply",
    "outage",
    "pause",
    "power loss",
    "refused",
    "repeated write",
    "rival",
    "slow opener",
    "unsynced write applied",
    "unsynced write dropped",
    "unsynced write torn",
  ]);
});

test.each([
  ["a feed that is made as the log fails does not keep its caller for ever", "10015"],
  ["a tiered log that was removed does not come back after a power loss", "7442"],
  ["a feed that is made as another owner takes over fails too", "17758"],
  ["a follower learns of a truncation that made room in a full binding", "67855"],
  ["a read follows the bytes of a concat that is tiered under it", "23240"],
])("%s", async (_, seed) => {
  expect(await simulate("--from", seed, "--seeds", "1")).toMatchObject({ passed: 1 });
});

test("a seed replays exactly", async () => {
  const [first, again] = await Promise.all([1, 2].map(() => simulate("--from", "7000", "--seeds", "15")));
  expect(first.passed).toBe(15);
  expect(again).toEqual(first);
});
