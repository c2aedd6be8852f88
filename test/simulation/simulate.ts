import { fileURLToPath } from "node:url";
import { expect } from "vitest";
import { startProcess } from "../support/index.js";

export async function simulate(...flags: string[]) {
  const script = fileURLToPath(new URL("dist/run.js", import.meta.url));
  const { stdout, stderr } = await startProcess(process.execPath, [script, ...flags]).exited;
  expect(stderr).toBe("");
  return JSON.parse(stdout);
}
