// node test/cluster/run.js [--storage minio|azurite|hdfs] [--faults 51] [--lease-ms 2000]
import { parseArgs } from "node:util";
import { startAzurite, startHdfs, startMinio } from "../support/index.js";
import { runFaults } from "./faults.js";

const { values } = parseArgs({
  options: {
    storage: { type: "string", default: "minio" },
    faults: { type: "string", default: "51" },
    "lease-ms": { type: "string", default: "2000" },
  },
});
const start = { minio: startMinio, azurite: startAzurite, hdfs: startHdfs }[values.storage];
if (!start) throw new Error("--storage must be minio, azurite or hdfs.");

const log = (line) => console.log(`[${Math.round(performance.now() / 1000)} s] ${line}`);
const server = await start();
try {
  const settings = { faults: Number(values.faults), leaseMs: Number(values["lease-ms"]), removes: true, log };
  const { faults, records, tailsChecked, erasures, logChunks, removedLogChunks } = await runFaults(
    server,
    settings,
  );
  console.log(
    `Passed on ${values.storage}: after ${faults} faults, all ${records} acknowledged records are there once and in order, and none of ${tailsChecked} tails was stale.`,
  );
  console.log(
    `${logChunks} log objects served as data when a fault began, and ${removedLogChunks} of them were later rewritten or removed. Nothing is left of ${erasures} erased keys.`,
  );
} finally {
  await server.stop();
}
