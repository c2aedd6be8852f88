import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { hasCode } from "../base/errors.js";
import type { ChunkStorage, CreateOptions, StagedUpload } from "../chunks/contract.js";
import { type Check, expectCode, type Scratch } from "./scratch.js";

const ATTRIBUTES = { owner: "Worker 1; a=b", sequence_2: "007", blank: "" };

const hasAttributes = (storage: ChunkStorage): boolean => storage.capabilities?.attributes === true;
const hasOverwrite = (storage: ChunkStorage): boolean => storage.overwrite !== undefined;
const hasReplace = (storage: ChunkStorage): boolean => storage.replace !== undefined;
const hasUpload = (storage: ChunkStorage): boolean => storage.beginUpload !== undefined;

/** An empty value may read back as no attribute: HTTP clients drop empty headers. */
function filled(attributes: object = {}): object {
  return Object.fromEntries(Object.entries(attributes).filter(([, value]) => value !== ""));
}

async function expectAttributes(scratch: Scratch, name: string, expected: object): Promise<void> {
  assert.deepEqual(filled((await scratch.stat(name))?.attributes), filled(expected));
  // A listing need not carry attributes, but those that it does carry must be right.
  for (const { attributes } of await scratch.list(name)) {
    if (attributes) assert.deepEqual(filled(attributes), filled(expected));
  }
}

async function versionOf(scratch: Scratch, name: string): Promise<string> {
  const version = (await scratch.stat(name))?.version;
  assert(typeof version === "string", "stat must give a version wherever replace exists");
  return version;
}

function overwrite(scratch: Scratch, data: Uint8Array, extra?: CreateOptions): Promise<unknown> {
  return scratch.patiently(async (options) =>
    scratch.storage.overwrite?.(scratch.path("chunk"), data, { ...extra, ...options }),
  );
}

/** Resolves to the version that the binding returned, unless its reply was lost. */
async function replace(
  scratch: Scratch,
  data: Uint8Array,
  version: string,
  extra?: CreateOptions,
): Promise<string> {
  let returned: Promise<string> | undefined;
  await scratch.publish("chunk", data, async (options) => {
    const call = scratch.storage.replace?.(scratch.path("chunk"), data, version, { ...extra, ...options });
    await call;
    returned = call;
  });
  return returned ?? versionOf(scratch, "chunk");
}

/** Stages the blocks all at once, the last one first. */
async function stageAll(scratch: Scratch, blocks: Buffer[], extra?: CreateOptions): Promise<StagedUpload> {
  const upload = await scratch.patiently(async (options) =>
    scratch.storage.beginUpload?.(scratch.path("chunk"), { ...extra, ...options }),
  );
  assert(upload, "beginUpload must resolve to an upload");
  scratch.uploads.push(upload);
  const numbered = [...blocks.entries()].reverse();
  await Promise.all(numbered.map(([index, block]) => stage(scratch, upload, index, block)));
  return upload;
}

function stage(scratch: Scratch, upload: StagedUpload, index: number, block: Buffer): Promise<void> {
  return scratch.patiently(async (options) => {
    const lent = Buffer.from(block);
    if ((await upload.stage(index, lent, options)) === "released") lent.fill(0);
  });
}

function commit(
  scratch: Scratch,
  upload: StagedUpload,
  blocks: Buffer[],
  extra?: CreateOptions,
): Promise<void> {
  return scratch.publish("chunk", Buffer.concat(blocks), (options) =>
    upload.commit(blocks.length, { ...extra, ...options }),
  );
}

export const capabilityChecks: Check[] = [
  {
    name: "capabilities match the methods",
    async run({ storage }) {
      const limits = storage.capabilities?.upload;
      assert(
        hasUpload(storage) === (limits !== undefined),
        "beginUpload and capabilities.upload go together",
      );
      if (!limits) return;
      assert(limits.minBlockBytes <= limits.maxBlockBytes, "minBlockBytes is above maxBlockBytes");
      assert(limits.maxBlocks >= 2, "maxBlocks must be at least 2");
    },
  },
  {
    name: "keepsNoBuffers: the caller may write over what it gave and what it got",
    appliesTo: (storage) => storage.capabilities?.keepsNoBuffers === true,
    async run(scratch) {
      const data = randomBytes(100_000);
      const lent = Buffer.from(data);
      await scratch.create("chunk", lent);
      lent.fill(0);
      for (const range of [{}, { offset: 1, length: 1000 }]) {
        (await scratch.read("chunk", range)).fill(0);
        assert((await scratch.read("chunk", range)).some(Boolean), "writing over a buffer changed the chunk");
      }
      await scratch.expectBytes("chunk", data);
    },
  },
  {
    name: "attributes: stat gives what create stored",
    appliesTo: hasAttributes,
    async run(scratch) {
      await scratch.create("with", new Uint8Array(0), { attributes: ATTRIBUTES });
      await expectAttributes(scratch, "with", ATTRIBUTES);
      await scratch.create("plain", randomBytes(10));
      await expectAttributes(scratch, "plain", {});
    },
  },
  {
    name: "overwrite: creates a chunk, or takes its place",
    appliesTo: hasOverwrite,
    async run(scratch) {
      const withAttributes = hasAttributes(scratch.storage);
      await overwrite(scratch, randomBytes(100), withAttributes ? { attributes: ATTRIBUTES } : {});
      if (withAttributes) await expectAttributes(scratch, "chunk", ATTRIBUTES);
      const shorter = randomBytes(10);
      await overwrite(scratch, shorter);
      await scratch.expectBytes("chunk", shorter);
      await expectAttributes(scratch, "chunk", {});
    },
  },
  {
    name: "replace: succeeds only for the current version",
    appliesTo: hasReplace,
    async run(scratch) {
      await scratch.create("chunk", randomBytes(10));
      const first = await versionOf(scratch, "chunk");
      const data = randomBytes(10);
      const second = await replace(scratch, data, first);
      assert(
        second === (await versionOf(scratch, "chunk")),
        "replace must return the version that stat gives",
      );
      await expectCode(replace(scratch, randomBytes(10), first), "VERSION_MISMATCH", "a stale replace");
      await scratch.expectBytes("chunk", data);
    },
  },
  {
    name: "replace: does not bring back a deleted chunk",
    appliesTo: hasReplace,
    async run(scratch) {
      await scratch.create("chunk", randomBytes(10));
      const version = await versionOf(scratch, "chunk");
      await scratch.delete("chunk");
      await expectCode(
        replace(scratch, randomBytes(10), version),
        "VERSION_MISMATCH",
        "replace after delete",
      );
      await scratch.expectAbsent("chunk");
    },
  },
  {
    name: "replace: racers have one winner",
    appliesTo: hasReplace,
    async run(scratch) {
      await scratch.create("chunk", randomBytes(10));
      for (let round = 0; round < 3; round++) {
        const version = await versionOf(scratch, "chunk");
        await scratch.expectOneWinner("chunk", "VERSION_MISMATCH", (data) => replace(scratch, data, version));
      }
    },
  },
  {
    name: "replace: a change of attributes alone is a new version, or is refused",
    appliesTo: (storage) => hasReplace(storage) && hasAttributes(storage),
    async run(scratch) {
      const data = new Uint8Array(0);
      await scratch.create("chunk", data, { attributes: { owner: "first" } });
      const version = await versionOf(scratch, "chunk");
      try {
        await replace(scratch, data, version, { attributes: ATTRIBUTES });
      } catch (error) {
        if (!hasCode(error, "MISSING_CAPABILITY")) throw error;
        return expectAttributes(scratch, "chunk", { owner: "first" });
      }
      await expectAttributes(scratch, "chunk", ATTRIBUTES);
      assert(
        version !== (await versionOf(scratch, "chunk")),
        "the attributes changed, but the version did not",
      );
    },
  },
  {
    name: "upload: blocks come in any order, and stay invisible until the commit",
    appliesTo: hasUpload,
    async run(scratch) {
      const first = randomBytes(Math.max(scratch.storage.capabilities?.upload?.minBlockBytes ?? 0, 1000));
      const last = randomBytes(77);
      const upload = await stageAll(scratch, [first, randomBytes(99)]);
      await stage(scratch, upload, 1, last);
      await scratch.expectAbsent("chunk");
      await scratch.expectListed("", []);
      await commit(scratch, upload, [first, last]);
      await scratch.expectBytes("chunk", Buffer.concat([first, last]));
      await scratch.expectListed("", ["chunk"]);
    },
  },
  {
    name: "upload: a commit never replaces a chunk",
    appliesTo: hasUpload,
    async run(scratch) {
      const blocks = [randomBytes(100)];
      const upload = await stageAll(scratch, blocks);
      const data = randomBytes(10);
      await scratch.create("chunk", data);
      await expectCode(commit(scratch, upload, blocks), "CHUNK_EXISTS", "a commit over a chunk");
      await scratch.patiently((options) => upload.abort(options));
      await scratch.expectBytes("chunk", data);
    },
  },
  {
    name: "upload: racing commits have one winner, and mix no blocks",
    appliesTo: hasUpload,
    async run(scratch) {
      const entries = [randomBytes(100), randomBytes(100), randomBytes(100)];
      const uploads = new Map<Buffer, StagedUpload>();
      for (const data of entries) uploads.set(data, await stageAll(scratch, [data]));
      const race = (data: Buffer) => commit(scratch, uploads.get(data) as StagedUpload, [data]);
      await scratch.expectOneWinner("chunk", "CHUNK_EXISTS", race, entries);
    },
  },
  {
    name: "upload: abort leaves nothing, and never removes a committed chunk",
    appliesTo: hasUpload,
    async run(scratch) {
      const abandoned = await stageAll(scratch, [randomBytes(100)]);
      await scratch.patiently((options) => abandoned.abort(options));
      await scratch.expectAbsent("chunk");
      const data = randomBytes(50);
      const upload = await stageAll(scratch, [data]);
      await commit(scratch, upload, [data]);
      await scratch.patiently((options) => upload.abort(options));
      await scratch.expectBytes("chunk", data);
    },
  },
  {
    name: "upload: attributes are stored with the chunk",
    appliesTo: (storage) => hasUpload(storage) && hasAttributes(storage),
    async run(scratch) {
      const blocks = [randomBytes(10)];
      const options = { attributes: ATTRIBUTES };
      await commit(scratch, await stageAll(scratch, blocks, options), blocks);
      await expectAttributes(scratch, "chunk", ATTRIBUTES);
      if (!scratch.storage.capabilities?.upload?.attributesAtCommit) return;
      await scratch.delete("chunk");
      await commit(scratch, await stageAll(scratch, blocks), blocks, options);
      await expectAttributes(scratch, "chunk", ATTRIBUTES);
    },
  },
];
