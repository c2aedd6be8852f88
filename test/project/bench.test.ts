import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import { Bench, isolated } from "../../bench/harness.js";
import { temporaryDirectory } from "../support/index.js";

const newBench = () => new Bench({ print: () => {} });
const check = { expected: 1, actual: 1 };

test("contenders take turns, and each figure is a median", async () => {
  const order = [];
  const contender = (name, rates) => async () => {
    order.push(name);
    return { check, rate: rates.pop() };
  };
  const medians = await newBench().compare("", {
    a: contender("a", [100, 2, 9]),
    b: contender("b", [1, 3, 2]),
  });
  expect(medians).toEqual({ a: { rate: 9 }, b: { rate: 2 } });
  expect(order.join("")).toBe("abbaab");
});

test.each([
  [{ rate: 1 }, "must return check"],
  [{ rate: 1, check: { expected: 2, actual: 1 } }, "did not read back"],
  [{ rate: Number.NaN, check }, "gave no number"],
])("the outcome %j gives no figure", async (outcome, message) => {
  await expect(newBench().compare("", { a: async () => outcome })).rejects.toThrow(message);
});

test("a target is missed on the wrong side of its bound, or without a figure", () => {
  const bench = newBench();
  for (const value of [1, 2, 3, Number.NaN, Infinity]) bench.target("", value, { atLeast: 2 });
  for (const value of [2, 3]) bench.target("", value, { atMost: 2 });
  expect(bench.targets.map(({ met }) => met)).toEqual([false, true, true, false, false, true, false]);
});

test("a comparison that is left out does not run, and sets no target", async () => {
  const bench = new Bench({ only: ["small"], rounds: 1, print: () => {} });
  const large = await bench.compare("large ones", { a: () => Promise.reject(new Error("It ran.")) });
  const small = await bench.compare("small ones", { a: async () => ({ check, rate: 1 }) });
  bench.target("large", large.a.rate / small.a.rate, { atLeast: 2 });
  bench.target("small", small.a.rate, { atLeast: 2 });
  expect(bench.targets).toEqual([{ label: "small", met: false }]);
});

test("an isolated contender has its own process and its own peak memory", async () => {
  const url = pathToFileURL(join(temporaryDirectory(), "suite.mjs"));
  writeFileSync(
    url,
    `export const fill = ({ bytes }) => ({ size: Buffer.alloc(bytes, 1).length, pid: process.pid });
     export const quit = () => process.exit(0);`,
  );
  const large = await isolated(url, "fill", { bytes: 200e6 })({});
  const small = await isolated(url, "fill", { bytes: 1 })({});
  expect(new Set([large.pid, small.pid, process.pid]).size).toBe(3);
  expect(large.peakRssMB - small.peakRssMB).toBeGreaterThan(150);
  await expect(isolated(url, "quit")({})).rejects.toThrow("no result");
});
