import { isolated } from "../harness.js";

const workloads = new URL("append/workloads.js", import.meta.url);
/** Ten times the work may take ten times as long, and a fifth more for noise. */
const LINEAR = { atMost: 12 };

/** @param {import("../harness.js").Bench} bench */
export default async function (bench) {
  const grow = async (title, workload, parameter, usualSize) => {
    const size = bench.quick ? usualSize / 10 : usualSize;
    const at = (factor) => isolated(workloads, workload, { [parameter]: size * factor });
    const { usual, tenfold } = await bench.compare(
      `${size} and ${size * 10} ${title}`,
      { usual: at(1), tenfold: at(10) },
      { rounds: 1 },
    );
    const growth = (figure, bound) =>
      bench.target(`${title}: growth of ${figure}`, tenfold[figure] / usual[figure], bound);
    growth("writeSeconds", LINEAR);
    growth("peakRssMB", LINEAR);
    return growth;
  };
  (await grow("streams", "quietStreams", "streams", 10_000))("reopenSeconds", LINEAR);
  (await grow("GiB in one stream", "oneLongStream", "gibibytes", 2))("readSeconds", { atMost: 11 });
  (await grow("flushes", "manyFlushes", "flushes", 10_000))("reopenSeconds", { atMost: 2 });
}
