import { describe } from "vitest";
import { startHdfs, startMinio } from "../../../test/support/index.js";
import { open } from "./helpers.js";
import { networkCases, sinkCases } from "./sink-cases.js";
import { takeoverCases } from "./takeover-cases.js";

describe("on MinIO", () => {
  const fresh = async () => open(await (await startMinio()).freshOptions());
  sinkCases(fresh);
  takeoverCases(fresh);
  networkCases(startMinio, ({ method, url }) => method === "POST" && url.includes("uploadId="));
});

describe("on HDFS", () => {
  const fresh = async () => open(await (await startHdfs()).freshOptions());
  sinkCases(fresh);
  takeoverCases(fresh);
  networkCases(startHdfs, ({ url }) => url.includes("op=RENAME"));
});
