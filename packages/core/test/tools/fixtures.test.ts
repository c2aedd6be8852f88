import { readFileSync, rmSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { gunzipSync } from "node:zlib";
import { importMetadata, migrateStore, verifyStore } from "@tierline/core";
import { describe, expect, test } from "vitest";
import { unpack } from "../../../../test/compatibility/stored/archive.js";
import { usersPart } from "../../../../test/compatibility/stored/view.js";
import { FORMAT_VERSION } from "../../src/formats/header.js";
import { featuresOf } from "../fixtures/features.js";
import { contentsAt, contentsOf, using } from "./support.js";

describe.each(Array.from({ length: FORMAT_VERSION }, (_, index) => index + 1))(
  "format version %i",
  (version) => {
    const load = (name) => {
      const path = fileURLToPath(new URL(`../fixtures/v${version}/${name}.json.gz`, import.meta.url));
      const fixture = JSON.parse(gunzipSync(readFileSync(path)).toString());
      return { ...fixture, options: { ...fixture.options, dataDir: unpack(fixture.files) } };
    };

    test.each(["plain", "encrypted", "sharded", "local-log", "remote-log"])(
      "the %s store opens whole",
      async (name) => {
        const { options, contents } = load(name);
        await using(options, async (store) => {
          expect(usersPart(await contentsOf(store))).toEqual(usersPart(contents));
          const topic = await store.openTopic("clicks");
          expect(await topic.groups()).toEqual(["billing"]);
          expect(
            (await topic.lag("billing")).reduce((sum, { committedOffset = 0n }) => sum + committedOffset, 0n),
          ).toBe(6n);
          await (await store.openStream("long")).append("more");
        });
        const streams = (await contentsAt(options)).length;
        expect(await verifyStore(options)).toMatchObject({ ok: true, streams });
      },
    );

    test("the crashed stores do hold records only in their logs", async () => {
      const [local, remote] = [load("local-log"), load("remote-log")];
      expect(usersPart(await contentsAt(local.options)).length).toBeLessThan(
        usersPart(local.contents).length,
      );
      expect(remote.export).toContain('"group":');
    });

    test.each(["plain", "encrypted", "sharded", "remote-log"])(
      "the %s store's export imports",
      async (name) => {
        const { options, contents, files, export: file } = load(name);
        const isChunk = (path) =>
          path.includes("/data/") || (path.includes("/wal/log/") && file.includes(`c/log-${basename(path)}`));
        for (const path of Object.keys(files)) if (!isChunk(path)) rmSync(join(options.dataDir, path));
        await importMetadata(options, Buffer.from(file));
        expect(usersPart(await contentsAt(options))).toEqual(usersPart(contents));
        expect(usersPart(await using(options, contentsOf))).toEqual(usersPart(contents));
      },
    );

    if (version > 1) {
      test("a crashed store's runs, feed, transactions, keys, jobs and grown topics are as they were", async () => {
        const { options, contents, files } = load("features");
        expect(Object.keys(files).join()).toContain("/table/runs/");
        expect(await using({ ...options, maintenanceIntervalMs: "1h" }, featuresOf)).toEqual(contents);
        expect(await verifyStore(options)).toMatchObject({ ok: true });
      });
    }

    test("a backup is known for what it is", async () => {
      const { options, copy } = load("plain");
      const report = await migrateStore(options, { dataDir: unpack(copy) });
      expect(report).toMatchObject({ copiedRecords: 0, parity: { equal: true } });
    });
  },
);
