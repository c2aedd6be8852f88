import { collect, silentLogger } from "@tierline/core/internal";
import {
  decodeArguments,
  encodeArguments,
  encodeFrame,
  FrameReader,
  marksOfPage,
  packResult,
  recordsOfPage,
  systemOf,
  toOutgoing,
  unpackResult,
} from "@tierline/core/light";
import fc from "fast-check";
import { expect, onTestFinished, test } from "vitest";
import { openStore } from "@tierline/core";

const bytes = fc.uint8Array({ maxLength: 4 });
const time = fc.integer({ min: 0, max: 2 ** 48 - 1 });
const record = fc.record(
  {
    value: fc.option(bytes),
    key: bytes,
    headers: fc.array(fc.tuple(fc.string({ unit: "grapheme", maxLength: 3 }), fc.option(bytes))),
    deliverAt: time,
  },
  { requiredKeys: ["value", "key"] },
);
const attributes = Object.fromEntries(
  ["__proto__", "records", "$records", "$bytes", "toJSON"].map((key) => [key, "1\ud800"]),
);

test("what crosses the wire is stored and read as it is without the wire", async () => {
  const store = await openStore({ storageImplementation: "memory", logger: silentLogger });
  onTestFinished(() => store.close());
  const system = systemOf(store);
  let made = 0;
  const check = async (inputs, timestamp, cut) => {
    const records = inputs.map((input) => ({ ...input, timestamp }));
    const near = await store.createStream(`near-${made++}`, { records });
    const [options] = decodeArguments(encodeArguments([{ records: toOutgoing(records), attributes }]), 1000);
    const far = await store.createStream(`far-${made}`, options);
    expect(new Map(Object.entries(await far.getAttributes()))).toEqual(new Map(Object.entries(attributes)));

    const expected = await collect(near.read());
    // Leaving some out makes gaps.
    const isKept = (_, index) => index % 3 !== 1;
    const sent = (await collect(system.read(far))).flatMap((page) => page.records).filter(isKept);
    const frame = encodeFrame({ marks: marksOfPage(sent) }, sent);
    const reader = new FrameReader();
    const [got] = [...reader.push(frame.subarray(0, cut)), ...reader.push(frame.subarray(cut))];
    expect(recordsOfPage(got.records, 0, got.fields.marks)).toEqual(expected.filter(isKept));
    expect(unpackResult(JSON.parse(JSON.stringify(packResult(sent))))).toEqual(expected.filter(isKept));
  };
  await fc.assert(fc.asyncProperty(fc.array(record, { minLength: 1 }), time, fc.nat(200), check), {
    seed: 1,
    numRuns: 50,
  });
});

test.each([1, 3])("a frame of two records whose arguments name %i is refused", (count) => {
  const frame = encodeFrame({ args: [{ records: { $records: count } }] }, toOutgoing(["a", "b"]));
  expect(() => decodeArguments(frame, 10)).toThrow(expect.objectContaining({ code: "INVALID_ARGUMENT" }));
});
