import { mapConcurrently } from "../base/async.js";
import { type Row, type RowSource, scanEach, withPrefix } from "./rows.js";

/** Few enough that the rows of one scan are garbage before the collector would promote them. */
const FAMILIES_PER_SCAN = 1024;
/** Or memory would follow the size of the families, such as the extents of long streams. */
const ROWS_PER_SCAN = 32 * FAMILIES_PER_SCAN;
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
    for (let next = 0; next < sorted.length; ) {
      const rows = await scanEach(source, sorted.slice(next), ROWS_PER_SCAN);
      const cutAt = rows[ROWS_PER_SCAN - 1]?.[0];
      for (let [at, isCut] = [0, false]; next < sorted.length && !isCut; next++) {
        const start = at;
        const family = sorted[next]!;
        while (at < rows.length && rows[at]![0].startsWith(family)) at++;
        isCut = cutAt?.startsWith(family) === true;
        const whole = isCut ? await source.scan(withPrefix(family)) : rows.slice(start, at);
        if (whole.length > 0) take(whole, slice[next]!);
      }
    }
  });
}
