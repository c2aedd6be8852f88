import { setImmediate as nextTurn } from "node:timers/promises";
import { openStore } from "@tierline/core";
import { expect, onTestFinished, test } from "vitest";
import { temporaryDirectory } from "../../../test/support/index.js";
import { createContext } from "../src/base/context.js";
import { TierlineError } from "../src/base/errors.js";
import { silentLogger as logger } from "../src/base/logger.js";
import { ShardQueues } from "../src/queues/shard-queues.js";
import { systemOf } from "../src/streams/system.js";

const JOBS = 120;
const LEASE_MS = 2000;

function manualClock() {
  const timers = new Set();
  let now = Date.now() + 60_000;
  return {
    now: () => now,
    monotonic: () => now,
    defer: setImmediate,
    setTimer(callback, delayMs) {
      const timer = { callback, at: now + delayMs };
      timers.add(timer);
      return () => timers.delete(timer);
    },
    advance(ms) {
      now += ms;
      for (const timer of Array.from(timers)) if (timer.at <= now && timers.delete(timer)) timer.callback();
    },
  };
}

async function ownerOf(jobs, ordering = "none") {
  const store = await openStore({ storageImplementation: "memory", logger });
  onTestFinished(() => store.close());
  const [stream, clock] = [await store.createStream("jobs"), manualClock()];
  const owner = new ShardQueues(systemOf(store), 0, createContext({ clock, logger }));
  onTestFinished(() => owner.close());
  await stream.appendBatch(jobs);
  const call = (given) => owner.call(stream, "g", given);
  await call({ type: "join", ordering });
  let leases = 0;
  async function take(options) {
    const lease = String(++leases);
    const wanted = { lease, leaseMs: LEASE_MS, count: 1, attempts: 3, allowsSuspect: true, ...options };
    const reply = await call({ type: "exchange", take: wanted });
    return reply.jobs.map(({ offset, attempt }) => ({ offset, attempt, lease }));
  }
  return { call, take, clock };
}

test.each([
  ["crashes", [2, 3]],
  ["fails", [2, 2, 3]],
])(
  "a job that was taken ahead by a worker that crashed, and then %s, has the attempts %j",
  async (fate, expected) => {
    const { call, take, clock } = await ownerOf(["first", "ahead"]);
    const [first] = await take({ ahead: 1 });
    await call({ type: "exchange", outcomes: [{ ...first, as: "finished" }] });
    const attempts = [];
    while (attempts.at(-1) !== 3) {
      clock.advance(LEASE_MS);
      await nextTurn();
      clock.advance(1);
      const [job] = await take();
      attempts.push(job.attempt);
      if (fate === "fails")
        await call({ type: "exchange", outcomes: [{ ...job, as: "failed", retryAt: 0 }] });
    }
    expect(attempts).toEqual(expected);
  },
);

test.each([
  [3, "none", {}],
  [1, "none", { attempts: 2 }],
  [1, "none", { inTransaction: true }],
  [1, "key", {}],
])("a take of one job and two ahead gets %i (%s, %j)", async (expected, ordering, options) => {
  const jobs = ["a", "b", "c", "d"].map((key) => ({ key, value: "" }));
  const { take } = await ownerOf(jobs, ordering);
  expect(await take({ ahead: 2, ...options })).toHaveLength(expected);
});

test.each([
  ["none", 1],
  ["none", 2],
  ["key", 3],
  ["key", 4],
])(
  "with failing writes, lost answers and restarts, no job is lost, early or run once finished (%s, %i)",
  async (ordering, seed) => {
    let state = seed;
    const below = (limit) => (state = (state * 48_271) % 2_147_483_647) % limit;
    const store = await openStore({ dataDir: temporaryDirectory(), logger });
    onTestFinished(() => store.close());
    const [stream, system, clock] = [await store.createStream("jobs"), systemOf(store), manualClock()];
    const faulty = Object.fromEntries(
      ["getRows", "scanRows", "describe", "read"].map((name) => [name, system[name].bind(system)]),
    );
    faulty.write = async (writes) => {
      const fate = below(40);
      if (fate > 1) return system.write(writes);
      // It is refused, or it lands after its failure was reported.
      if (fate === 1) system.write(writes).catch(() => {});
      throw new TierlineError("OUTCOME_UNKNOWN", "Injected.");
    };
    const start = () => new ShardQueues(faulty, 0, createContext({ clock, logger }));
    let owner = start();
    onTestFinished(() => owner.close());
    const call = (given) =>
      owner.call(stream, "g", given).catch((error) => {
        expect(["OUTCOME_UNKNOWN", "STREAM_BUSY", "STORE_CLOSED"]).toContain(error.code);
      });
    while ((await call({ type: "join", ordering })) === undefined);

    const jobs = Array.from({ length: JOBS }, () => {
      const deliverAt = below(4) === 0 ? clock.now() + below(20_000) : undefined;
      return { key: `k${below(6)}`, deliverAt, attempts: 0, mayBeFinished: false, isFinished: false };
    });
    function check({ offset, attempt }, lease) {
      const job = jobs[offset];
      expect(job.isFinished).toBe(false);
      expect(clock.now()).toBeGreaterThanOrEqual(Math.max(job.deliverAt ?? 0, job.retryAt ?? 0));
      expect(attempt).toBeGreaterThan(job.attempts);
      Object.assign(job, { attempts: attempt, lease, mayBeFinished: false });
      if (ordering === "none") return;
      const isAhead = (other, at) =>
        other.attempts > 0 || (at < offset && !other.deliverAt && !job.deliverAt);
      const ahead = jobs.filter((other, at) => other !== job && other.key === job.key && isAhead(other, at));
      expect(ahead.filter(({ mayBeFinished }) => !mayBeFinished)).toEqual([]);
    }

    let [appended, leases, isOver] = [0, 0, false];
    async function work() {
      for (let held = [], lease; !isOver; await nextTurn()) {
        // Some workers vanish with their jobs.
        const outcomes = held
          .filter(() => below(12) > 0)
          .map((job) =>
            below(4) > 0
              ? { ...job, as: "finished" }
              : { ...job, as: "failed", retryAt: clock.now() + below(3000) },
          );
        for (const { offset, as } of outcomes) jobs[offset].mayBeFinished ||= as === "finished";
        lease ??= String(++leases);
        const take = {
          lease,
          leaseMs: LEASE_MS,
          count: 1 + below(4),
          attempts: 3,
          allowsSuspect: below(2) === 0,
        };
        const reply = await call({ type: "exchange", outcomes, take });
        held = [];
        if (!reply || below(20) === 0) continue;
        for (const { offset, as, retryAt, lease: own } of outcomes) {
          if (reply.lost.some((lost) => lost.offset === offset) || jobs[offset].lease !== own) continue;
          Object.assign(jobs[offset], { retryAt, isFinished: as === "finished" });
        }
        for (const job of reply.jobs) check(job, lease);
        [held, lease] = [reply.jobs.map(({ offset }) => ({ offset, lease })), undefined];
      }
    }

    let failure;
    const workers = Promise.allSettled(
      [work(), work(), work()].map((each) => each.catch((error) => (failure ??= error))),
    );
    for (let step = 0; !failure; step++) {
      expect(step).toBeLessThan(5000);
      const batch = jobs.slice(appended, (appended = Math.min(JOBS, appended + below(8))));
      await stream.appendBatch(
        batch.map(({ key, deliverAt }) => ({ key, deliverAt, value: "" })),
        { attributes: { step: String(step) } },
      );
      clock.advance(150);
      if (below(60) === 0) [, owner] = [owner.close(), start()];
      const { waiting, delayed, running } = await call({ type: "count" });
      if (appended === JOBS && waiting + delayed + running === 0) break;
    }
    isOver = true;
    const ticker = setInterval(() => clock.advance(500), 1);
    await workers.finally(() => clearInterval(ticker));
    if (failure) throw failure;
    expect(jobs.filter(({ mayBeFinished }) => !mayBeFinished)).toEqual([]);
    expect(await system.scanRows(stream, { prefix: "queue-" })).toEqual([]);
  },
);
