import type { SortedMap } from "../base/sorted-map.js";

export type Row = readonly [key: string, value: string];
/** `null` removes the key. */
export type RowChange = readonly [key: string, value: string | null];

/** Keys sort as JavaScript strings do. */
export interface KeyRange {
  /** Inclusive. */
  readonly from: string;
  /** Exclusive. */
  readonly to: string;
}

/** Sorted rows that need not be in memory. */
export interface RowSource {
  get(key: string): Promise<string | undefined>;
  /** As of one moment. Fewer than `limit` only if there are no more. */
  scan(range: KeyRange, limit?: number): Promise<Row[]>;
  /** Faster than a scan for each. Call it through the function of this name. */
  scanEach?(families: readonly string[], limit?: number): Promise<Row[]>;
}

/** Ends a family: the rows whose keys agree up to here. They are found together, for the price of one. */
export const FAMILY_END = "\0";

/** No key of ours starts with U+FFFF. */
export const ALL_KEYS: KeyRange = { from: "", to: "\uffff" };

export function isOneFamily({ from, to }: KeyRange): boolean {
  const end = from.indexOf(FAMILY_END);
  return end >= 0 && to.startsWith(from.slice(0, end)) && to <= `${from.slice(0, end)}\x01`;
}

/** Every key that starts with the prefix, which must hold something other than U+FFFF. */
export function withPrefix(prefix: string): KeyRange {
  let last = prefix.length - 1;
  while (prefix.charCodeAt(last) === 0xffff) last--;
  return { from: prefix, to: prefix.slice(0, last) + String.fromCharCode(prefix.charCodeAt(last) + 1) };
}

/** The least key that sorts after this one. */
export function keyAfter(key: string): string {
  return `${key}\0`;
}

/** Any text as a part of a key: it sorts as before, and ends no family. */
export function escapeName(name: string): string {
  if (!name.includes("\0") && !name.includes("\x01")) return name;
  return name.replaceAll("\x01", "\x01\x02").replaceAll("\0", "\x01\x01");
}

export function unescapeName(part: string): string {
  if (!part.includes("\x01")) return part;
  return part.replaceAll("\x01\x01", "\0").replaceAll("\x01\x02", "\x01");
}

/** The whole range, a page at a time. Each page shows a later moment than the one before. */
export async function* pagesOf(
  source: Pick<RowSource, "scan">,
  range: KeyRange,
  pageRows = 1024,
): AsyncGenerator<Row[]> {
  for (let { from } = range; ; ) {
    const page = await source.scan({ from, to: range.to }, pageRows);
    const last = page.at(-1);
    if (last) yield page;
    if (!last || page.length < pageRows) return;
    from = keyAfter(last[0]);
  }
}

/** The range must hold only whole families. Each is as of one moment, and `name` is without its end. */
export async function* familiesOf(
  source: RowSource,
  range: KeyRange,
): AsyncGenerator<{ name: string; family: Row[] }> {
  for (let from: string | undefined = range.from; from !== undefined; ) {
    const page = await scanFamilies(source, { from, to: range.to }, 1024);
    yield* page.families;
    from = page.next;
  }
}

/** About `rows` rows' worth of whole families. `next` is where more may follow. */
export async function scanFamilies(
  source: RowSource,
  range: KeyRange,
  rows: number,
): Promise<{ families: { name: string; family: Row[] }[]; next: string | undefined }> {
  const page = await source.scan(range, rows);
  const families: { name: string; family: Row[] }[] = [];
  for (const row of page) {
    const name = row[0].slice(0, row[0].indexOf(FAMILY_END));
    const last = families.at(-1);
    if (last?.name === name) last.family.push(row);
    else families.push({ name, family: [row] });
  }
  const cut = page.length === rows ? families.pop() : undefined;
  if (!cut) return { families, next: undefined };
  const whole = withPrefix(cut.name + FAMILY_END);
  if (families.length > 0) return { families, next: whole.from };
  return { families: [{ name: cut.name, family: await source.scan(whole) }], next: whole.to };
}

/** The rows of the families, which are sorted and distinct. Each has its end, or is a key that starts no other. */
export async function scanEach(
  source: RowSource,
  families: readonly string[],
  limit?: number,
): Promise<Row[]> {
  if (source.scanEach) return source.scanEach(families, limit);
  return (await Promise.all(families.map((family) => source.scan(withPrefix(family), limit))))
    .flat()
    .slice(0, limit);
}

/** Rows that are all in memory. */
export function rowsIn(rows: SortedMap<string>): RowSource {
  return {
    get: async (key) => rows.get(key),
    scan: async ({ from, to }, limit) => rows.range(from, to, limit),
  };
}

/** The rows whose keys start with the prefix, without it. */
export function rowsUnder(source: RowSource, prefix: string): RowSource {
  const strip = (rows: Row[]): Row[] => rows.map(([key, value]) => [key.slice(prefix.length), value]);
  return {
    get: (key) => source.get(prefix + key),
    scan: ({ from, to }, limit) => source.scan({ from: prefix + from, to: prefix + to }, limit).then(strip),
    scanEach: (families, limit) =>
      scanEach(
        source,
        families.map((family) => prefix + family),
        limit,
      ).then(strip),
  };
}
