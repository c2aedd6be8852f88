import { mapConcurrently } from "../base/async.js";
import { type Row, type RowSource, scanEach } from "./rows.js";

/** Few enough that the rows of one scan are garbage before the collector would promote them. */
const FAMILIES_PER_SCAN = 1024;
const SCANS_AT_ONCE = 2;

/** Gives `take` the rows of each family that has any, each as of one moment. See `RowSource.scanEach`. */
export async function visitFamilies(
  source: RowSource,
  families: readonly string[],
  take: (rows: Row[], index: number) => void,
): Promise<void> {
  const order = families.map((_, index) => index).sort((a, b) => (families[a]! < families[b]! ? -1 : 1));
  const slices = Array.from({ length: Math.ceil(order.length / FAMILIES_PER_SCAN) }, (_, at) =>
    order.slice(at * FAMILIES_PER_SCAN, (at + 1) * FAMILIES_PER_SCAN),
  );
  await mapConcurrently(slices, SCANS_AT_ONCE, async (slice) => {
    const sorted = slice.map((index) => families[index]!);
    const rows = await scanEach(source, sorted);
    for (let [next, at] = [0, 0]; next < sorted.length; next++) {
      const start = at;
      const family = sorted[next]!;
      while (at < rows.length && rows[at]![0].startsWith(family)) at++;
      if (at > start) take(rows.slice(start, at), slice[next]!);
    }
  });
}
