import {
  type Checkpoint,
  type CheckpointStorage,
  type CheckpointStore,
  type DamagedCheckpoint,
  type ExternalCheckpoints,
  type FoundCheckpoints,
  hasCode,
  openCheckpointStorage,
  type StoreOptions,
  type Topic,
  type TopicStore,
} from "@tierline/core";
import { findCheckpoints } from "@tierline/core/internal";
import type { Cli } from "../cli.js";
import { usage } from "../command.js";
import { topicNames } from "../names.js";
import { openForReading, openForWriting } from "../store.js";
import { kafkaBackend, kafkaFlags, readScalerSettings } from "./backends.js";
import { STRATEGY_HELP } from "./query.js";

/** What the commands call a group's commits in the store's log, or in Kafka. */
export const COMMITS = "log";

export const placeFlags = {
  group: { type: "string", demandOption: true, describe: "The consumer group" },
  strategy: { type: "string", describe: `The layout in the binding: ${STRATEGY_HELP}` },
  namespace: { type: "string", describe: "The Event Hubs namespace; needed if the blobs have several" },
  hub: { type: "string", describe: "The event hub; needed if the blobs have several" },
  topic: {
    type: "string",
    describe: "A Tierline or Kafka topic; without --strategy, the group's own commits",
  },
  ...kafkaFlags,
} as const;

export interface Place {
  group: string;
  strategy?: string;
  namespace?: string;
  hub?: string;
  topic?: string;
}

/** With a group alone, a topic that it has committed on comes before Event Hubs' default layout. */
export async function resolvePlace(
  cli: Cli,
  { group, strategy, namespace, hub, topic }: Place,
): Promise<Place> {
  if (topic !== undefined && hub !== undefined) throw usage("Give --topic or --hub, not both.");
  const layout = strategy === COMMITS ? undefined : strategy;
  if (topic !== undefined || (strategy !== COMMITS && (strategy ?? namespace ?? hub) !== undefined)) {
    return { group, strategy: layout, namespace, hub, topic };
  }
  const store = await openTopics(cli, "read").catch((error: unknown) => {
    // The binding may hold checkpoints and no store. If it is at fault, reading those says so.
    if (strategy === COMMITS || !hasCode(error, "STORE_NOT_FOUND", "STORAGE_NOT_FOUND", "INVALID_CONFIG"))
      throw error;
  });
  const topics: string[] = [];
  for (const name of store ? await topicNames(store) : []) {
    if ((await (await store?.openTopic(name))?.groups())?.includes(group)) topics.push(name);
  }
  if (topics.length === 1 || (topics.length === 0 && strategy !== COMMITS))
    return { group, topic: topics[0] };
  throw usage(`The group has commits on ${topics.join(", ") || "no topic"}. Give --topic.`);
}

export async function openTopics(cli: Cli, use: "read" | "write"): Promise<TopicStore> {
  const kafka = await kafkaBackend(cli, await readScalerSettings(cli));
  return kafka?.() ?? (use === "read" ? openForReading(cli) : openForWriting(cli, { create: false }));
}

export async function openBinding(cli: Cli, options: StoreOptions): Promise<CheckpointStorage> {
  const storage = await openCheckpointStorage(options);
  cli.defer(() => storage.close());
  return storage;
}

export function findIn(
  { signal }: Cli,
  storage: CheckpointStorage,
  { group, strategy, namespace, hub, topic }: Place,
): Promise<FoundCheckpoints> {
  if (topic === undefined)
    return storage.find({ group, namespace, hub, checkpointStrategy: strategy, signal });
  // As a topic's group does: every layout in the one storage, under the names as they are given.
  const site = { storage: () => storage.chunks() };
  return findCheckpoints(site, { group, namespace, hub: topic }, strategy ?? "native", { signal });
}

/** `undefined` for the group's own commits. */
export async function externalOf(
  cli: Cli,
  { strategy, namespace }: Place,
  options: StoreOptions,
): Promise<ExternalCheckpoints | undefined> {
  if (strategy === undefined || strategy === COMMITS) return undefined;
  return {
    storage: await (await openBinding(cli, options)).chunks(),
    checkpointStrategy: strategy,
    namespace,
  };
}

/** A group's positions as its topic sees them, so that none passes the records or belongs to an earlier topic. */
export function positionsOf(topic: Topic, group: string, checkpoints?: ExternalCheckpoints): CheckpointStore {
  const list = async () => {
    const partitions = await topic.lag(group, { checkpoints });
    const found = partitions.flatMap(({ partition, committedOffset }) =>
      committedOffset === undefined
        ? []
        : { partitionId: String(partition), sequenceNumber: committedOffset - 1n },
    );
    const damaged = partitions.flatMap(({ partition, error }) =>
      error ? { partitionId: String(partition), error } : [],
    );
    return { checkpoints: found, damaged };
  };
  const read = async (id: string) => (await list()).checkpoints.find(({ partitionId }) => partitionId === id);
  const reset = async ({ partitionId, sequenceNumber }: Checkpoint) => {
    const partition = Number(partitionId);
    // Retention may have passed the checkpoint, and reading then starts at the earliest record.
    const expired = sequenceNumber < ((await topic.bounds())[partition]?.firstOffset ?? 0n);
    await topic.reset(group, expired ? "earliest" : sequenceNumber + 1n, {
      partitions: [partition],
      checkpoints,
    });
  };
  return {
    strategy: typeof checkpoints?.checkpointStrategy === "string" ? checkpoints.checkpointStrategy : COMMITS,
    list,
    read,
    reset,
    async write(checkpoint) {
      const stored = await read(checkpoint.partitionId);
      if (!stored || stored.sequenceNumber < checkpoint.sequenceNumber) await reset(checkpoint);
    },
  };
}

export function printCheckpoints(
  cli: Cli,
  checkpoints: readonly Checkpoint[],
  strategy: string,
): Promise<void> {
  const rows = checkpoints.map(({ partitionId, sequenceNumber, offset = null }) => ({
    partitionId,
    sequenceNumber,
    offset,
    strategy,
  }));
  return cli.table(rows, ["partitionId", "sequenceNumber", "offset", "strategy"]);
}

/** Call it last, once what is readable has been dealt with. */
export function failIfDamaged(cli: Cli, damaged: readonly DamagedCheckpoint[]): void {
  for (const { error } of damaged.slice(0, -1)) cli.note(error.message);
  const last = damaged.at(-1);
  if (last) throw last.error;
}
