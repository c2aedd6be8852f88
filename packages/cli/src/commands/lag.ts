import { TierlineError } from "@tierline/core";
import { systemClock, withDeadline } from "@tierline/core/internal";
import type { LagBackends } from "@tierline/scaler";
import {
  groupsInBinding,
  type LagQuery,
  lagSourceFor,
  readingToJson,
  sourceOf,
} from "@tierline/scaler/toolkit";
import type { Cli } from "../cli.js";
import { defineCommand } from "../command.js";
import { formatAge, QUEUE_COUNTS } from "../format.js";
import { topicNames, unknownGroup } from "../names.js";
import { backendFlags, lagBackends, readScalerSettings } from "../scaling/backends.js";
import { queryFlags, queryOf } from "../scaling/query.js";

type Row = ReturnType<typeof readingToJson> & { topic: string | null; group: string };

export default defineCommand({
  flags: { ...queryFlags, ...backendFlags },
  async run(flags, cli) {
    const settings = await readScalerSettings(cli);
    const backends = await lagBackends(cli, settings);
    const deadline = {
      clock: systemClock,
      timeoutMs: settings.timeoutMs,
      what: "The lag query",
      signal: cli.signal,
    };
    const rows: Row[] = [];
    for (const query of await expand(cli, backends, queryOf(flags))) {
      const source = lagSourceFor(backends, query);
      const { partitions, notice } = await withDeadline(deadline, (signal) => source({ signal }));
      if (notice) cli.note(notice);
      const names = {
        topic: query.topic ?? query.eventHubName ?? null,
        group: query.consumerGroup ?? "$Default",
      };
      rows.push(...partitions.map((partition) => ({ ...names, ...readingToJson(partition) })));
    }
    if (rows.length === 0)
      cli.note("No matching group has committed. For a new one, give --topic and --group.");
    const counts = rows.some(({ queue }) => queue) ? QUEUE_COUNTS : [];
    for (const name of new Set(
      rows.flatMap(({ topic, group, queue }) => (queue?.paused ? `"${group}" on "${topic}"` : [])),
    ))
      cli.note(`The queue ${name} is paused, so its waiting jobs do not count as lag.`);
    await cli.table(rows, [
      "topic",
      "group",
      { header: "partition", value: (row) => row.partitionId },
      "checkpoint",
      "last",
      { header: "lag", value: (row) => row.lag ?? "unknown" },
      { header: "age", value: ({ ageMs }) => formatAge(ageMs) },
      ...counts.map((header) => ({ header, value: ({ queue }: Row) => queue?.[header] ?? null })),
    ]);
    const problems = rows.flatMap(({ lag, partitionId, error }) =>
      lag === null ? `Partition ${partitionId}: ${error}` : [],
    );
    if (problems.length > 0)
      throw new TierlineError("LAG_UNKNOWN", `Some lag is unknown. ${problems.join(" ")}`);
  },
});

/** A topic or group that is left out stands for all of them. */
async function expand(cli: Cli, backends: LagBackends, query: LagQuery): Promise<LagQuery[]> {
  const source = sourceOf(backends, query);
  const connect = source === "eventhubs" ? undefined : backends[source];
  if (!connect || query.checkpointStrategy !== undefined) return [query];
  // A person wants the records that wait, not the 1 that keeps a consumer alive.
  const base =
    source === "kafka" ? { ...query, offsetResetPolicy: query.offsetResetPolicy ?? "earliest" } : query;
  if (query.topic !== undefined && query.consumerGroup !== undefined) {
    // Kafka's list of groups needs rights on the whole cluster.
    const unknown =
      source === "tierline" &&
      (await unknownGroup(await (await connect()).openTopic(query.topic), query.consumerGroup));
    if (unknown && !(await groupsInBinding(backends, query.topic)).includes(query.consumerGroup))
      cli.note(unknown);
    return [base];
  }

  const store = await connect();
  const topics = query.topic === undefined ? await topicNames(store) : [query.topic];
  const queries: LagQuery[] = [];
  for (const topic of topics) {
    const groups = await (await store.openTopic(topic)).groups();
    if (source !== "kafka") groups.push(...(await groupsInBinding(backends, topic)));
    for (const group of new Set(groups.sort())) {
      if (group === (query.consumerGroup ?? group)) queries.push({ ...base, topic, consumerGroup: group });
    }
  }
  return queries;
}
