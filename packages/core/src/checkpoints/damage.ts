import { invalidArgument, TierlineError } from "../base/errors.js";

type Reason = "body-invalid" | "sequence-number-missing" | "sequence-number-invalid";

const INT64_LIMIT = 2n ** 63n;

/** For a strategy's `decode`. The store adds the blob's name and the next step. */
export function damage(
  reason: Reason,
  problem: string,
  details: Record<string, unknown> = {},
): TierlineError {
  return new TierlineError("CHECKPOINT_DAMAGED", problem, { details: { reason, ...details } });
}

function isSequenceNumber(value: unknown): boolean {
  return typeof value === "bigint" && value >= -1n && value < INT64_LIMIT;
}

export function checkSequenceNumber(value: bigint): void {
  if (isSequenceNumber(value)) return;
  throw invalidArgument("A checkpoint's sequenceNumber must be a bigint from -1 to 2^63-1.");
}

/** `undefined` for -2^63, which .NET stores when it was given only an offset. */
export function parseSequenceNumber(text: string): bigint | undefined {
  const value = /^-?\d{1,19}$/.test(text) ? BigInt(text) : undefined;
  if (value === -INT64_LIMIT) return undefined;
  if (!isSequenceNumber(value)) {
    const shown = JSON.stringify(text.slice(0, 40));
    throw damage(
      "sequence-number-invalid",
      `its sequence number ${shown} is not a whole number from -1 to 2^63-1`,
    );
  }
  return value;
}
