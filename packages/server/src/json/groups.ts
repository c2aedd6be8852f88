import { hasCode, type PartitionLag, type TierlineTopic, TierlineError } from "@tierline/core";
import { asBuffer, deadLetterTopicOf, mapConcurrently, messageOf } from "@tierline/core/internal";
import type { SystemRecord } from "@tierline/core/light";
import { z } from "zod";
import { type Call, type JsonApi, nothing } from "./api.js";
import { bigWhole, countUpTo, time, whole } from "./fields.js";
import { page } from "./pages.js";
import { partitionQuery, readPartition } from "./topics.js";

export const GROUP = "/v1/topics/:topic/groups/:group";
const LAGS_AT_ONCE = 4;

const counts = z.object({
  waiting: whole,
  delayed: whole,
  running: whole,
  dead: whole,
  dropped: whole,
  paused: z.boolean(),
});
const lag = z.object({
  records: bigWhole.nullable().describe("How many are behind; null if that is unknown."),
  ageMs: z.number().nullable().describe("How long the oldest of them has waited."),
  queue: counts.optional().describe("Only for a queue."),
});
const summary = lag.extend({ name: z.string() });
const description = summary.extend({
  deadLetterTopic: z.string(),
  members: z.array(z.object({ id: z.string(), partitions: z.array(whole) })),
  partitions: z.array(
    lag.extend({
      partition: whole,
      firstOffset: bigWhole,
      nextOffset: bigWhole,
      committedOffset: bigWhole.nullable(),
      error: z.object({ code: z.string(), message: z.string() }).optional(),
    }),
  ),
});
const partitions = z.array(whole).optional().describe("All by default.");
const create = z.boolean().optional().describe("Make the group if the topic has none of that name.");

export function serveGroups(api: JsonApi): void {
  api.route(
    "GET /v1/topics/:topic/groups",
    {
      id: "listGroups",
      summary: "List a topic's groups and queues, with their lag",
      query: z.strictObject({ after: z.string().default(""), limit: countUpTo(1000).default(100) }),
      answer: z.object({
        groups: z.array(summary),
        next: z.string().optional().describe("Give it as after."),
      }),
    },
    async ({ store, params, query }) => {
      const topic = await store.openTopic(params.topic);
      const all = (await topic.groups()).filter((name) => name > query.after);
      const names = all.slice(0, query.limit);
      const groups = await mapConcurrently(names, LAGS_AT_ONCE, async (name) =>
        sum(name, await topic.lag(name)),
      );
      return { groups, next: all.length > names.length ? names.at(-1) : undefined };
    },
  );
  api.route(
    `GET ${GROUP}`,
    { id: "describeGroup", summary: "Show a group's members, positions and lag", answer: description },
    async ({ store, params: { topic: name, group } }) => {
      const topic = await store.openTopic(name);
      const [lags, { members }] = await Promise.all([topic.lag(group), topic.describeGroup(group)]);
      if (
        members.length === 0 &&
        lags.every(({ committedOffset, error }) => committedOffset === undefined && !error)
      )
        throw new TierlineError("GROUP_NOT_FOUND", `The topic "${name}" has no such group. Check its name.`);
      return {
        ...sum(group, lags),
        deadLetterTopic: deadLetterTopicOf(name),
        members,
        partitions: lags.map(showLag),
      };
    },
  );
  api.route(
    `DELETE ${GROUP}`,
    { id: "deleteGroup", summary: "Forget a group that has no members", answer: nothing, isSlow: true },
    (call) => administer(call, (topic, group) => topic.deleteGroup(group)),
  );
  api.route(
    `POST ${GROUP}/reset`,
    {
      id: "resetGroup",
      summary: "Move a group to an end, an offset or a time",
      body: z.union(
        [
          z.strictObject({ to: z.union([z.enum(["earliest", "latest"]), whole]), partitions, create }),
          z.strictObject({ since: time, partitions, create }),
        ],
        'needs either "to" (earliest, latest or an offset) or "since" (a time)',
      ),
      answer: nothing,
      isSlow: true,
    },
    (call) => {
      const { body } = call;
      const to =
        "since" in body ? new Date(body.since) : typeof body.to === "number" ? BigInt(body.to) : body.to;
      return administer(call, async (topic, group) => {
        if (!body.create) await requireGroup(topic, group);
        await topic.reset(group, to, { partitions: body.partitions });
      });
    },
  );
  api.route(
    `POST ${GROUP}/pause`,
    { id: "pauseQueue", summary: "Stop a queue from handing out jobs", answer: nothing },
    (call) => administer(call, (topic, group) => topic.pause(group)),
  );
  api.route(
    `POST ${GROUP}/resume`,
    { id: "resumeQueue", summary: "Let a paused queue hand out jobs", answer: nothing },
    (call) => administer(call, (topic, group) => topic.resume(group)),
  );
  api.route(
    `POST ${GROUP}/redrive`,
    {
      id: "redriveQueue",
      summary: "Give a queue's dead jobs back to it",
      body: z.strictObject({
        partitions,
        offsets: z.array(whole).optional().describe("Of one partition, from the header tierline-offset."),
      }),
      answer: z.object({ redriven: whole }),
      isSlow: true,
    },
    async (call) => {
      const { partitions: chosen, offsets } = call.body;
      const topic = await openToAdminister(call);
      return {
        redriven: await topic.redrive(call.params.group, {
          partitions: chosen,
          offsets: offsets?.map(BigInt),
        }),
      };
    },
  );
  api.route(
    `GET ${GROUP}/dead-letters`,
    {
      id: "readDeadLetters",
      summary: "Read a page of a group's dead letters. The header tierline-reason says why each failed",
      query: partitionQuery,
      answer: page,
    },
    async (call) => {
      const { topic, group } = call.params;
      const keeps = (record: SystemRecord): boolean =>
        noteOf(record, "tierline-group") === group && noteOf(record, "tierline-topic") === topic;
      try {
        return await readPartition(api, call, await call.store.openTopic(deadLetterTopicOf(topic)), keeps);
      } catch (error) {
        if (!hasCode(error, "TOPIC_NOT_FOUND")) throw error;
        // That topic is made with its first letter.
        await call.store.openTopic(topic);
        return { id: "", records: [], from: 0, next: 0, firstOffset: 0, nextOffset: 0, sealed: false };
      }
    },
  );
}

/** The store would refuse too, but only after the steps that a member may take, such as waiting for others to leave. */
function openToAdminister({ store, permit, params }: Call): Promise<TierlineTopic> {
  permit?.demandGroup("admin", params.topic, params.group);
  return store.openTopic(params.topic);
}

async function administer(call: Call, work: (topic: TierlineTopic, group: string) => Promise<void>) {
  await work(await openToAdminister(call), call.params.group);
  return {};
}

function showLag({ error, records, ageMs, committedOffset, ...rest }: PartitionLag) {
  return {
    ...rest,
    committedOffset: committedOffset ?? null,
    records: records ?? null,
    ageMs: ageMs ?? null,
    error: error && { code: (error as TierlineError).code, message: messageOf(error) },
  };
}

function sum(name: string, lags: PartitionLag[]): z.infer<typeof summary> {
  const isKnown = lags.every(({ records }) => records !== undefined);
  const queues = lags.flatMap(({ queue }) => queue ?? []);
  const total = (state: Exclude<keyof z.infer<typeof counts>, "paused">): number =>
    queues.reduce((jobs, queue) => jobs + queue[state], 0);
  return {
    name,
    records: isKnown ? lags.reduce((behind, { records = 0n }) => behind + records, 0n) : null,
    ageMs: isKnown ? Math.max(...lags.map(({ ageMs = 0 }) => ageMs)) : null,
    queue: queues[0] && {
      waiting: total("waiting"),
      delayed: total("delayed"),
      running: total("running"),
      dead: total("dead"),
      dropped: total("dropped"),
      paused: queues[0].paused,
    },
  };
}

function noteOf({ headers }: SystemRecord, name: string): string | undefined {
  const value = headers.findLast((header) => header[0] === name)?.[1];
  return value && asBuffer(value).toString();
}

/** A misspelt name would make a new group, and leave the one that was meant where it is. */
async function requireGroup(topic: TierlineTopic, group: string): Promise<void> {
  if ((await topic.groups()).includes(group) || (await topic.describeGroup(group)).members.length > 0) return;
  const message = `The topic "${topic.name}" has no such group. Check its name, or make it with "create": true.`;
  throw new TierlineError("GROUP_NOT_FOUND", message);
}
