import { collect } from "../base/async.js";
import { TierlineError } from "../base/errors.js";
import type { Retention } from "../streams/contract.js";
import { type TopicState, topicIdRows, topicRows } from "../streams/keyspace.js";
import { feedPartitionName } from "../streams/names.js";
import type { StreamAddress, System } from "../streams/system.js";
import { forEach, makeLasting, type TopicHost, tryWrite, unlessGone } from "./host.js";

export const TOPICS_PREFIX = "topics/";

/** The stream `topics/NAME`, and what its row said when it was read. */
export interface Descriptor extends TopicState {
  name: string;
  stream: Required<StreamAddress>;
  stored: string;
}

export function nameTaken(stream: string): TierlineError {
  const message = `The stream "${stream}" is not part of a topic, but has a name that the topic needs. Delete it, or give the topic another name.`;
  return new TierlineError("TOPIC_MISMATCH", message);
}

export function toDescriptor({ name, id }: Required<StreamAddress>, stored: string | null): Descriptor {
  if (stored === null) throw nameTaken(name);
  return {
    ...topicRows.decode(stored),
    name: name.slice(TOPICS_PREFIX.length),
    stream: { name, id },
    stored,
  };
}

/** `undefined` if it is gone. */
export async function readDescriptor(
  system: System,
  stream: Required<StreamAddress>,
): Promise<Descriptor | undefined> {
  const rows = await unlessGone(system.getRows(stream, [topicRows.key()]));
  return rows && toDescriptor(stream, rows[0] ?? null);
}

/** Changes nothing if somebody else changed it first. Gives it as it is then. */
export async function changeDescriptor(
  system: System,
  { stream, stored, state, partitions, feed, earlierCounts }: Descriptor,
  change: Partial<TopicState>,
): Promise<Descriptor | undefined> {
  const rows = [topicRows.change([], { state, partitions, feed, earlierCounts, ...change })];
  await unlessGone(tryWrite(system, { stream, rows, expectedRows: [[topicRows.key(), stored]] }));
  await makeLasting(system, [stream.name]);
  return readDescriptor(system, stream);
}

export function partitionNames(
  { name, feed, partitions }: Pick<Descriptor, "name" | "feed" | "partitions">,
  count = partitions,
): string[] {
  return Array.from({ length: count }, (_, index) =>
    feed ? feedPartitionName(index, name) : `${TOPICS_PREFIX}${name}/${index}`,
  );
}

/** Gives the name of somebody else's stream that is in the way, if there is one. */
export async function createPartitions(
  system: System,
  descriptor: Descriptor,
  names: string[],
  retention: Retention | undefined,
): Promise<string | undefined> {
  const own = topicIdRows.change([], descriptor.stream.id);
  const strangers = await forEach(names, async (name) => {
    for (;;) {
      const stream = await system.create(name, { rows: [own], retention, feed: descriptor.feed });
      const [topicId] = (await unlessGone(system.getRows(stream, [topicIdRows.key()]))) ?? [];
      if (topicId === own[1]) return undefined;
      if (topicId === null) return name;
      // It belongs to another topic of this name: an earlier one, unless we are the ones who are late.
      if ((await readDescriptor(system, descriptor.stream))?.stored !== descriptor.stored) return undefined;
      await unlessGone(system.write([{ stream, delete: true }]));
    }
  });
  await makeLasting(system, names);
  return strangers.find((name) => name !== undefined);
}

/** The partitions, with any that a growth made and never used, and then the descriptor. */
export async function deleteStreams({ streams, system }: TopicHost, descriptor: Descriptor): Promise<void> {
  const prefix = `${descriptor.stream.name}/`;
  const names = descriptor.feed
    ? partitionNames(descriptor)
    : (await collect(streams.listStreams({ prefix }))).map(({ name }) => name);
  const expectedRows = [topicIdRows.change([], descriptor.stream.id)];
  await forEach(names, (name) =>
    unlessGone(tryWrite(system, { stream: { name }, expectedRows, delete: true })),
  );
  await makeLasting(system, names, descriptor.stream.name);
  await unlessGone(system.write([{ stream: descriptor.stream, delete: true }]));
}
