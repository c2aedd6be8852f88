import { mapConcurrently } from "../base/async.js";
import { asBuffer } from "../base/bytes.js";
import { type Cache, CachedMap, SharedFetches } from "../base/cache.js";
import { messageOf } from "../base/errors.js";
import { countLeading, countWhile } from "../base/search.js";
import type { ChunkStorage } from "../chunks/contract.js";
import type { Envelope } from "../formats/envelope.js";
import { damaged } from "../formats/header.js";
import type { Cursor } from "./cursors.js";
import { hashFamily, mayHold } from "./filter.js";
import type { KeyRange } from "./rows.js";
import { decodePage, decodeSummary, type Page, type Summary } from "./run-format.js";
import type { Run, RunFile } from "./table-format.js";

/** A scan fetches one page, then twice as many each time, up to this. */
const MAX_PAGES_AT_ONCE = 32;
const SPANS_AT_ONCE = 4;
/** What a string costs in memory beyond its text. */
const STRING_BYTES = 28;

/** Reads runs through the cache. A page or a summary that is not sound is an error, never an absence. */
export class RunReader {
  readonly #summaries: CachedMap<Summary>;
  readonly #pages: CachedMap<Page>;
  readonly #summaryFetches = new SharedFetches<Summary>();
  readonly #pageFetches = new SharedFetches<Page[]>();

  constructor(
    private readonly chunks: ChunkStorage,
    private readonly envelope: Envelope,
    private readonly prefix: string,
    cache: Cache,
  ) {
    this.#summaries = new CachedMap(cache);
    this.#pages = new CachedMap(cache);
  }

  /** False if it is known, without a request, that the run has nothing there. `hash` is that of the range's one family. */
  mayOverlap(run: Run, { from, to }: KeyRange, hash: number | undefined): boolean {
    const file = run[fileIndexOf(run, from)];
    if (!file || file.first >= to) return false;
    // A family that goes on in the next file is in this one's filter too.
    const summary = hash === undefined ? undefined : this.#summaries.get(file.name);
    return !summary || hash === undefined || mayHold(summary.filter, hash);
  }

  /** At the first key from `from` on. */
  cursor(run: Run, range: KeyRange, { hash, rows }: { hash: number | undefined; rows: number }): Cursor {
    return this.#cursor(run, range, hash, async (file, summary, first, wanted) => {
      const cached = this.#pages.get(`${file.name} ${first}`);
      if (cached) return [cached];
      const rowsPerPage = file.rows / summary.keys.length;
      const count = Math.max(wanted, rows === Infinity ? 1 : Math.floor(rows / rowsPerPage));
      const end = countWhile(summary.keys, (key) => key < range.to);
      return this.#pageFetches.run(
        `${file.name} ${first}`,
        () =>
          this.#fetchPages(file, summary, first, Math.min(first + Math.min(count, MAX_PAGES_AT_ONCE), end)),
        (pages) =>
          pages.forEach((page, offset) =>
            this.#pages.set(`${file.name} ${first + offset}`, page, weightOf(page)),
          ),
      );
    });
  }

  /** All of the run, past the cache, which a merge would only empty. */
  wholeCursor(run: Run): Cursor {
    const range = { from: "", to: `${run.at(-1)?.last}\0` };
    return this.#cursor(run, range, undefined, (file, summary, first) =>
      this.#fetchPages(file, summary, first, Math.min(first + MAX_PAGES_AT_ONCE / 2, summary.keys.length)),
    );
  }

  /** Over the rows of the families, as `scanEach` takes them. Each page that has any is fetched once. */
  familiesCursor(run: Run, families: readonly string[]): Cursor {
    let fileIndex = fileIndexOf(run, families[0] ?? "");
    const cursor: Cursor = {
      page: [],
      at: 0,
      turn: async () => {
        const file = run[fileIndex++];
        if (!file) return false;
        const inFile = families.slice(
          countWhile(families, (family) => isBefore(family, file.first)),
          countWhile(families, (family) => family <= file.last),
        );
        [cursor.page, cursor.at] = [inFile.length > 0 ? await this.#rowsOf(file, inFile) : [], 0];
        return inFile.length > 0 || families.at(-1)! > file.last;
      },
    };
    return cursor;
  }

  clear(): void {
    this.#summaries.clear();
    this.#pages.clear();
  }

  #cursor(
    run: Run,
    { from, to }: KeyRange,
    hash: number | undefined,
    fetch: (file: RunFile, summary: Summary, first: number, wanted: number) => Promise<Page[]>,
  ): Cursor {
    let fileIndex = fileIndexOf(run, from);
    let summary: Summary | undefined;
    let pageIndex = 0;
    let fetched: Page[] = [];
    let wanted = 1;
    const cursor: Cursor = {
      page: [],
      at: 0,
      turn: async () => {
        if (summary && pageIndex === summary.keys.length) [summary, fileIndex] = [undefined, fileIndex + 1];
        const file = run[fileIndex];
        if (!file || file.first >= to) return false;
        if (!summary) {
          summary = this.#summaries.get(file.name) ?? (await this.#fetchSummary(file));
          if (hash !== undefined && !mayHold(summary.filter, hash)) return false;
          pageIndex = Math.max(0, countWhile(summary.keys, (key) => key <= from) - 1);
        }
        if (summary.keys[pageIndex]! >= to) return false;
        if (fetched.length === 0) {
          fetched = (await fetch(file, summary, pageIndex, wanted)).slice();
          wanted *= 2;
        }
        const page = fetched.shift()!;
        pageIndex++;
        cursor.page = page;
        cursor.at = page[0]! < from ? 2 * countLeading(page.length / 2, (row) => page[2 * row]! < from) : 0;
        return true;
      },
    };
    return cursor;
  }

  async #rowsOf(file: RunFile, families: readonly string[]): Promise<Page> {
    const summary = this.#summaries.get(file.name) ?? (await this.#fetchSummary(file));
    const found = await mapConcurrently(spansOf(summary, families), SPANS_AT_ONCE, async ({ first, end }) => {
      // Pages that lie side by side are cheap to fetch again, and so many that they would only empty the cache.
      const isAlone = end - first === 1;
      const cached = isAlone ? this.#pages.get(`${file.name} ${first}`) : undefined;
      const pages = cached ? [cached] : await this.#fetchPages(file, summary, first, end);
      if (isAlone && !cached) this.#pages.set(`${file.name} ${first}`, pages[0]!, weightOf(pages[0]!));
      return pages.map((page) => rowsIn(page, families));
    });
    return ([] as Page).concat(...found.flat());
  }

  #fetchSummary({ name, summary: [offset, index], size }: RunFile): Promise<Summary> {
    const path = this.prefix + name;
    const fetch = async (): Promise<Summary> => {
      const bytes = asBuffer(await this.chunks.read(path, { offset, length: size - offset }));
      return decodeSummary(this.envelope.readSection(bytes, { name: path, position: 0, index }), path);
    };
    return this.#summaryFetches.run(name, fetch, (summary) =>
      this.#summaries.set(name, summary, size - offset + summary.keys.length * STRING_BYTES),
    );
  }

  async #fetchPages(
    file: RunFile,
    { keys, positions, indexes }: Summary,
    first: number,
    end: number,
  ): Promise<Page[]> {
    const path = this.prefix + file.name;
    const offset = positions[first]!;
    const length = (positions[end] ?? file.summary[0]) - offset;
    if (length <= 0) throw damaged(path, "its summary lists a page beyond itself");
    const bytes = asBuffer(await this.chunks.read(path, { offset, length }));
    const cursor = { name: path, position: 0, index: indexes[first]! };
    return Array.from({ length: end - first }, (_, at) =>
      decodePage(this.envelope.readSection(bytes, cursor), path, keys[first + at]!, keys[first + at + 1]),
    );
  }
}

export function missingRun(prefix: string, cause: unknown): Error {
  return damaged(prefix, `a run is missing (${messageOf(cause)})`);
}

function fileIndexOf(run: Run, key: string): number {
  return countWhile(run, ({ last }) => last < key);
}

/** Whether all of the family's keys are. */
function isBefore(family: string, key: string): boolean {
  return family < key && !key.startsWith(family);
}

/** The pages that may have rows of the families, with neighbours joined. */
function spansOf({ keys, filter }: Summary, families: readonly string[]): { first: number; end: number }[] {
  const spans: { first: number; end: number }[] = [];
  let [page, taken] = [0, 0];
  for (const family of families) {
    while (page + 1 < keys.length && keys[page + 1]! <= family) page++;
    let end = page + 1;
    while (end < keys.length && keys[end]!.startsWith(family)) end++;
    if (end <= taken || !mayHold(filter, hashFamily(family))) continue;
    for (taken = Math.max(taken, page); taken < end; taken++) {
      const last = spans.at(-1);
      if (last?.end === taken && taken - last.first < MAX_PAGES_AT_ONCE) last.end++;
      else spans.push({ first: taken, end: taken + 1 });
    }
  }
  return spans;
}

function rowsIn(page: Page, families: readonly string[]): Page {
  const rows: Page = [];
  let next = countWhile(families, (family) => isBefore(family, page[0]!));
  for (let at = 0; at < page.length && next < families.length; ) {
    const key = page[at]!;
    if (key.startsWith(families[next]!)) rows.push(key, page[at + 1]!);
    else if (families[next]! < key) {
      next++;
      continue;
    }
    at += 2;
  }
  return rows;
}

function weightOf(page: Page): number {
  let bytes = 0;
  for (const text of page) bytes += STRING_BYTES + (text?.length ?? 0);
  return bytes;
}
