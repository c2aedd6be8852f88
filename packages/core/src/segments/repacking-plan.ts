import { totalLength } from "../base/bytes.js";
import { isLogChunk } from "./log-chunks.js";
import type { ChunkRange, Extent, Segment } from "./segment-rows.js";

/** Ranges to be copied, one after the other, to one new place. */
export interface Move {
  segment: string;
  offset: number;
  sources: readonly ChunkRange[];
}

/** Fewer small extents in a row than this are not worth a rewrite. */
const MIN_RUN = 16;
/** An extent below this share of the rolling length is small. */
export const SMALL_SHARE = 1 / 8;
/** The same in a log chunk, where merging would undo the saving of having uploaded it once. By default, one block. */
export const SMALL_SHARE_IN_LOG = 1 / 128;
/** An extent is rewritten only into one this many times its size, so each byte moves only a few times. */
const MIN_GROWTH = 4;

/** Moves that copy no byte twice: a fork's extents follow its parent's to the copy, and need none of their own. */
export class Plan {
  readonly moves: Move[] = [];
  bytes = 0;
  readonly #claimed = new Set<string>();

  constructor(private readonly damagedChunks: ReadonlySet<string>) {}

  add(segment: string, offset: number, sources: readonly ChunkRange[]): void {
    const keys = sources.map(({ chunk, position, length }) => `${chunk} ${position} ${length}`);
    if (
      sources.some(({ chunk }) => this.damagedChunks.has(chunk)) ||
      keys.some((key) => this.#claimed.has(key))
    )
      return;
    for (const key of keys) this.#claimed.add(key);
    this.moves.push({ segment, offset, sources });
    this.bytes += totalLength(sources);
  }
}

function isSmallExtent({ chunk, length }: Extent, maxLength: number): boolean {
  return length < maxLength * (isLogChunk(chunk) ? SMALL_SHARE_IN_LOG : SMALL_SHARE);
}

/** Cheap enough to ask after each write. */
export function mayNeedMerging({ extents, maxLength }: Pick<Segment, "extents" | "maxLength">): boolean {
  if (extents.length < MIN_RUN) return false;
  // A write adds a small extent to the last run, or ends that run with a large one.
  return extents.slice(-MIN_RUN).some((extent) => isSmallExtent(extent, maxLength));
}

export function* runsToMerge(extents: readonly Extent[], maxLength: number): Generator<Extent[]> {
  if (extents.length < MIN_RUN) return;
  let run: Extent[] = [];
  let length = 0;
  for (const extent of extents) {
    const isSmall = isSmallExtent(extent, maxLength);
    if (!isSmall || length + extent.length > maxLength) {
      // A run that is full is merged for good, however short.
      yield* isSmall ? [run] : worthMerging(run, length);
      [run, length] = [[], 0];
    }
    if (isSmall) {
      run.push(extent);
      length += extent.length;
    }
  }
  yield* worthMerging(run, length);
}

/** The run without the leading extents that earlier merges made, if enough is left. */
function worthMerging(run: readonly Extent[], length: number): Extent[][] {
  let rest = length;
  const first = run.findIndex((extent) => {
    if (extent.length * MIN_GROWTH <= rest) return true;
    rest -= extent.length;
    return false;
  });
  return first >= 0 && run.length - first >= MIN_RUN ? [run.slice(first)] : [];
}
