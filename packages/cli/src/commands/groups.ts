import { type PartitionLag, type ResetTarget, TierlineError, type TierlineTopic } from "@tierline/core";
import { choice, messageOf } from "@tierline/core/internal";
import type { Cli } from "../cli.js";
import { defineCommand, textFlag, usage } from "../command.js";
import { type Column, count, formatAge, QUEUE_COUNTS } from "../format.js";
import { topicNames, unknownGroup } from "../names.js";
import { wholeNumber } from "../numbers.js";
import { openForReading, openForWriting } from "../store.js";
import { timeOf } from "../times.js";

const TOPIC = { topic: textFlag("The topic or feed, in place of TOPIC") };
const NAMES = { ...TOPIC, group: textFlag("The group, in place of GROUP") };
/** The flags are those of `lag` and `checkpoints`. */
const ONE_GROUP = {
  arguments: ["topic", "group"],
  argumentFlags: { topic: "topic", group: "group" },
} as const;

export const list = defineCommand({
  arguments: ["topic?"],
  argumentFlags: { topic: "topic" },
  flags: TOPIC,
  async run({ topic: only }, cli) {
    const store = await openForReading(cli);
    const rows = [];
    for (const name of only === undefined ? await topicNames(store) : [only]) {
      const topic = await store.openTopic(name);
      for (const group of await topic.groups()) rows.push(summarize(name, group, await topic.lag(group)));
    }
    await cli.table(rows, ["topic", "group", "kind", "lag", "paused"]);
  },
});

export const describe = defineCommand({
  ...ONE_GROUP,
  flags: NAMES,
  async run({ topic: name, group }, cli) {
    const topic = await (await openForReading(cli)).openTopic(name);
    await requireGroup(topic, group);
    await printGroup(cli, topic, group);
  },
});

export const reset = defineCommand({
  ...ONE_GROUP,
  flags: {
    to: {
      ...textFlag("earliest, latest, the next offset to read, a time, or how long ago, such as 15m"),
      demandOption: true,
    },
    partition: textFlag("Only this partition; needed with an offset"),
    create: { type: "boolean", describe: "Create the group if it has no commits on the topic" },
    ...NAMES,
  },
  async run({ topic: name, group, create, ...flags }, cli) {
    const to = resetTarget(flags.to);
    const partitions = partitionsOf(flags.partition);
    const topic = await openToChange(cli, name);
    if (typeof to === "bigint" && !partitions && topic.partitionCount > 1)
      throw usage("An offset counts in one partition. Give --partition.");
    if (!create) await requireGroup(topic, group, " To create the group, give --create.");
    await topic.reset(group, to, { partitions });
    await printGroup(cli, topic, group);
  },
});

export const redrive = defineCommand({
  ...ONE_GROUP,
  flags: {
    partition: textFlag("Only the jobs of this partition"),
    offset: {
      ...textFlag("Only this job, as its dead letter's tierline-offset names it; may repeat"),
      array: true,
    },
    ...NAMES,
  },
  async run({ topic: name, group, partition, offset }, cli) {
    const offsets = offset?.map((text) => BigInt(wholeNumber("offset", text)));
    const partitions = partitionsOf(partition);
    const jobs = await (await openToChange(cli, name)).redrive(group, { partitions, offsets });
    await cli.report(`Gave ${count(jobs, "job")} back to ${JSON.stringify(group)}.`, {
      topic: name,
      group,
      jobs,
    });
  },
});

export const pause = defineCommand({
  ...ONE_GROUP,
  flags: NAMES,
  async run({ topic, group }, cli) {
    await (await openToChange(cli, topic)).pause(group);
    await cli.report(`Paused ${JSON.stringify(group)}. Jobs that are running go on.`, {
      topic,
      group,
      paused: true,
    });
  },
});

export const resume = defineCommand({
  ...ONE_GROUP,
  flags: NAMES,
  async run({ topic, group }, cli) {
    await (await openToChange(cli, topic)).resume(group);
    await cli.report(`Resumed ${JSON.stringify(group)}.`, { topic, group, paused: false });
  },
});

const remove = defineCommand({
  ...ONE_GROUP,
  flags: NAMES,
  async run({ topic: name, group }, cli) {
    const topic = await openToChange(cli, name);
    await requireGroup(topic, group);
    await cli.during("Looking for members", topic.deleteGroup(group));
    await cli.report(`Deleted the group ${JSON.stringify(group)}.`, { topic: name, group });
  },
});

export { remove as delete };

async function openToChange(cli: Cli, name: string): Promise<TierlineTopic> {
  return (await openForWriting(cli, { create: false })).openTopic(name);
}

async function requireGroup(topic: TierlineTopic, group: string, advice = ""): Promise<void> {
  const unknown = await unknownGroup(topic, group);
  if (unknown && (await topic.describeGroup(group)).members.length === 0)
    throw new TierlineError("GROUP_NOT_FOUND", unknown + advice);
}

function partitionsOf(text: string | undefined): number[] | undefined {
  return text === undefined ? undefined : [wholeNumber("partition", text)];
}

function resetTarget(text: string): ResetTarget {
  if (/^\d+$/.test(text)) return BigInt(wholeNumber("to", text));
  if (/^[a-z]*$/i.test(text)) {
    const { data } = choice(["earliest", "latest"]).safeParse(text);
    if (data) return data;
    throw usage(`--to is ${JSON.stringify(text)}. Give earliest, latest, an offset or a time.`);
  }
  return new Date(timeOf("to", text));
}

function summarize(topic: string, group: string, partitions: PartitionLag[]) {
  const queue = partitions[0]?.queue;
  const isKnown = partitions.every(({ records }) => records !== undefined);
  const lag = isKnown ? partitions.reduce((sum, { records = 0n }) => sum + records, 0n) : null;
  return { topic, group, kind: queue ? "queue" : "group", lag, paused: queue?.paused };
}

async function printGroup(cli: Cli, topic: TierlineTopic, group: string): Promise<void> {
  const [lags, { members }] = await Promise.all([topic.lag(group), topic.describeGroup(group)]);
  const summary = summarize(topic.name, group, lags);
  const partitions = lags.map(({ error, ...lag }) => ({
    ...lag,
    member: lag.queue ? undefined : members.find((member) => member.partitions.includes(lag.partition))?.id,
    error: error && messageOf(error),
  }));
  if (cli.json) return cli.print({ ...summary, members, partitions });

  type Row = (typeof partitions)[number];
  const isQueue = summary.kind === "queue";
  const progress: Column<Row>[] = isQueue
    ? QUEUE_COUNTS.map((header) => ({ header, value: (row: Row) => row.queue?.[header] }))
    : [
        { header: "position", value: (row) => row.committedOffset },
        { header: "end", value: (row) => row.nextOffset },
        { header: "lag", value: (row) => row.records },
        "member",
      ];
  await cli.print({ ...summary, members: members.length });
  await cli.write("\n");
  await cli.table(partitions, [
    "partition",
    ...progress,
    { header: "age", value: ({ ageMs }) => formatAge(ageMs) },
  ]);
  for (const { partition, error } of partitions) if (error) cli.note(`Partition ${partition}: ${error}`);
}
