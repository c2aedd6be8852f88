import { describe } from "vitest";
import { startAzurite, temporaryDirectory } from "../../../test/support/index.js";
import { fiveOperations, open } from "./helpers.js";
import { networkCases, sinkCases } from "./sink-cases.js";
import { takeoverCases } from "./takeover-cases.js";

describe("on filesystem", () => {
  const fresh = () => open({ dataDir: temporaryDirectory() });
  sinkCases(fresh);
  takeoverCases(fresh);
});

describe("on a binding with only the five operations", () => {
  const fresh = async () => fiveOperations(await open({ dataDir: temporaryDirectory() }));
  sinkCases(fresh);
  takeoverCases(fresh);
});

describe("on Azurite", () => {
  const fresh = async () => open(await (await startAzurite()).freshOptions());
  sinkCases(fresh);
  takeoverCases(fresh);
  networkCases(startAzurite, ({ url }) => url.includes("comp=blocklist"));
});
