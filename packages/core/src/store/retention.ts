import { hasCode } from "../base/errors.js";
import type { Position } from "./entries.js";
import { scan } from "./read-records.js";
import type { Shard } from "./shard.js";
import { furthest, type StreamState } from "./stream-state.js";

/** The timestamp of the record at a stream's start, so that a stream with nothing due is not read again. */
const oldest = new WeakMap<StreamState, { offset: number; timestamp: number }>();

/** Truncates each stream that is past its limits. One that cannot be read does not hold up the others. */
export async function applyRetention(shard: Shard): Promise<void> {
  if (shard.settings.suspendRetention) return;
  const errors: unknown[] = [];
  for (const stream of shard.state.byName.values()) {
    const { retention } = stream;
    if (retention.maxAgeMs === undefined && retention.maxBytes === undefined) continue;
    try {
      const { sequenceNumber, offset } = await firstToKeep(shard, stream);
      if (offset <= stream.start.offset || stream.retention !== retention) continue;
      await shard.submit(false, (sequencer) => sequencer.truncate(stream, { sequenceNumber, offset }));
    } catch (error) {
      if (!hasCode(error, "STREAM_NOT_FOUND", "STREAM_TRUNCATED")) errors.push(error);
    }
  }
  if (errors.length > 0) throw errors[0];
}

/** Sizes come from offsets, so bytes that are in both tiers count once. */
async function firstToKeep(shard: Shard, stream: StreamState): Promise<Position> {
  const { maxAgeMs = Infinity, maxBytes = Infinity } = stream.retention;
  const minOffset = stream.length - maxBytes;
  const minTimestamp = shard.context.clock.now() - maxAgeMs;
  const known = oldest.get(stream);
  const oldestTimestamp = known?.offset === stream.start.offset ? known.timestamp : -Infinity;
  if (stream.start.offset >= minOffset && oldestTimestamp >= minTimestamp) return stream.start;
  if (stream.latestTimestamp < minTimestamp) return stream.end;

  const point = stream.index.last(
    ({ offset, latestBefore }) => offset <= minOffset || latestBefore < minTimestamp,
  );
  const from = furthest(stream.start, point);
  if (shard.settings.noOp.enable) return from;
  // Age is judged from the start on: a record that is too young keeps all that follow it.
  const found = await scan(
    shard,
    stream,
    from,
    (_, offset, timestamp) => offset >= minOffset && timestamp >= minTimestamp,
  );
  if (found.timestamp !== undefined) oldest.set(stream, { offset: found.offset, timestamp: found.timestamp });
  return found;
}
