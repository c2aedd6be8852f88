import { migrateStore, TierlineError } from "@tierline/core";
import { defineCommand, textFlag } from "../command.js";
import { count } from "../format.js";
import {
  CONCURRENCY_FLAG,
  logNotTiered,
  noteUntiered,
  requireParity,
  toolOptions,
  UNTIERED_FLAG,
} from "../tools.js";

const configFile = (describe: string) => ({ ...textFlag(describe), demandOption: true }) as const;

export default defineCommand({
  flags: {
    from: configFile("The configuration file of the store to copy"),
    to: configFile("The configuration file of the copy"),
    plaintext: { type: "boolean", describe: "Copy an encrypted store to a target that is not encrypted" },
    ...UNTIERED_FLAG,
    ...CONCURRENCY_FLAG,
  },
  withoutServer: true,
  async run({ from, to, plaintext, allowUntiered, concurrency }, cli) {
    const source = await cli.configFrom(from);
    // Of the store's flags only this one applies: it is consent for one run, and so belongs in no file.
    const target = {
      ...(await cli.configFrom(to)),
      ...(cli.sources.flags?.takeover === true && { takeover: true }),
    };
    const report = await migrateStore(source, target, {
      ...toolOptions(cli, concurrency),
      plaintext,
    });
    const { streams, copiedRecords, deletedStreams, unrelatedStreams, leftBehind, parity } = report;
    const { localLog, stranded, vanishedStreams, undecidedStreams, feedPositions, checkpointChunks } =
      leftBehind;
    const lines = [
      `Copied ${count(copiedRecords, "record")}; the source has ${count(streams, "stream")}.`,
      deletedStreams.length > 0 &&
        `Deleted ${count(deletedStreams.length, "stream")} that the source no longer has.`,
      unrelatedStreams.length > 0 &&
        `Kept ${count(unrelatedStreams.length, "stream")} that only the target has.`,
      vanishedStreams.length > 0 &&
        `Left out ${count(vanishedStreams.length, "stream")} that the source deleted meanwhile; run this again.`,
      undecidedStreams.length > 0 &&
        `Stopped before an undecided transaction in ${count(undecidedStreams.length, "stream")}.`,
      feedPositions.length > 0 &&
        `The target builds ${count(feedPositions.length, "feed")} anew. The positions of their groups are not copied.`,
      checkpointChunks > 0 &&
        `Left behind: ${count(checkpointChunks, "chunk")} under checkpoints/. Move them with "tierline checkpoints convert".`,
      "Only streams and topics are copied, not archive files or other objects beside the store.",
      parity.equal && `Parity holds over ${count(parity.records, "record")}.`,
    ];
    await cli.report(lines.filter(Boolean).join("\n"), report);
    if (stranded) noteUntiered(cli, "the source", "were not copied");
    else if (localLog)
      cli.note(
        "tierline: the source is in use, so the copy holds what its writer had tiered when this run began. The next run copies the rest.",
      );
    await requireParity(cli, parity);
    if (stranded && !allowUntiered) throw logNotTiered();
    if (undecidedStreams.length > 0)
      throw new TierlineError(
        "TRANSACTION_PENDING",
        "The copy stops before an undecided transaction, and may hold only a part of one. Run this again once the source's owner has decided it.",
      );
  },
});
