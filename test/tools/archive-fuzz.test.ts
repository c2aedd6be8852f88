import { gzipSync } from "node:zlib";
import { TierlineError } from "@tierline/core";
import avro from "avsc";
import { expect, test } from "vitest";
import { lastRow } from "../../packages/archive/src/topic/last-row.js";
import { fuzz } from "../support/fuzz.js";

const schema = { type: "record", name: "Row", fields: [{ name: "sequenceNumber", type: "long" }] };
const encode = (type, value) => avro.Type.forSchema(type).toBuffer(value);
const sync = Buffer.alloc(16, 9);

function avroFile(rowCount) {
  const header = encode({ type: "map", values: "string" }, { "avro.schema": JSON.stringify(schema) });
  const rows = encode("bytes", Buffer.of(2, 4));
  return Buffer.concat([Buffer.from("Obj\x01"), header, sync, encode("long", rowCount), rows, sync]);
}

/** As its caller does, this takes every failure for damage. What is left to show is that it ends. */
function lastIn(name, bytes) {
  async function* stored() {
    yield bytes;
  }
  return lastRow(name, stored()).catch(() => {
    throw new TierlineError("ARCHIVE_DAMAGED", name);
  });
}

test.each([
  ["a.avro", avroFile(2)],
  ["a.ndjson", Buffer.from('{"sequenceNumber":1}\n{"sequenceNumber":2}\n')],
  ["a.ndjson.gz", gzipSync('{"sequenceNumber":2}\n')],
])("the last row of %s", (name, file) => fuzz([file], (bytes) => lastIn(name, bytes), 300));

test("a block that claims more rows than it has bytes is refused at once", async () => {
  await expect(lastIn("a.avro", avroFile(2 ** 50))).rejects.toMatchObject({ code: "ARCHIVE_DAMAGED" });
});
