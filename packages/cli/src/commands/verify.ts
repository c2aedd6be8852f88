import { TierlineError, type VerifyReport, verifyStore } from "@tierline/core";
import { defineCommand } from "../command.js";
import { count, formatBytes } from "../format.js";
import { CONCURRENCY_FLAG, noteUntiered, toolOptions } from "../tools.js";

function findings({ damagedShards, damagedRanges, damagedChunks, orphans }: VerifyReport) {
  return [
    ...damagedShards.map(({ shard, reason }) => ({
      found: "damaged metadata",
      name: `shard ${shard}`,
      detail: reason,
    })),
    ...damagedRanges.map(({ stream, from, resumeFrom, reason }) => ({
      found: "damaged stream",
      name: stream,
      detail: `records ${from} to ${resumeFrom - 1} cannot be read; resume from ${resumeFrom} (${reason})`,
    })),
    ...damagedChunks.map(({ name, reason }) => ({
      found: "damaged chunk",
      name,
      detail: reason.replace(name, "it"),
    })),
    ...orphans.map(({ name, size }) => ({
      found: "orphan",
      name,
      detail: `${formatBytes(size)} that no stream uses`,
    })),
  ];
}

export default defineCommand({
  flags: CONCURRENCY_FLAG,
  withoutServer: true,
  async run({ concurrency }, cli) {
    const report = await verifyStore(await cli.config(), toolOptions(cli, concurrency));
    const rows = findings(report);
    if (!cli.json && rows.length > 0) await cli.table(rows, ["found", "name", "detail"]);
    if (!report.ownerClosed) noteUntiered(cli, "this store", "were not checked");
    await cli.report(
      `Checked ${count(report.streams, "stream")}, ${count(report.records, "record")} and ${count(report.chunks, "chunk")} (${formatBytes(report.bytes)})${report.ok ? ": no damage" : ""}.`,
      report,
    );
    if (report.ok) return;
    throw new TierlineError(
      "DATA_DAMAGED",
      "The store is damaged. Whatever is not named can still be read; restore the rest from a backup.",
    );
  },
});
