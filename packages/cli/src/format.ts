/** A key of the row, or a heading and how to fill the cell. */
export type Column<Row> = (keyof Row & string) | { header: string; value(row: Row): unknown };

/** The columns in which a queue's jobs are counted. */
export const QUEUE_COUNTS = ["waiting", "delayed", "running", "dead", "dropped"] as const;

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

export function formatBytes(bytes: number): string {
  const power = Math.min(UNITS.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power === 0 ? 0 : 1)} ${UNITS[power]}`;
}

const DURATION_UNITS = Object.entries({ d: 86_400_000, h: 3_600_000, m: 60_000, s: 1000 });

/** Exactly, in the largest unit that allows that. */
export function formatDuration(ms: number): string {
  const [unit, size] = DURATION_UNITS.find(([, size]) => ms % size === 0) ?? ["ms", 1];
  return `${ms / size}${unit}`;
}

export function formatAge(ms: number | null | undefined): string | null {
  return typeof ms === "number" ? `${(ms / 1000).toFixed(1)}s` : null;
}

export function count(amount: number, noun: string): string {
  return `${amount.toLocaleString("en-US")} ${noun}${amount === 1 ? "" : "s"}`;
}

export function kebabCase(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
}

/** Names come from users, and must not be able to drive a terminal or break a row. */
export function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Bidi_Control}]/gu,
    (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** A bigint becomes a string, since most JSON readers would round it. */
export function toJson(value: unknown, indent?: number): string {
  return JSON.stringify(
    value,
    (_, item: unknown) => (typeof item === "bigint" ? String(item) : item),
    indent,
  );
}

function cell(value: unknown): string {
  if (value === undefined || value === null) return "-";
  if (typeof value === "boolean") return value ? "yes" : "no";
  return printable(typeof value === "object" ? toJson(value) : String(value as string));
}

function align(lines: string[][], toRight: (column: number) => boolean = () => false): string {
  const widths: number[] = [];
  for (const line of lines)
    line.forEach((text, column) => (widths[column] = Math.max(widths[column] ?? 0, text.length)));
  const pad = (text: string, column: number): string =>
    text[toRight(column) ? "padStart" : "padEnd"](widths[column] ?? 0);
  return lines.map((line) => `${line.map(pad).join("  ").trimEnd()}\n`).join("");
}

export function formatTable<Row>(rows: readonly Row[], columns: readonly Column<Row>[]): string {
  const headers = columns.map((column) =>
    (typeof column === "string" ? kebabCase(column) : column.header).toUpperCase(),
  );
  const cells = rows.map((row) =>
    columns.map((column) => cell(typeof column === "string" ? row[column] : column.value(row))),
  );
  const numeric = columns.map((_, column) =>
    cells.every((line) => /^(-?[\d.]*( \w?i?B)?)$/.test(line[column] ?? "")),
  );
  return align([headers, ...cells], (column) => column > 0 && numeric[column] === true);
}

export function formatFields(fields: object): string {
  return align(
    Object.entries(fields).flatMap(([key, value]) =>
      value === undefined ? [] : [[printable(key), cell(value)]],
    ),
  );
}
