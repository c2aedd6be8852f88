import { asBuffer } from "../base/bytes.js";
import { invalidArgument } from "../base/errors.js";
import { decodeFrame, encodeFrame } from "./frames.js";
import { marksOfOutgoing, type OutgoingRecord, toIncoming } from "./records.js";

// Arguments and results are JSON, in which `{ $bytes: [BASE64] }` stands for bytes, and `{ $records: COUNT }` for the
// frame's next records. Users' attributes cannot pose as either, since their values are strings.

const MAX_DEPTH = 16;

/** Every array under the key `records` must have come from `toOutgoing`. */
export function encodeArguments(args: readonly unknown[]): Buffer {
  const batches: OutgoingRecord[][] = [];
  const packed = rewrite(args, (value, key) => {
    if (key !== "records" || !Array.isArray(value)) return packBytes(value);
    batches.push(value);
    return { $records: value.length };
  });
  const records = ([] as OutgoingRecord[]).concat(...batches);
  return encodeFrame({ args: packed, marks: marksOfOutgoing(records) }, records);
}

export function decodeArguments(body: Buffer, maxItems: number): unknown[] {
  const frame = decodeFrame(body, maxItems);
  const { args, marks } = (frame.fields ?? {}) as { args?: unknown; marks?: unknown };
  if (!Array.isArray(args))
    throw invalidArgument("The frame has no arguments. Use @tierline/client for these routes.");
  const records = toIncoming(frame.records, marks);
  let taken = 0;
  const unpack = (value: object): unknown => {
    const { $records: count } = value as { $records?: unknown };
    return typeof count === "number"
      ? records.slice(taken, (taken += Math.max(0, count)))
      : unpackBytes(value);
  };
  // JSON has turned an argument that was left out into `null`.
  const unpacked = args.map((argument) => rewrite(argument, unpack) ?? undefined);
  // Otherwise the call would be acknowledged with other records than were sent.
  if (taken !== records.length)
    throw invalidArgument(
      `The frame holds ${records.length} records, and its arguments name ${taken}. Use @tierline/client for these routes.`,
    );
  return unpacked;
}

export function packResult(result: unknown): { result?: unknown } {
  return { result: rewrite(result, packBytes) };
}

export function unpackResult({ result }: { result?: unknown }): unknown {
  return rewrite(result, unpackBytes);
}

function packBytes(value: object): unknown {
  return value instanceof Uint8Array ? { $bytes: [asBuffer(value).toString("base64")] } : undefined;
}

function unpackBytes({ $bytes }: { $bytes?: unknown }): unknown {
  return Array.isArray($bytes) ? Buffer.from(String($bytes[0]), "base64") : undefined;
}

/** A copy, with whatever `replace` gives in place of an object. */
function rewrite(
  value: unknown,
  replace: (value: object, key?: string) => unknown,
  key?: string,
  depth = 0,
): unknown {
  if (typeof value !== "object" || value === null) return value;
  if (depth > MAX_DEPTH) throw invalidArgument("The arguments are nested too deeply.");
  const inner = (item: unknown, name?: string): unknown => rewrite(item, replace, name, depth + 1);
  return (
    replace(value, key) ??
    (Array.isArray(value)
      ? value.map((item) => inner(item))
      : Object.fromEntries(Object.entries(value).map(([name, item]) => [name, inner(item, name)])))
  );
}
