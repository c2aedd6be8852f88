import { homedir } from "node:os";
import { resolve } from "node:path";
import { z } from "zod";
import { TierlineError } from "../base/errors.js";
import { nearestName } from "./names.js";

const MILLISECONDS = { "": 1, ms: 1, s: 1000, m: 60_000, min: 60_000, h: 3_600_000, d: 86_400_000 };
const BYTES = {
  "": 1,
  b: 1,
  kb: 1e3,
  mb: 1e6,
  gb: 1e9,
  tb: 1e12,
  ki: 2 ** 10,
  mi: 2 ** 20,
  gi: 2 ** 30,
  ti: 2 ** 40,
  kib: 2 ** 10,
  mib: 2 ** 20,
  gib: 2 ** 30,
  tib: 2 ** 40,
};

/** `read` gives `undefined` for what it refuses. No message repeats the input, which may be a misplaced secret. */
function written<Input, Output>(expected: string, read: (input: unknown) => Output | undefined) {
  return z.custom<Input>().transform((input, context): Output => {
    const output = read(input);
    if (output !== undefined) return output;
    context.addIssue({
      code: "custom",
      message: input === undefined ? "is required" : `must be ${expected}`,
    });
    return z.NEVER;
  });
}

function readQuantity(input: unknown, units: Record<string, number>): number | undefined {
  if (typeof input !== "string" && typeof input !== "number") return undefined;
  const [, amount, unit = ""] =
    /^(\d[\d_]*(?:\.\d+)?|\.\d+)\s*([a-z]*)$/.exec(String(input).trim().toLowerCase()) ?? [];
  if (amount === undefined || !Object.hasOwn(units, unit)) return undefined;
  const value = Math.round(Number(amount.replaceAll("_", "")) * (units[unit] ?? Number.NaN));
  return Number.isSafeInteger(value) ? value : undefined;
}

/** `5s`, `250ms`, `1.5h`, or a number of milliseconds. For bounds, add `.pipe(z.number().min(1))`. */
export const duration = written<number | string, number>(
  "a duration, such as 250ms, 5s, 10m, 2h or 7d",
  (input) => readQuantity(input, MILLISECONDS),
);

/** `64MiB`, `1.5GB`, or a number of bytes. */
export const size = written<number | string, number>("a size, such as 4096, 512KiB, 64MiB or 2GB", (input) =>
  readQuantity(input, BYTES),
);

/** A boolean, or true/false, yes/no, on/off or 1/0 in any letter case. */
export const flag = written<boolean | string | number, boolean>("true or false", (input) => {
  if (typeof input === "object") return undefined;
  const word = String(input as string).trim();
  if (/^(true|yes|on|1)$/i.test(word)) return true;
  return /^(false|no|off|0)$/i.test(word) ? false : undefined;
});

/** A whole number, quoted or not. */
export const integer = written<number | string, number>("a whole number", (input) => {
  const isDigits = typeof input === "string" && /^\s*[+-]?\d[\d_]*(\.0+)?\s*$/.test(input);
  const value = isDigits ? Number(input.replaceAll("_", "")) : input;
  return typeof value === "number" && Number.isSafeInteger(value) ? value : undefined;
});

/** One of the values, in any letter case. */
export function choice<const Value extends string>(values: readonly Value[]) {
  return written<Value | (string & {}), Value>(`one of ${values.join(", ")}`, (input) =>
    values.find((value) => typeof input === "string" && value.toLowerCase() === input.trim().toLowerCase()),
  );
}

/** An array, or text with commas between the items. */
export const list = written<readonly string[] | string, string[]>("a list of text", (input) => {
  if (typeof input === "string") return input.split(",").flatMap((item) => item.trim() || []);
  return Array.isArray(input) && input.every((item) => typeof item === "string") ? input : undefined;
});

/** Made absolute. A leading `~` is the home directory, as it would be in a shell. */
export const path = written<string, string>("a path", (input) => {
  const text = typeof input === "number" ? String(input) : input;
  if (typeof text !== "string" || text === "" || text.includes("\0")) return undefined;
  return resolve(text.replace(/^~(?=$|\/)/, () => homedir()));
});

const KINDS: Record<string, string> = {
  string: "text",
  object: "a set of options",
  array: "a list",
  int: "a whole number",
  boolean: "true or false",
};

export function describeIssue(issue: z.core.$ZodRawIssue): string | undefined {
  switch (issue.code) {
    case "invalid_type":
      if (issue.input === undefined) return "is required";
      return `must be ${KINDS[issue.expected] ?? `a ${issue.expected}`}`;
    case "too_small":
      if (issue.origin === "number")
        return `must be ${issue.inclusive ? "at least" : "above"} ${issue.minimum}`;
      return issue.minimum === 1 ? "must not be empty" : undefined;
    case "too_big":
      return issue.origin === "number"
        ? `must be ${issue.inclusive ? "at most" : "below"} ${issue.maximum}`
        : undefined;
    case "unrecognized_keys": {
      const known = issue.inst instanceof z.ZodObject ? Object.keys(issue.inst.shape) : [];
      return issue.keys.map((key) => unknownOption(key, known)).join("; ");
    }
    default:
      return undefined;
  }
}

export function unknownOption(key: string, known: readonly string[]): string {
  const nearest = nearestName(key, known);
  return `has no option ${JSON.stringify(key)}${nearest === undefined ? "" : ` (did you mean ${nearest}?)`}`;
}

export interface Problem {
  path: readonly PropertyKey[];
  message: string;
}

export function invalidOptions(what: string, problems: readonly Problem[]): TierlineError {
  const keys = problems.map((problem) => problem.path.map(String).join("."));
  const sentences = problems.map(({ message }, index) => {
    const key = keys[index];
    if (/^(must|is|has|needs) /.test(message)) return `${key || "it"} ${message}`;
    return key ? `${key}: ${message}` : message;
  });
  const message = `Invalid ${what}: ${sentences.join("; ").replace(/\.$/, "")}. Correct that and try again.`;
  return new TierlineError("INVALID_CONFIG", message, { details: { keys } });
}

/** `what` names the whole, as in "s3 options". Use `z.strictObject`, so that a misspelt key is an error. */
export function parseOptions<Schema extends z.ZodType>(
  schema: Schema,
  input: unknown,
  what: string,
): z.output<Schema> {
  const result = schema.safeParse(input, { error: describeIssue });
  if (result.success) return result.data;
  throw invalidOptions(what, result.error.issues);
}
