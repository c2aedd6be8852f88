import type { Row, RowChange } from "../metadata/rows.js";
import { commitMarkRows, memberRows, ownerRows, positionRows, topicIdRows, topicRows } from "./keyspace.js";

// Format 1 kept topics, positions and leases in attributes, and its clients still ask for them so. They compare
// text, so a value is never parsed and written again: a row is its attribute without the header of the format.

interface Mapping {
  /** `GROUP` and `ID` stand for the parts of the key. */
  attribute: string;
  row: string;
  /** Absent where the attribute is plain text. */
  format?: string;
}

const MAPPINGS: readonly Mapping[] = [
  { attribute: "tierline/topic", row: topicRows.key(), format: "topic" },
  { attribute: "tierline/topic-id", row: topicIdRows.key() },
  { attribute: "tierline/positions/GROUP", row: positionRows.key("GROUP"), format: "position" },
  { attribute: "tierline/commit-marks/GROUP", row: commitMarkRows.key("GROUP") },
  {
    attribute: "tierline/leases/GROUP/members/ID",
    row: memberRows.key("GROUP", "members", "ID"),
    format: "heartbeat",
  },
  {
    attribute: "tierline/leases/GROUP/owners/ID",
    row: ownerRows.key("GROUP", "owners", "ID"),
    format: "lease",
  },
];

/** Every row that has an attribute starts with one of these, and with only one. */
export const TOPIC_ROW_PREFIXES = [
  topicRows.key(),
  positionRows.prefix(),
  commitMarkRows.prefix(),
  memberRows.prefix(),
];

/** The attributes of any other stream are its user's, whatever their keys. */
export function mayBeOfTopic(stream: string): boolean {
  return /^topics\/[^/]+(\/\d+)?$/.test(stream);
}

/** The row that an attribute, a change of it or a condition on it stands for; `undefined` for any other attribute. */
export function topicRowOf(stream: string, key: string, value: string | null): RowChange | undefined {
  const mapping = mayBeOfTopic(stream) && MAPPINGS.find(({ attribute }) => fits(key, attribute));
  if (!mapping) return undefined;
  const parts = key.split("/").slice(2).map(unescapePart);
  if (!parts.every((part) => part !== undefined)) return undefined;
  const name = mapping.row.split("/", 1).join();
  const rowKey = name + topicRows.key(...parts).slice(topicRows.name.length);
  if (value === null) return [rowKey, null];
  const header = headerOf(mapping);
  // What is damaged stays so, and comes back as it was.
  return [
    rowKey,
    header && value.startsWith(header) ? `{${value.slice(header.length)}` : JSON.stringify(value),
  ];
}

/** The way back; `undefined` for a row that format 1 did not have. */
export function topicAttributeOf(stream: string, [key, value]: Row): Row | undefined {
  const mapping = mayBeOfTopic(stream) && MAPPINGS.find(({ row }) => fits(key, row));
  if (!mapping) return undefined;
  // A client that took a feed for a topic would find no partitions, and be advised to delete it.
  if (mapping.format === "topic" && value.includes('"feed":{')) return undefined;
  const parts = key
    .split("/")
    .slice(1)
    .map((_, index) => escapePart(topicRows.textIn(key, index)));
  const attribute = [...mapping.attribute.split("/", 2), ...parts].join("/");
  return [attribute, value.startsWith('"') ? JSON.parse(value) : headerOf(mapping) + value.slice(1)];
}

function fits(key: string, pattern: string): boolean {
  const [parts, wanted] = [key.split("/"), pattern.split("/")];
  return (
    parts.length === wanted.length &&
    wanted.every((part, index) => part === "GROUP" || part === "ID" || part === parts[index])
  );
}

function headerOf({ format }: Mapping): string {
  return format ? `{"format":"tierline.${format}","version":1,` : "";
}

function escapePart(text: string): string {
  return encodeURIComponent(text).replace(/^\./, "%2E");
}

/** `undefined` unless format 1 would have written just that. */
function unescapePart(part: string): string | undefined {
  try {
    const text = decodeURIComponent(part);
    return escapePart(text) === part ? text : undefined;
  } catch {
    return undefined;
  }
}
