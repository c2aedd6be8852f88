import { MemoryChunkStorage } from "@tierline/core";
import { createContext, silentLogger } from "@tierline/core/internal";
import { describe, expect, test, vi } from "vitest";
import { Dice } from "../../../test/simulation/src/world/dice.js";
import { Cache } from "../src/base/cache.js";
import { PagedTable } from "../src/metadata/paged-table.js";
import { ALL_KEYS, type RowChange, withPrefix } from "../src/metadata/rows.js";
import { visitFamilies } from "../src/metadata/visit-families.js";
import { chunkNames, intercept, ioError } from "./segments/support.js";

const context = createContext({ logger: silentLogger });
const TINY = { memoryBytes: 1500, inlineBytes: 500, pageBytes: 120 };

const open = (chunks, options = {}) =>
  PagedTable.open(chunks, { prefix: "t/", context, sizes: TINY, cache: new Cache(3000), ...options });
const commit = (table, changes) => table.commit(() => ({ changes }));
const sorted = (rows: Map<string, string>) => [...rows].sort(([a], [b]) => (a < b ? -1 : 1));

const FAMILIES = ["", "a", "ab", "b\x01", "c/", "é", "\ud800", "😀", "\n", '"'];

function chooseKey(dice: Dice) {
  return (
    dice.pick(FAMILIES) +
    dice.pick(["", "\0", "\0", "\0\0", "\0\uffff", "-"]) +
    dice.pick(["", `${dice.below(12)}`])
  );
}

async function expectToRead(table, model: Map<string, string>, dice: Dice) {
  const [key, other] = [chooseKey(dice), chooseKey(dice)];
  const range = dice.pick([ALL_KEYS, withPrefix(`${dice.pick(FAMILIES)}\0`), { from: key, to: other }]);
  const limit = dice.pick([0, 1, 2, 7, Infinity]);
  const inside = sorted(model).filter(([own]) => own >= range.from && own < range.to);
  const families = FAMILIES.flatMap((family) => (dice.chance(0.4) ? `${family}\0` : [])).sort();
  const ofFamilies = sorted(model).filter(([own]) => families.some((family) => own.startsWith(family)));
  expect(await Promise.all([table.get(key), table.scan(range, limit), table.scanEach(families)])).toEqual([
    model.get(key),
    inside.slice(0, limit),
    ofFamilies,
  ]);
}

test.each([1, 2, 3, 4])("seed %i: the table does what a map does", async (seed) => {
  const dice = new Dice(seed);
  const memory = new MemoryChunkStorage();
  const chunks = intercept(memory);
  const options = {
    compression: dice.pick(["none", "none", "deflate"]),
    sizes: { ...TINY, pageBytes: dice.pick([1, 120, 900]) },
  };
  let table = await open(chunks, options);
  const follower = await open(memory, { readOnly: true });
  const model = new Map<string, string>();
  let mostRuns = 0;
  for (let step = 0; step < 200; step++) {
    // Only the table's own work fails, half of the time after it has taken effect.
    chunks.onCreate = async (name, proceed) => {
      if (name.includes("/log/") || !dice.chance(0.05)) return proceed();
      if (dice.chance(0.5)) await proceed();
      throw ioError();
    };
    const removals = step % 100 > 70 ? 0.9 : 0.25;
    const changes = Array.from(
      { length: 1 + dice.below(8) },
      (): RowChange => [
        chooseKey(dice),
        dice.chance(removals) ? null : dice.pick(["", `${step}`, `${step}\n"`.repeat(9)]),
      ],
    );
    // A read that has begun does not see the commit.
    await Promise.all([expectToRead(table, model, dice), commit(table, changes)]);
    for (const [key, value] of changes) {
      if (value === null) model.delete(key);
      else model.set(key, value);
    }
    mostRuns = Math.max(mostRuns, table.runs.length);
    chunks.onCreate = undefined;
    if (dice.chance(0.1)) await follower.refresh().then(() => expectToRead(follower, model, dice));
    if (dice.chance(0.03)) {
      if (dice.chance(0.5)) await table.close();
      table = await open(chunks, options);
    }
  }
  expect(mostRuns).toBeGreaterThan(2);
  await table.keeper.purge();
  expect(await table.scan(ALL_KEYS)).toEqual(sorted(model));
  await table.close();
  expect(await (await open(memory, { readOnly: true })).scan(ALL_KEYS)).toEqual(sorted(model));
  expect(await chunkNames(memory, "/runs/")).toEqual(table.runs.flat().map(({ name }) => `t/runs/${name}`));
});

test("large families are visited whole, with a bounded number of rows in memory", async () => {
  const table = await open(new MemoryChunkStorage(), { sizes: {} });
  // The first scan ends with a family's last row, and the second within a family.
  const sizes = [3, 0, 32_765, 2, 40_000, 0, 5];
  const families = sizes.map((_, index) => `f${index}\0`);
  const rowsOf = (size, index) => Array.from({ length: size }, (_, at) => [families[index] + at, ""]);
  await commit(table, sizes.flatMap(rowsOf));
  const scans = vi.spyOn(table, "scanEach");
  const visited = [];
  await visitFamilies(table, families, (rows, index) => visited.push([index, rows.length]));
  expect(visited).toEqual([...sizes.entries()].filter(([, size]) => size > 0));
  expect(scans.mock.settledResults.map(({ value }) => value.length)).toEqual([32_768, 32_768, 5]);
  await table.close();
});

test("a family that spans files is found from any key in it", async () => {
  const table = await open(new MemoryChunkStorage(), { sizes: { ...TINY, pageBytes: 1 } });
  const rows = Array.from(
    { length: 1500 },
    (_, index) => [`f${Math.floor(index / 500)}\0${1000 + index}`, `${index}`] as const,
  );
  await commit(table, rows);
  await table.keeper.purge();
  expect(table.runs[0].length).toBeGreaterThan(2);
  expect(await table.scan(withPrefix("f1\0"))).toEqual(rows.slice(500, 1000));
  expect(await table.scanEach(["f0\0", "f10\0", "f2\0"])).toEqual(rows.toSpliced(500, 500));
  expect(await Promise.all(rows.map(([key]) => table.get(key)))).toEqual(rows.map(([, value]) => value));
  await table.close();
});

test("a follower whose listing misses the newest snapshot does not take a merged run for damage", async () => {
  const memory = new MemoryChunkStorage();
  const table = await open(memory);
  const fill = async (value) => {
    await commit(table, [["key", value.repeat(600)]]);
    await table.keeper.purge();
  };
  await fill("a");
  const chunks = intercept(memory);
  const follower = await open(chunks, { readOnly: true });
  await fill("b");
  const list = vi.spyOn(chunks, "list").mockImplementationOnce(() => memory.list("nothing/"));
  expect(await follower.get("key")).toBe("b".repeat(600));
  expect(list.mock.calls[0][0]).toBe("t/snapshots/");
  await table.close();
});

describe("a run that is not sound is an error, never an absent key", () => {
  const rows = Array.from({ length: 12 }, (_, index) => [`key ${10 + index}`, "value".repeat(6)] as const);

  /** Each key is read from a table whose only run `change` has been at. Resolves to how many were refused. */
  async function reading(change: (bytes: Buffer) => Iterable<Buffer | undefined>) {
    const chunks = new MemoryChunkStorage();
    const table = await open(chunks);
    await commit(table, rows);
    await table.close();
    const [name] = await chunkNames(chunks, "/runs/");
    const refusals: number[] = [];
    for (const bytes of change(Buffer.from(await chunks.read(name)))) {
      await chunks.delete(name);
      if (bytes) await chunks.create(name, bytes);
      const reader = await open(chunks, { readOnly: true });
      const values = await Promise.all(rows.map(([key]) => reader.get(key).catch(({ code }) => code)));
      expect(values.filter((value) => value !== rows[0][1] && value !== "DATA_DAMAGED")).toEqual([]);
      await expect(reader.scan(ALL_KEYS)).rejects.toMatchObject({ code: "DATA_DAMAGED" });
      await expect(reader.scanEach(rows.map(([key]) => key))).rejects.toMatchObject({ code: "DATA_DAMAGED" });
      refusals.push(values.filter((value) => value === "DATA_DAMAGED").length);
    }
    return refusals;
  }

  test("if it is missing or empty", async () => {
    expect(await reading(() => [undefined, Buffer.alloc(0)])).toEqual([12, 12]);
  });

  test("if it is cut anywhere", async () => {
    const refusals = await reading((bytes) =>
      Array.from({ length: bytes.length / 7 }, (_, at) => bytes.subarray(0, 7 * at)),
    );
    expect(new Set(refusals)).toEqual(new Set([12]));
  });

  test("if a byte after its header has changed, and the other pages stay readable", async () => {
    const refusals = await reading(function* (bytes) {
      for (let at = 12; at < bytes.length; at += 3) yield Buffer.from(bytes).fill(bytes[at] ^ 1, at, at + 1);
    });
    expect(new Set(refusals)).toEqual(new Set([3, 12]));
  });

  test("and a merge does not write over it", async () => {
    const chunks = new MemoryChunkStorage();
    const table = await open(chunks, { cache: new Cache(0) });
    await commit(table, rows);
    await table.keeper.purge();
    await chunks.delete((await chunkNames(chunks, "/runs/"))[0]);
    await commit(table, [["later", "value"]]);
    await expect(table.keeper.purge()).rejects.toMatchObject({ code: "DATA_DAMAGED" });
    await expect(table.get(rows[0][0])).rejects.toMatchObject({ code: "DATA_DAMAGED" });
    expect(await table.get("later")).toBe("value");
  });
});
