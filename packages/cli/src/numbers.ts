import { integer } from "@tierline/core/internal";
import { usage } from "./command.js";

/** A flag's value as a whole number from 0. */
export function wholeNumber(flag: string, text: string): number;
export function wholeNumber(flag: string, text: string | undefined): number | undefined;
export function wholeNumber(flag: string, text: string | undefined): number | undefined {
  if (text === undefined) return undefined;
  const { data } = integer.safeParse(text);
  if (data !== undefined && data >= 0) return data;
  throw usage(
    `--${flag} is ${JSON.stringify(text)}. Give a whole number from 0 to ${Number.MAX_SAFE_INTEGER}.`,
  );
}
