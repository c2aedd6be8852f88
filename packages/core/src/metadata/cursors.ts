import type { SortedMap } from "../base/sorted-map.js";
import { type KeyRange, keyAfter, type RowChange, withPrefix } from "./rows.js";
import type { Page } from "./run-format.js";

/** A place in sorted rows. It is at its page's end when `at` is the page's length. */
export interface Cursor {
  page: Page;
  at: number;
  /** Moves to the next page. Resolves to false if there is none. */
  turn(): Promise<boolean> | boolean;
}

const PAGE_ROWS = 1024;

/** For rows that no longer change. */
export function frozenCursor(rows: SortedMap<string | null>, { from, to }: KeyRange): Cursor {
  let next = from;
  // Most scans want a few rows.
  let count = PAGE_ROWS / 16;
  const cursor: Cursor = {
    page: [],
    at: 0,
    turn() {
      const found = rows.range(next, to, count);
      const last = found.at(-1);
      if (!last) return false;
      next = keyAfter(last[0]);
      count = Math.min(count * 4, PAGE_ROWS);
      cursor.page = toPage(found);
      cursor.at = 0;
      return true;
    },
  };
  return cursor;
}

/** Copies what a scan for `limit` rows can need, so that it sees whole commits however long it takes. */
export function copyingCursor(rows: SortedMap<string | null>, { from, to }: KeyRange, limit: number): Cursor {
  return pageCursor(toPage(rows.range(from, to, limit, (value) => value !== null)));
}

/** Copies the rows of the families, as `scanEach` takes them. */
export function familiesCursor(rows: SortedMap<string | null>, families: readonly string[]): Cursor {
  const rangeOf = ({ from, to }: KeyRange): RowChange[] => rows.range(from, to);
  return pageCursor(rows.size === 0 ? [] : toPage(families.flatMap((family) => rangeOf(withPrefix(family)))));
}

export function pageCursor(page: Page): Cursor {
  return { page, at: 0, turn: () => false };
}

function toPage(rows: readonly RowChange[]): Page {
  const page: Page = [];
  for (const [key, value] of rows) page.push(key, value);
  return page;
}

/** Gives `take` each key below `to` once, with its value in the first cursor that has it, until that returns false. */
export async function mergeCursors(
  newestFirst: readonly Cursor[],
  to: string | undefined,
  take: (key: string, value: string | null) => boolean,
  afterPage?: () => Promise<void>,
): Promise<void> {
  let cursors = newestFirst;
  for (;;) {
    const turns = cursors.map((cursor) => cursor.at < cursor.page.length || cursor.turn());
    const hasRows = turns.some((turn) => turn instanceof Promise)
      ? await Promise.all(turns.map(async (turn) => turn))
      : turns;
    cursors = cursors.filter((_, index) => hasRows[index] === true);
    if (cursors.length === 0) return;
    if (cursors.some(({ page, at }) => at === page.length)) continue;
    if (!mergePages(cursors, to, take)) return;
    if (afterPage) await afterPage();
  }
}

/** Until a page ends. Returns false if the merge is over. */
function mergePages(
  cursors: readonly Cursor[],
  to: string | undefined,
  take: (key: string, value: string | null) => boolean,
): boolean {
  for (let hasPageEnded = false; !hasPageEnded; ) {
    let least = cursors[0]!;
    for (let index = 1; index < cursors.length; index++) {
      const cursor = cursors[index]!;
      if (cursor.page[cursor.at]! < least.page[least.at]!) least = cursor;
    }
    const key = least.page[least.at]!;
    if ((to !== undefined && key >= to) || !take(key, least.page[least.at + 1] ?? null)) return false;
    for (const cursor of cursors) {
      if (cursor !== least && cursor.page[cursor.at] !== key) continue;
      cursor.at += 2;
      hasPageEnded ||= cursor.at === cursor.page.length;
    }
  }
  return true;
}
