import { MemoryChunkStorage, openStore, TierlineError } from "@tierline/core";
import {
  Coordinator,
  collect,
  createContext,
  deferred,
  shardOf,
  silentLogger,
} from "@tierline/core/internal";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { temporaryDirectory } from "../../../test/support/index.js";
import { readAll, readTexts } from "../../../test/support/store-suite.js";
import { systemOf } from "../src/streams/system.js";
import { on } from "./segments/support.js";

const SHARDS = 4;
const nameIn = (shard, prefix = "s") =>
  Array.from({ length: 99 }, (_, index) => prefix + index).find((name) => shardOf(name, SHARDS) === shard)!;
const fails = (call, code) => expect(call).rejects.toMatchObject({ code });
const contents = (streams) => Promise.all(streams.map((stream) => readTexts(stream)));

async function open(overrides = {}, chunks = new MemoryChunkStorage()) {
  const options = { ...on(chunks), dataDir: temporaryDirectory(), logger: silentLogger, shards: SHARDS };
  const store = await openStore({ ...options, durability: "remote", commitIntervalMs: 0, ...overrides });
  onTestFinished(() => store.close().catch(() => {}));
  const streams = await Promise.all([0, 1, 2].map((shard) => store.createStream(nameIn(shard))));
  const system = systemOf(store);
  const coordinator = new Coordinator(system, createContext({ logger: silentLogger }), "remote");
  const ledger = async () => (await collect(coordinator.ledger(0).pages())).flat();
  return { store, streams, system, coordinator, chunks, ledger };
}

const appendToAll = (store, streams, value = "x") =>
  store.transaction((transaction) => Promise.all(streams.map((stream) => transaction.append(stream, value))));

test("two streams with one id each get their own records", async () => {
  const { store, streams } = await open();
  const twin = await store.createStream("twin", { restore: { id: streams[0].id } });
  await appendToAll(store, [streams[0], twin]);
  expect(await contents([streams[0], twin])).toEqual([["x"], ["x"]]);
});

describe.each([
  ["one shard", [1, 1]],
  ["two shards", [0, 1]],
])("in %s", (_, shards) => {
  async function pair() {
    const opened = await open();
    const [a, b] = await Promise.all(
      shards.map((shard, index) => opened.store.createStream(nameIn(shard, "ab"[index]))),
    );
    return { ...opened, a, b };
  }

  test("a transaction stores copies of its records in order, and gives its function's result", async () => {
    const { store, a, b } = await pair();
    const bytes = Buffer.from("1");
    const result = await store.transaction(async (transaction) => {
      await transaction.append(a, bytes, { expectedSequenceNumber: 0 });
      await transaction.append(b, {
        value: bytes,
        key: bytes,
        headers: { h: bytes, none: null },
        timestamp: 7,
      });
      bytes.write("2");
      await transaction.appendBatch(await store.openStream(a.name), [bytes, "3"], {
        expectedSequenceNumber: 1,
      });
      expect(await contents([a, b])).toEqual([[], []]);
      return "done";
    });
    expect([result, await contents([a, b])]).toEqual(["done", [["1", "2", "3"], ["1"]]]);
    const [{ key, headers, nullHeaders, timestamp }] = await readAll(b);
    expect([String(key), String(headers[0][1]), nullHeaders, timestamp]).toEqual(["1", "1", [1], 7]);
  });

  test.each([0, 1])(
    "a failed condition on stream %i stores nothing, and leaves conditions usable",
    async (wrong) => {
      const { store, a, b } = await pair();
      const transfer = (expected) =>
        store.transaction(async (transaction) => {
          for (const [index, stream] of [a, b].entries())
            for (const step of [0, 1])
              await transaction.append(stream, "x", { expectedSequenceNumber: expected(index) + step });
        });
      await fails(
        transfer((index) => (index === wrong ? 5 : 0)),
        "SEQUENCE_MISMATCH",
      );
      expect(await contents([a, b])).toEqual([[], []]);
      await transfer(() => 0);
      expect((await contents([a, b])).flat()).toHaveLength(4);
    },
  );

  test("a commit that is sent again, later or at once, is stored once", async () => {
    const { system, a, b } = await pair();
    const writes = (conditions) => [a, b].map((stream) => ({ stream, records: ["x"], ...conditions }));
    for (const _ of [1, 2])
      await system.commit(writes({ expectedSequenceNumber: 0 }), { id: "me", sequence: 0 });
    await Promise.all([1, 2, 3].map(() => system.commit(writes({}), { id: "me", sequence: 1 })));
    expect((await contents([a, b])).map(({ length }) => length)).toEqual([2, 2]);
  });

  test("a commit that may be stored says so, whatever fails after it", async () => {
    const { store, system, a, b } = await pair();
    const write = system.write.bind(system);
    const backlog = new TierlineError("BACKLOG_FULL", "Nothing was stored.", { retryable: true });
    const [writes, reads] = [vi.spyOn(system, "write"), vi.spyOn(system, "getRows")];
    writes.mockImplementation(async (given) => {
      const results = await write(given);
      if (!given.some(({ producer }) => producer)) return results;
      writes.mockRejectedValue(backlog);
      reads.mockRejectedValue(backlog);
      throw new TierlineError("OUTCOME_UNKNOWN", "Injected.");
    });
    await fails(appendToAll(store, [a, b]), "OUTCOME_UNKNOWN");
    vi.restoreAllMocks();
    expect(await contents([a, b])).toEqual([["x"], ["x"]]);
  });

  test("a late copy of a commit that was refused is refused too", async () => {
    const { system, a, b } = await pair();
    const writes = [
      { stream: a, records: ["x"] },
      { stream: b, records: ["x"], expectedSequenceNumber: 1 },
    ];
    await fails(system.commit(writes, { id: "me", sequence: 0 }), "SEQUENCE_MISMATCH");
    await b.append("other");
    await fails(system.commit(writes, { id: "me", sequence: 0 }), "TRANSACTION_ABORTED");
    expect(await contents([a, b])).toEqual([[], ["other"]]);
  });
});

test("a throw, a refused append, a limit or a timeout stores nothing", async () => {
  const { store, streams } = await open();
  const [a, b] = streams;
  const after = (work, options?) =>
    store.transaction(async (transaction) => {
      await transaction.append(a, "x");
      await work(transaction);
    }, options);
  const large = Buffer.alloc(16_000_000);
  await expect(after(() => Promise.reject(new Error("mine")))).rejects.toThrow("mine");
  await fails(
    after((transaction) => void transaction.append(b, 5)),
    "INVALID_ARGUMENT",
  );
  await fails(
    after((transaction) => transaction.append(b, "x", { seal: true })),
    "INVALID_ARGUMENT",
  );
  await fails(
    after((transaction) => transaction.append("name", "x")),
    "INVALID_ARGUMENT",
  );
  await fails(
    after((transaction) => transaction.appendBatch(b, Array(100_000).fill(""))),
    "TRANSACTION_TOO_LARGE",
  );
  await fails(
    after((transaction) => transaction.appendBatch(b, Array(5).fill(large))),
    "TRANSACTION_TOO_LARGE",
  );
  await fails(
    after(async (transaction) => {
      for (;;) await transaction.append(b, large);
    }),
    "TRANSACTION_TOO_LARGE",
  );
  const many = Array.from({ length: 1000 }, (_, index) => ({ name: `n${index}`, id: `n${index}` }));
  await fails(
    after((transaction) => many.forEach((stream) => transaction.append(stream, "x"))),
    "TRANSACTION_TOO_LARGE",
  );
  await fails(
    after(() => new Promise(() => {}), { timeoutMs: 1 }),
    "TRANSACTION_ABORTED",
  );
  await fails((await store.transaction((transaction) => transaction)).append(a, "late"), "TRANSACTION_ENDED");
  expect(await contents(streams)).toEqual([[], [], []]);
});

test("a stream of another store is told from a deleted one", async () => {
  const [{ store, streams }, other] = [await open(), await open()];
  await fails(appendToAll(store, [streams[0], other.streams[1]]), "TRANSACTION_UNSUPPORTED");
  await streams[2].delete();
  await fails(appendToAll(store, streams), "STREAM_NOT_FOUND");
  expect(await contents(streams.slice(0, 2))).toEqual([[], []]);
});

test("whoever has seen a transaction in one stream waits for it in the next", async () => {
  const { store, streams, system } = await open();
  const release = deferred();
  const write = system.write.bind(system);
  vi.spyOn(system, "write").mockImplementation(async (writes) => {
    if (writes[0].decide) await release.promise;
    return write(writes);
  });
  const committing = appendToAll(store, streams);
  await expect.poll(() => readTexts(streams[0])).toEqual(["x"]);
  const reading = Promise.all([readTexts(streams[1]), streams[2].info()]);
  expect(await system.describe(streams[1])).toMatchObject({ nextSequenceNumber: 0, endSequenceNumber: 1 });
  release.resolve();
  expect(await reading).toMatchObject([["x"], { nextSequenceNumber: 1 }]);
  await committing;
});

describe.each(["local", "remote"])("with %s durability", (durability) => {
  // The first store stops for good at one of its calls. Flushing some of its shards then cuts their logs unevenly.
  test.each(durability === "local" ? [[[]], [[0]], [[1]]] : [[[]]])(
    "a crash at any step, with the disk lost after flushing shards %j, leaves all or nothing",
    async (flushed) => {
      const outcomes = new Set();
      for (let steps = 0, isOver = false; !isOver; steps++) {
        const options = { durability, flushIntervalMs: "1h", maintenanceIntervalMs: "1h", takeover: true };
        const { store, streams, system, chunks } = await open(options);
        await store.flush();
        const [crashed, flush] = [deferred(), system.flush.bind(system)];
        const running: Promise<unknown>[] = [];
        for (const method of ["write", "flush"] as const) {
          const real = system[method].bind(system);
          system[method] = (argument) => {
            if (running.length < steps) return running[running.push(real(argument)) - 1];
            crashed.resolve();
            return revival.promise;
          };
        }
        const revival = deferred<never>();
        onTestFinished(() => revival.reject(new Error("crashed")));
        const committing = appendToAll(store, streams).then(() => store.collectGarbage());
        isOver = await Promise.race([committing.then(() => true), crashed.promise.then(() => false)]);
        await Promise.allSettled(running);
        for (const shard of flushed) await flush(shard);

        const next = await open(options, await copyOf(chunks));
        const found = (await contents(next.streams)).map(String);
        expect(found, `after ${steps} steps`).toEqual(Array(3).fill(isOver ? "x" : found[0]));
        outcomes.add(found[0]);
        await next.store.collectGarbage();
        expect(await next.ledger()).toEqual([]);
        for (const stream of next.streams)
          expect((await next.system.describe(stream)).transactions).toEqual([]);
        revival.reject(new Error("crashed"));
        await Promise.allSettled([committing, store.close(), next.store.close()]);
      }
      expect([...outcomes]).toEqual(["", "x"]);
    },
  );
});

async function copyOf(chunks) {
  const copy = new MemoryChunkStorage();
  for await (const { name } of chunks.list("")) {
    if (!name.startsWith("leases/")) await copy.create(name, await chunks.read(name));
  }
  return copy;
}

describe("a transaction that stays open", () => {
  async function begun(options = {}, timeoutMs = 60_000) {
    const opened = await open(options);
    const {
      coordinator,
      system,
      streams: [, b, c],
    } = opened;
    const transaction = await coordinator.begin({ shard: 0, timeoutMs, streams: [b] });
    await system.write([{ stream: b, records: ["1"], rows: [["offset", "9"]], transaction }]);
    await b.append("plain");
    await system.write([{ stream: b, records: ["2"], transaction }]);
    return { ...opened, transaction, b, c };
  }

  test("holds readers and rows, takes more streams, outlives a restart, and commits", async () => {
    const dataDir = temporaryDirectory();
    const first = await begun({ dataDir, durability: "local" });
    await first.store.close();
    const {
      coordinator,
      system,
      streams: [, b, c],
    } = await open({ dataDir, durability: "local" }, first.chunks);
    const { transaction } = first;
    expect([await readTexts(b), await system.getRows(b, ["offset"])]).toEqual([[], [null]]);
    await fails(system.write([{ stream: b, rows: [["offset", "1"]] }]), "TRANSACTION_PENDING");
    const following = collect(b.read({ follow: true, to: 3 }));
    await coordinator.join(transaction.id, [c]);
    await system.write([{ stream: c, records: ["3"], transaction }]);
    await coordinator.commit(transaction.id);
    expect(await contents([b, c])).toEqual([["1", "plain", "2"], ["3"]]);
    expect([(await following).length, await system.getRows(b, ["offset"])]).toEqual([3, ["9"]]);
    expect(await coordinator.abort(transaction.id)).toBe(false);
  });

  test("is not decided by a caller whose fence fails, and leaves only a gap when aborted", async () => {
    const { coordinator, system, streams, transaction, b, c } = await begun();
    const stale = [{ stream: streams[0], expectedRows: [["epoch", "1"] as const] }];
    await fails(coordinator.commit(transaction.id, stale), "ROW_MISMATCH");
    expect(await coordinator.abort(transaction.id)).toBe(true);
    await fails(coordinator.commit(transaction.id), "TRANSACTION_ABORTED");
    await fails(coordinator.join(transaction.id, [c]), "TRANSACTION_ABORTED");
    expect(await system.getRows(b, ["offset"])).toEqual([null]);
    await b.append("next", { expectedSequenceNumber: 2 });
    const forks = [await b.fork(nameIn(1, "near")), await b.fork(nameIn(3, "far"))];
    expect(await contents([b, ...forks])).toEqual(Array(3).fill(["plain", "next"]));
  });

  test("is aborted after its timeout, as are records that come later still", async () => {
    const { system, transaction, b, ledger } = await begun({ maintenanceIntervalMs: 50 }, 1);
    await expect.poll(ledger, { timeout: 30_000 }).toEqual([]);
    await system.write([{ stream: b, records: ["zombie"], transaction }]);
    await b.append("after");
    await expect.poll(() => readTexts(b), { timeout: 30_000 }).toEqual(["plain", "after"]);
  });

  test("commits in the streams that are left when one is deleted", async () => {
    const { store, coordinator, transaction, b, ledger } = await begun();
    const doomed = await store.createStream(nameIn(1, "doomed"));
    await coordinator.join(transaction.id, [doomed]);
    await doomed.delete();
    await coordinator.commit(transaction.id);
    await store.collectGarbage();
    expect([await readTexts(b), await ledger()]).toEqual([["1", "plain", "2"], []]);
  });
});
