import { fileURLToPath } from "node:url";
import { openStore } from "@tierline/core";
import { silentLogger as logger } from "@tierline/core/internal";
import { onTestFinished } from "vitest";
import { startProcess, temporaryDirectory } from "../support/index.js";

const script = fileURLToPath(new URL("worker.js", import.meta.url));

export function startWorker(where, options) {
  const worker = startProcess(process.execPath, [script, where, JSON.stringify(options)]);
  onTestFinished(() => worker.stop("SIGKILL"));
  return worker;
}

export async function fill(jobs) {
  const dataDir = temporaryDirectory();
  const store = await openStore({ dataDir, logger });
  await (await store.createTopic("jobs")).appendBatch(jobs);
  await store.close();
  return dataDir;
}

export async function reopen(dataDir) {
  const store = await openStore({ dataDir, logger });
  onTestFinished(() => store.close());
  return { store, topic: await store.openTopic("jobs") };
}
