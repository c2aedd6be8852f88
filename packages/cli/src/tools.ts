import { type ParityReport, TierlineError, type ToolOptions } from "@tierline/core";
import type { Cli } from "./cli.js";
import { textFlag } from "./command.js";
import { count } from "./format.js";
import { wholeNumber } from "./numbers.js";
import type { Progress } from "./terminal.js";

export const CONCURRENCY_FLAG = {
  concurrency: textFlag("Streams to work on at once [16]"),
} as const;

export const UNTIERED_FLAG = {
  "allow-untiered": {
    type: "boolean",
    describe: "Succeed although a writer crashed, or runs on another machine",
  },
} as const;

const LABELS = { verifying: "Verifying", copying: "Copying", comparing: "Comparing" };

/** Shows a line of progress for each phase in turn. */
export function toolOptions(cli: Cli, concurrency: string | undefined): ToolOptions {
  let shown: { phase: string; bytes: number; line: Progress } | undefined;
  return {
    concurrency: wholeNumber("concurrency", concurrency),
    signal: cli.signal,
    onProgress({ phase, doneBytes, totalBytes }) {
      if (shown?.phase !== phase) {
        shown?.line.done();
        shown = { phase, bytes: 0, line: cli.progress(LABELS[phase], totalBytes) };
      }
      shown.line.advance(doneBytes - shown.bytes);
      shown.bytes = doneBytes;
    },
  };
}

export function noteUntiered(cli: Cli, store: string, outcome: string): void {
  cli.note(
    `tierline: a writer has ${store} open, or did not close it. Records that are only in its local log ${outcome}. To include them, stop the writer, run "tierline flush" on that store, and run this again.`,
  );
}

export function logNotTiered(): TierlineError {
  return new TierlineError(
    "LOG_NOT_TIERED",
    'Acknowledged records may have been left out: a writer crashed, or runs on another machine. After a crash, run "tierline flush" with its data directory, then run this again. Beside a writer that runs elsewhere, pass --allow-untiered.',
  );
}

export async function requireParity(cli: Cli, { equal, differences }: ParityReport): Promise<void> {
  if (equal) return;
  if (!cli.json)
    await cli.table(differences, ["stream", { header: "first difference", value: (row) => row.message }]);
  throw new TierlineError(
    "STORES_DIFFER",
    `The stores differ in ${count(differences.length, "stream")}. Keep both until you know why; "tierline verify" shows whether either is damaged.`,
  );
}
