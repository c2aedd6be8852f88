import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { simulate } from "./simulate.js";

test("it catches every fault that can be planted", { timeout: 180_000 }, async () => {
  const source = readFileSync(new URL("../../packages/core/src/base/faults.ts", import.meta.url), "utf8");
  const faults = Array.from(source.matchAll(/^ {2}\| "(.+)"/gm), ([, fault]) => fault);
  const failure = { reason: expect.not.stringMatching(/TypeError|ReferenceError/) };
  expect(await simulate("--plant", "--seeds", "1000")).toEqual(
    Object.fromEntries(faults.map((fault) => [fault, expect.objectContaining(failure)])),
  );
});
