import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { loadConfig, MemoryChunkStorage, openStorage } from "@tierline/core";
import {
  choice,
  describeStoreOptions,
  duration,
  flag,
  integer,
  loadSection,
  resolveSettings,
  silentLogger,
  size,
} from "@tierline/core/internal";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { temporaryDirectory } from "../../../test/support/index.js";

async function fileWith(name, content) {
  const file = join(temporaryDirectory(), name);
  await writeFile(file, content);
  return file;
}

const invalid = (pattern) => ({ code: "INVALID_CONFIG", message: expect.stringMatching(pattern) });
const KEY = Buffer.from("0123456789abcdef0123456789abcdef");

describe("values as people write them", () => {
  test.each([
    [duration, ["5s", "250MS", "1500", 20, "1.5 h", "7d"], [5000, 250, 1500, 20, 5_400_000, 604_800_000]],
    [size, ["64MiB", "64 mib", "1.5GB", "512Ki", "8GiB", 7], [2 ** 26, 2 ** 26, 1.5e9, 2 ** 19, 2 ** 33, 7]],
    [flag, [true, "TRUE", "yes", 0, " off "], [true, true, true, false, false]],
    [integer, ["12", " -3 ", 4, "1_000"], [12, -3, 4, 1000]],
    [choice(["AES256", "none"]), ["aes256", "NONE"], ["AES256", "none"]],
  ])("accepts %#", (schema, inputs, outputs) => {
    expect(inputs.map((input) => schema.parse(input))).toEqual(outputs);
  });

  test.each([
    [duration, ["", "-1s", "5 parsecs", "1,5s", "5constructor", null, Number.NaN, Infinity]],
    [size, ["64M", "1,024", "9999999TiB", true]],
    [flag, ["", "maybe", 2, null, ["true"]]],
    [integer, ["", "1.5", "0x10", "9007199254740993", true]],
  ])("refuses %#", (schema, inputs) => {
    expect(inputs.filter((input) => schema.safeParse(input).success)).toEqual([]);
  });
});

describe("store options", () => {
  test.each([
    [{ dataDri: "x" }, /no option "dataDri" \(did you mean dataDir\?\)/],
    [{ flushInterval: "1s" }, /did you mean flushIntervalMs/],
    [{ filesytem: { root: "x" } }, /did you mean filesystem/],
    [{ noOp: { enabled: true } }, /noOp has no option "enabled" \(did you mean enable\?\)/],
    [
      { storageImplementation: "filesystem", filesystem: { rot: "x" } },
      /filesystem options.*did you mean root/,
    ],
    [{ durability: "cloud" }, /durability must be one of local, remote/],
    [
      { memoryBudgetBytes: "1KiB", shards: 0 },
      /shards must be at least 1; memoryBudgetBytes must be at least 1048576/,
    ],
    [{ logger: {} }, /logger must be an object with the methods/],
    [{ encryption: { keys: { a: KEY, b: KEY } } }, /encryption.keyId must be the id/],
  ])("refuses %j", async (options, pattern) => {
    await expect(openStorage({ storageImplementation: "memory", ...options })).rejects.toMatchObject(
      invalid(pattern),
    );
  });

  test("keeps the options of bindings that are not chosen", async () => {
    const storage = await openStorage({
      storageImplementation: "INMEMORY",
      s3: { bucket: 1 },
      filesystem: {},
    });
    expect(storage.name).toBe("memory");
  });

  test("warns when options suggest a binding that was not chosen", async () => {
    const warnings = [];
    const logger = { ...silentLogger, warn: (_, message) => warnings.push(message) };
    await openStorage({ s3: { bucket: "b" }, dataDir: temporaryDirectory(), logger });
    expect(warnings).toEqual([expect.stringMatching(/options for s3, but storageImplementation is not set/)]);
  });

  test("takes keys as bytes, hex or base64, and never shows a bad one", () => {
    const written = [
      { k: KEY },
      { k: KEY.toString("hex") },
      { k: KEY.toString("base64url") },
      `k=${KEY.toString("base64")}`,
    ];
    for (const keys of written)
      expect(resolveSettings({ encryption: { keys } }).encryption).toEqual({ keyId: "k", keys: { k: KEY } });
    for (const keys of [{ k: "hush" }, "hush", "hush="]) {
      expect(() => resolveSettings({ encryption: { keys } })).toThrow(
        /^(?!.*hush).*encryption.keys must give each id a key of 32 bytes/,
      );
    }
  });

  test("docs/reference/configuration.md lists exactly the schema's options", async () => {
    const page = await readFile(new URL("../../../docs/reference/configuration.md", import.meta.url), "utf8");
    const section = page.split(/^## /m).find((text) => text.startsWith("Options\n"));
    const rows = [...section.matchAll(/^\| `(.+?)` +\|(.*?)\|(.*)\|$/gm)].map((row) =>
      row.slice(1).map((cell) => cell.trim().replaceAll("`", "")),
    );
    expect(rows).toEqual(
      describeStoreOptions().map((option) => [
        option.key,
        String((option.default as string) ?? ""),
        option.description,
      ]),
    );
  });
});

describe("loadConfig", () => {
  test("flags beat variables beat the file, key by key", async () => {
    const file = await fileWith(
      "c.yaml",
      "flushIntervalMs: 1\ngcGraceMs: 1\nshards: 1\nnoOp: { enable: yes }",
    );
    const env = {
      TIERLINE_CONFIG: file,
      TIERLINE_GC_GRACE_MS: "2",
      TIERLINE_SHARDS: "2",
      TIERLINE_FLUSH_INTERVAL_MS: "",
      TIERLINE_NO_OP_WRITE_LATENCY_MS: "2",
    };
    expect(resolveSettings(await loadConfig({ env, flags: { shards: "3" } }))).toMatchObject({
      flushIntervalMs: 1,
      gcGraceMs: 2,
      shards: 3,
      noOp: { enable: true, writeLatencyMs: 2 },
    });
  });

  const files = {
    "c.json":
      '{\n\t// why\n\t"FlushIntervalMs": "5s", /* how */\n\t"filesystem": { "root": "/d//é 007", },\n}\n',
    "c.yml": "# why\nflush-interval-ms: 5s\nfilesystem.root: /d//é 007\ntakeover:\n",
    "c.PROPERTIES": "! why\nflushIntervalMs : 5s  \nfilesystem.root=/d//\\u00e9 \\\n   007\ntakeover=\n",
  };
  const encodings = {
    plain: (text) => text,
    "BOM and CRLF": (text) => `\uFEFF${text.replaceAll("\n", "\r\n")}`,
    "UTF-16LE": (text) => Buffer.from(`\uFEFF${text}`, "utf16le"),
    "UTF-16BE": (text) => Buffer.from(`\uFEFF${text}`, "utf16le").swap16(),
    "Latin-1": (text) => Buffer.from(text, "latin1"),
  };
  test.each(Object.keys(files).flatMap((name) => Object.keys(encodings).map((encoding) => [name, encoding])))(
    "reads %s saved as %s",
    async (name, encoding) => {
      const file = await fileWith(name, encodings[encoding](files[name]));
      expect(await loadConfig({ file, env: {} })).toEqual({
        flushIntervalMs: "5s",
        filesystem: { root: "/d//é 007" },
      });
    },
  );

  test.each([
    ['{\n"token": "hush"\n"b": 1 }', /at line 3/],
    ["a: hush\na: hush", /line 2.*duplicate key/],
    ["token: *hush", /alias/],
    ["token: !hush x", /line 1/],
    ["```yaml\ntoken: hush\n```", /line 1.*code fence/],
    ["token:\u00a0hush\nshards: 1", /line 1.*no-break space/],
    ["token=hush\nshards: 1", /line 1.*needs ": "/],
    ["Durability:\ntoken: hush", /gives durability no value/],
    ["encryption:\n  keys:\n", /gives encryption.keys no value/],
    ["server:\n  access:\n", /gives server.access no value/],
    ["server:\n  jwt:\n    secret:\n", /gives server.jwt.secret no value/],
    ["\n", /is empty/],
    ["- hush", /does not hold options/],
    ["#".repeat(2 ** 20 + 1), /larger than 1 MiB/],
  ])("explains bad file %# without quoting it", async (content, pattern) => {
    const error = await loadConfig({ file: await fileWith("c.yaml", content), env: {} }).catch(
      (thrown) => thrown,
    );
    expect(error).toMatchObject(invalid(pattern));
    expect(error.message).not.toContain("hush");
  });

  test("a missing file is an error", async () => {
    await expect(loadConfig({ file: join(temporaryDirectory(), "no.json") })).rejects.toMatchObject(
      invalid(/does not exist/),
    );
  });

  test("an empty file name is an error, and an empty TIERLINE_CONFIG is none", async () => {
    await expect(loadConfig({ file: "", env: {} })).rejects.toMatchObject(invalid(/"" does not exist/));
    expect(await loadConfig({ env: { TIERLINE_CONFIG: " " } })).toEqual({});
  });

  test.each([
    "TIERLINE_ENCRYPTION_KEYS",
    "TIERLINE_DURABILITY",
    "TIERLINE_STORAGE_IMPLEMENTATION",
    "TIERLINE_SERVER_ACCESS",
    "TIERLINE_SERVER_JWT_SECRET",
  ])("an empty %s is an error", async (name) => {
    await expect(loadConfig({ env: { [name]: " " } })).rejects.toMatchObject(invalid(/is empty/));
  });

  test("a word that YAML takes for a boolean keeps its letter case", async () => {
    const file = await fileWith("c.yaml", "takeover: TRUE\nfilesystem: { root: True }");
    const options = await loadConfig({ file, env: {} });
    expect([resolveSettings(options).takeover, options.filesystem.root]).toEqual([true, "True"]);
  });

  test("variables and properties for a binding are passed on while none is chosen, for opening to warn of", async () => {
    const file = await fileWith("c.properties", "hdfs.root=/a");
    const env = { TIERLINE_S3_BUCKET: "events" };
    expect(await loadConfig({ file, env })).toEqual({ hdfs: { root: "/a" }, s3: { bucket: "events" } });
  });

  test("keys cannot reach prototypes", async () => {
    const file = await fileWith("c.json", '{ "__proto__": { "polluted": 1 } }');
    const options = await loadConfig({
      file,
      env: {},
      flags: { "constructor.prototype.polluted": "1" },
      logger: silentLogger,
    });
    expect({}.polluted).toBeUndefined();
    await expect(openStorage(options)).rejects.toMatchObject(invalid(/no option "__proto__"/));
  });

  test("takes Pravega's properties and variables", async () => {
    const properties = [
      "pravegaservice.storage.impl.name=FILESYSTEM",
      "pravegaservice.container.count=4",
      "bookkeeper.zk.connect.uri=zookeeper:2181",
      "filesystem.root=/from/file",
      "filesystem.replace.enable=false",
      "hdfs.connect.uri=namenode:9000",
      "storageextra.noOp.mode.enable=true",
    ];
    const file = await fileWith("config.properties", properties.join("\n"));
    expect(await loadConfig({ file, env: {} })).toEqual({
      storageImplementation: "FILESYSTEM",
      filesystem: { root: "/from/file" },
      noOp: { enable: "true" },
    });
    expect((await loadConfig({ file, env: { NFS_MOUNT: "/mnt" } })).filesystem).toEqual({ root: "/mnt" });
    expect(
      (await loadConfig({ env: { TIERLINE_FILESYSTEM_ROOT: "/ours", NFS_MOUNT: "/mnt" } })).filesystem,
    ).toEqual({ root: "/ours" });
    expect(await loadConfig({ env: { TIER2_STORAGE: "INMEMORY", NFS_MOUNT: "/mnt" } })).toEqual({
      storageImplementation: "INMEMORY",
    });
  });

  test("warns of a misspelt variable, and ignores those of other programs", async () => {
    const warnings = [];
    const logger = { ...silentLogger, warn: (_, message) => warnings.push(message) };
    expect(
      await loadConfig({ env: { TIERLINE_DATA_DRI: "/x", TIERLINE_PORT: "tcp://service:4437" }, logger }),
    ).toEqual({});
    expect(warnings).toEqual([
      expect.stringMatching(/TIERLINE_DATA_DRI .* Did you mean TIERLINE_DATA_DIR\?/),
    ]);
  });

  test("another package's section comes from the same sources", async () => {
    const file = await fileWith("c.yaml", "shards: 2\nserver: { host: a, port: 1, readToken: 007 }");
    const sources = { file, env: { TIERLINE_SERVER_PORT: "2", TIERLINE_SERVER_HOST: "b" } };
    const schema = z.strictObject({ host: z.string(), port: integer, readToken: z.string() });
    expect(await loadSection("server", schema, { ...sources, flags: { host: "c" } })).toEqual({
      host: "c",
      port: 2,
      readToken: "007",
    });
    expect(await loadConfig({ ...sources, sections: ["server"] })).toEqual({ shards: 2 });
  });
});

describe("a stranger's binding gets its options from code, a file, variables and flags", () => {
  const types = { bucketName: "string", maxSockets: "number", useTls: "boolean" };
  const byHand = {
    "~standard": {
      version: 1,
      vendor: "by-hand",
      async validate(value) {
        const wrong = Object.keys(types).find((key) => typeof value[key] !== types[key]);
        return wrong
          ? { issues: [{ message: `Expected a ${types[wrong]}`, path: [{ key: wrong }] }] }
          : { value };
      },
    },
  };
  const typed = { bucketName: "2024", maxSockets: 8, useTls: true };
  const text = { bucketName: "2024", maxSockets: "8", useTls: "TRUE" };

  async function received(configSchema, makeOptions) {
    let config;
    const createFactory = (given) => (
      (config = given), { createChunkStorage: () => new MemoryChunkStorage() }
    );
    const bindings = [{ name: "my-store", apiVersion: 1, configSchema, createFactory }];
    await openStorage(await makeOptions(bindings));
    return config;
  }

  test.each([
    ["no schema", undefined, text],
    ["a schema that is not zod's", byHand, typed],
    [
      "a plain zod schema",
      z.object({ bucketName: z.string(), maxSockets: z.number(), useTls: z.boolean() }),
      typed,
    ],
  ])("with %s", async (_, schema, fromText) => {
    const storageImplementation = "My-Store";
    const file = await fileWith("c.json", JSON.stringify({ storageImplementation, "my-store": typed }));
    const env = {
      TIER2_STORAGE: "MY-STORE",
      TIERLINE_MY_STORE_BUCKET_NAME: "2024",
      TIERLINE_MY_STORE_MAX_SOCKETS: "8",
      TIERLINE_MY_STORE_USE_TLS: "TRUE",
    };
    const flags = {
      storageImplementation,
      "my-store.bucket-name": "2024",
      "my-store.max-sockets": "8",
      "my-store.useTls": "TRUE",
    };
    expect(
      await received(schema, (bindings) => ({ storageImplementation, bindings, "my-store": typed })),
    ).toEqual(typed);
    expect(await received(schema, (bindings) => loadConfig({ bindings, file, env: {} }))).toEqual(typed);
    expect(await received(schema, (bindings) => loadConfig({ bindings, env }))).toEqual(fromText);
    expect(await received(schema, (bindings) => loadConfig({ bindings, flags, env: {} }))).toEqual(fromText);
  });

  test("and its schema's complaint names the key", async () => {
    const options = { storageImplementation: "my-store", "my-store": { ...text, maxSockets: "many" } };
    await expect(received(byHand, (bindings) => ({ ...options, bindings }))).rejects.toMatchObject(
      invalid(/my-store options: maxSockets: Expected a number/),
    );
  });
});
