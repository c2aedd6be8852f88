import { type ScaleEvent, scaleWorkers } from "@tierline/scaler";
import { DEFAULT_THRESHOLDS, lagSourceFor, sourceOf } from "@tierline/scaler/toolkit";
import type { Cli } from "../cli.js";
import { defineCommand, usage } from "../command.js";
import { count, toJson } from "../format.js";
import { connectToServer, type Remote } from "../remote.js";
import { backendFlags, lagBackends, readScalerSettings } from "../scaling/backends.js";
import { queryFlags, queryOf } from "../scaling/query.js";

const policyFlags = {
  lagThreshold: { type: "string", describe: "The lag for one worker (100; Kafka 10; Event Hubs 64)" },
  activationLagThreshold: { type: "string", describe: "At or below this total, no worker runs (0)" },
  minWorkers: { type: "string", describe: "The fewest workers (0)" },
  maxWorkers: { type: "string", describe: "The most workers" },
  mode: { type: "string", describe: "target sizes for the lag at once; trend moves by one worker (target)" },
  cooldownMs: {
    type: "string",
    describe: "While there is lag, no decrease this soon after an increase (1m)",
  },
  idleMs: { type: "string", describe: "How long workers stay once there is no lag (10s)" },
  allowIdleConsumers: { type: "boolean", describe: "Allow more workers than partitions" },
  limitToPartitionsWithLag: { type: "boolean", describe: "No more workers than partitions that have lag" },
  ensureEvenDistributionOfPartitions: {
    type: "boolean",
    describe: "Only counts that divide the partition count",
  },
  excludePersistentLag: { type: "boolean", describe: "Add no workers for stuck partitions" },
  stuckAfterMs: { type: "string", describe: "How long a checkpoint stands still before that applies (1m)" },
} as const;

export default defineCommand({
  arguments: ["command..."],
  flags: {
    ...queryFlags,
    ...policyFlags,
    intervalMs: { type: "string", describe: "How often the lag is measured (1s)" },
    drainTimeoutMs: { type: "string", describe: "How long a worker has between SIGTERM and SIGKILL (30s)" },
    ...backendFlags,
  },
  async run({ command: [program, ...args], ...flags }, cli) {
    if (program === undefined) {
      throw usage(
        'The command is missing. Put it last, as in "tierline scale --topic T --group G -- node worker.js".',
      );
    }
    const settings = await readScalerSettings(cli);
    const backends = await lagBackends(cli, settings);
    const query = queryOf(flags);
    const name = sourceOf(backends, query);
    const server = name === "tierline" ? await findServer(cli) : undefined;
    const source = lagSourceFor({ ...backends, tierline: server && (async () => server.store) }, query);

    const policy = Object.fromEntries(
      Object.entries(flags).filter(([key]) => Object.hasOwn(policyFlags, key)),
    );
    await scaleWorkers({
      source,
      command: [program, ...args],
      env: {
        TIERLINE_URL: server?.url,
        TIERLINE_TOPIC: flags.topic ?? flags.hub,
        TIERLINE_GROUP: flags.group,
      },
      policy: { lagThreshold: DEFAULT_THRESHOLDS[name], ...policy },
      intervalMs: flags.intervalMs,
      drainTimeoutMs: flags.drainTimeoutMs,
      timeoutMs: settings.timeoutMs,
      logger: cli.logger,
      signal: cli.signal,
      // Standard output is the workers'.
      onEvent: (event) => cli.note(cli.json ? toJson(event) : describe(event)),
    });
  },
});

async function findServer(cli: Cli): Promise<Remote> {
  const server = await connectToServer(cli);
  if (server) return server;
  throw usage('Workers reach a topic through a server. Start "tierline serve", or give --url.');
}

function describe(event: ScaleEvent): string {
  switch (event.type) {
    case "scaled":
      return `Scaling from ${event.from} to ${count(event.decision.workers, "worker")}: ${event.decision.explanation}.`;
    case "started":
      return `Started worker ${event.pid}.`;
    case "exited":
      return `Worker ${event.pid} ended by itself (${event.status}).`;
    case "stopped":
      return event.killed
        ? `Killed worker ${event.pid}, which did not drain in time.`
        : `Drained worker ${event.pid}.`;
  }
}
