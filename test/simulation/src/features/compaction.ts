import type { StreamRecord, TierlineStore } from "@tierline/core";
import { collect, hasCode } from "../core.js";
import { ensure, type Feature } from "../feature.js";
import { type Aspect, type Call, changing, type Round, type Sighting } from "../model/calls.js";
import type { StreamModel } from "../model/state.js";
import { create, remove, truncate } from "../model/streams.js";
import { ModelWorkload } from "../model/workload.js";
import { failure } from "../world/world.js";

// The store compacts when it likes. The model has only the last record of each key, and so has what is observed.

const KEYS = ["k0", "k1", "k2", "k3"];
const TOMBSTONE = "gone";
const text = (bytes: Uint8Array | undefined): string => Buffer.from(bytes ?? []).toString();
const show = ({ key, value, tombstone }: StreamRecord): string =>
  `${text(key)}=${tombstone ? TOMBSTONE : text(value)}`;
const lastOf = (stream: StreamModel | undefined, key: string) =>
  stream?.records.slice(stream.first).find((record) => record?.startsWith(`${key}=`));

function without(stream: StreamModel, key: string): StreamModel {
  return {
    ...stream,
    records: stream.records.map((record) => (record?.startsWith(`${key}=`) ? null : record)),
  };
}

function append({ dice, name, values }: Round): Call {
  const records = values(1).map((value) => ({
    key: dice.pick(KEYS),
    value: dice.chance(0.2) ? null : value,
  }));
  return {
    label: `append ${name} ${records.map(({ key, value }) => `${key}=${value?.slice(0, 5)}`).join()}`,
    ...changing(name, (before) => ({
      stream: records.reduce(
        (stream, { key, value }) => ({
          ...stream,
          records: [...without(stream, key).records, `${key}=${value ?? TOMBSTONE}`],
        }),
        before,
      ),
    })),
    perform: async (_, handle) => {
      await handle(name).appendBatch(records);
    },
  };
}

async function latest(store: TierlineStore, name: string): Promise<Sighting[]> {
  const stream = await store.openStream(name);
  return Promise.all(
    KEYS.map(async (key) => {
      const record = await stream.latest(key);
      const shown = record ? show(record) : `${key}=${TOMBSTONE}`;
      return {
        label: `${shown} in ${name}`,
        holds: (state) => (lastOf(state[name], key) ?? `${key}=${TOMBSTONE}`) === shown,
      };
    }),
  );
}

function aspectOf(): Aspect {
  /** An erasure that fails may have reached the index, and then compaction finishes it. */
  const condemned = new Set<string>();
  function erase({ dice, name, stream: before }: Round): Call | undefined {
    const key = dice.pick(KEYS);
    const last = lastOf(before, key);
    if (!last || last.endsWith(TOMBSTONE)) return undefined;
    return {
      label: `erase ${key} in ${name}`,
      goesAlone: true,
      ...changing(name, (stream) => ({ stream: without(stream, key) })),
      async perform(_, handle) {
        condemned.add(last);
        await handle(name)
          .eraseKey(key)
          .catch((error: unknown) => {
            throw hasCode(error, "BACKLOG_FULL", "LOG_UNAVAILABLE", "LOG_FAILED")
              ? failure("OUTCOME_UNKNOWN")
              : error;
          });
      },
    };
  }
  return {
    rewrites: true,
    retention: { compact: true },
    calls: [
      { weight: 12, choose: append },
      { weight: 1, choose: (round) => create(round, { compact: true }) },
      { weight: 2, choose: truncate },
      { weight: 2, choose: remove },
      { weight: 4, choose: erase },
      {
        weight: 2,
        choose: () => ({
          label: "compact",
          names: [],
          apply: (state) => ({ state }),
          perform: async (store) => {
            await store.collectGarbage();
          },
        }),
      },
    ],
    // An erasure changes the index in the table, whose next commit decides the one before. On a full binding,
    // only a purge is sure to make that commit or fail.
    settle: (store) => store.collectGarbage({ purge: condemned.size > 0 }),
    async observe(store, name, observed) {
      const stream = await store.openStream(name);
      const all = await collect(stream.read());
      // Compaction may have run since they were observed, so only this read tells which have no key.
      const keyless = new Set(all.flatMap(({ sequenceNumber, key }) => (key ? [] : sequenceNumber)));
      const records = observed.records.map((record, number) => (keyless.has(number) ? record : null));
      for (const key of KEYS) {
        const last = all.findLast((record) => text(record.key) === key);
        const found = await stream.latest(key);
        if (last && !found && condemned.has(show(last))) continue;
        ensure(
          found?.sequenceNumber === (last?.tombstone ? undefined : last?.sequenceNumber),
          () => `the index of ${name} is wrong about ${key}`,
        );
        if (last) records[last.sequenceNumber] = show(last);
      }
      return { ...observed, records };
    },
    looks: [latest],
  };
}

/** Compaction keeps the last record of each key under its number, and after `collectGarbage` no other. */
export const compaction: Feature = {
  name: "compaction",
  weight: 6,
  catches: ["drop a tombstone early"],
  start(stage) {
    stage.settings.purgeWithinMs = stage.dice.pick([100, 1000, 1e9]);
    return new ModelWorkload(stage, [aspectOf()]).with({
      async check({ store }) {
        await store.collectGarbage();
        for await (const { name } of store.listStreams()) {
          const keys = (await collect((await store.openStream(name)).read())).flatMap(({ key }) =>
            key ? text(key) : [],
          );
          ensure(new Set(keys).size === keys.length, () => `${name} has ${keys.join()} after compaction`);
        }
      },
    });
  },
};
