import { hash } from "node:crypto";
import type { RecordPosition, TopicRecordFields } from "@tierline/core";
import {
  invalidArgument,
  isOutgrown,
  outgrownForEver,
  Routes,
  type TopicParts,
} from "@tierline/core/internal";
import type { ProducerTurn } from "@tierline/core/light";
import type { Call } from "./api.js";

/** A request with an `Idempotency-Key` is the one call of a producer of its own. Each credential has its own keys. */
export function turnOf({ request, permit, source }: Call): ProducerTurn | undefined {
  const key = request.headers["idempotency-key"];
  if (key === undefined) return undefined;
  if (typeof key !== "string" || key === "" || key.length > 255)
    throw invalidArgument("An Idempotency-Key has 1 to 255 characters. Use a new UUID for each request.");
  const id = digest(JSON.stringify([permit?.identity.name, key]));
  return { kind: "request", id, epoch: 0, sequence: 0, fingerprint: digest(source) };
}

/**
 * A retry must send each partition just what the first try did, even if the topic has grown in between. So every try
 * routes by each count that the topic has had, oldest first: a partition either knows its share, takes it, or refuses
 * it for good as outgrown, and then the share is routed by the next count.
 */
export async function appendOnce(
  parts: TopicParts,
  records: readonly TopicRecordFields[],
  turn: ProducerTurn,
): Promise<RecordPosition[]> {
  const { layout } = parts;
  const { system } = layout.host;
  // Bad input does not use the key up.
  parts.route(records);
  // Another request with this key might go to other partitions, which have never seen it.
  await system.write([{ stream: layout.descriptor, producer: turn }]).catch(layout.rethrow);

  const positions: RecordPosition[] = [];
  const firstTurn = Buffer.from(turn.id, "base64url").readUInt32BE() / 2 ** 32;
  let left = records.map((record, place) => ({ record, place }));
  for (let era = 0; left.length > 0; era++) {
    if (era > layout.earlierCounts.length) await parts.catchUp();
    const count = [...layout.earlierCounts, layout.partitions.length][era];
    if (count === undefined) throw outgrownForEver(layout.name);
    const sent = left.filter(({ record }) => (record.partition ?? 0) < count);
    const producer = { ...turn, id: `${turn.id}/${count}` };
    const shares = new Routes(layout.partitions.slice(0, count), firstTurn).share(
      sent.map(({ record }) => record),
    );
    const outcomes = await Promise.allSettled(
      shares.map(async ({ partition, indexes, write }) => {
        const [result] = await system.write([{ ...write, producer }]);
        for (const [at, index] of indexes.entries())
          positions[sent[index]!.place] = { partition, offset: BigInt(result!.sequenceNumber + at) };
      }),
    );
    for (const outcome of outcomes)
      if (outcome.status === "rejected" && !isOutgrown(outcome.reason)) layout.rethrow(outcome.reason);
    left = left.filter(({ place }) => !positions[place]);
  }
  return positions;
}

function digest(text: string): string {
  return hash("sha256", text, "base64url");
}
