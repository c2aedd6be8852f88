import { invalidArgument } from "@tierline/core/internal";
import { z } from "zod";

/** For a number in a query. */
export const count = z
  .string()
  .regex(/^\d{1,16}$/, "must be a whole number, 0 or more")
  .transform(Number);

export function parse<Schema extends z.ZodType>(schema: Schema, input: unknown): z.output<Schema> {
  const { data, error } = schema.safeParse(input);
  if (!error) return data;
  const problems = error.issues
    .slice(0, 3)
    .map(({ path, message }) => (path.length > 0 ? `${path.join(".")}: ${message}` : message));
  throw invalidArgument(`Correct the request. ${problems.join("; ")}.`);
}
