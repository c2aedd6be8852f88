import { compareStores } from "@tierline/core";
import { defineCommand } from "../command.js";
import { count } from "../format.js";
import {
  CONCURRENCY_FLAG,
  logNotTiered,
  noteUntiered,
  requireParity,
  toolOptions,
  UNTIERED_FLAG,
} from "../tools.js";

export default defineCommand({
  arguments: ["first", "second"],
  flags: { ...UNTIERED_FLAG, ...CONCURRENCY_FLAG },
  withoutServer: true,
  async run({ first, second, allowUntiered, concurrency }, cli) {
    const report = await compareStores(
      await cli.configFrom(first),
      await cli.configFrom(second),
      toolOptions(cli, concurrency),
    );
    if (report.sameStore) {
      cli.note(
        "tierline: both files name the same store, or a copy of its files. If you meant two stores, check their settings.",
      );
    }
    if (!report.ownerClosed) noteUntiered(cli, "one of the stores", "were not compared");
    await cli.report(
      `Compared ${count(report.streams, "stream")} and ${count(report.records, "record")}${report.equal ? ": no difference" : ""}.`,
      report,
    );
    await requireParity(cli, report);
    if (report.stranded && !allowUntiered) throw logNotTiered();
  },
});
