import { TierlineError } from "../base/errors.js";
import { foldName, sameName } from "../loader/names.js";
import { keysOf, type OptionTree } from "../loader/option-tree.js";
import { NEVER_EMPTY, readConfigFile } from "./file.js";

/** Where options are read from. Flags override variables, which override the file. */
export interface ConfigSources {
  /** JSON, YAML or `.properties`. By default, the file that `TIERLINE_CONFIG` names, if any. */
  file?: string;
  /** By default, `process.env`. */
  env?: Readonly<Record<string, string | undefined>>;
  /** By the flag's name without its dashes: `{ "data-dir": "/data", "s3.bucket": "events" }`. */
  flags?: Readonly<Record<string, unknown>>;
}

/** One key and its value, as written. */
export interface Setting {
  source: "file" | "properties" | "variable" | "flag";
  /** A variable's name is one part. */
  parts: string[];
  value: unknown;
}

export const VARIABLE_PREFIX = "TIERLINE_";

/** Later settings beat earlier ones. An empty variable counts as unset. */
export async function readSettings({
  env = process.env,
  file = env.TIERLINE_CONFIG?.trim() || undefined,
  flags = {},
}: ConfigSources): Promise<Setting[]> {
  const { isProperties, entries } =
    file === undefined ? { isProperties: false, entries: [] } : await readConfigFile(file);
  checkNoneEmpty(env);
  const variables = Object.entries(env).flatMap(([name, value]): Setting[] =>
    value?.trim() ? [{ source: "variable", parts: [name], value: value.trim() }] : [],
  );
  const isOurs = ({ parts }: Setting): boolean => parts[0]?.startsWith(VARIABLE_PREFIX) ?? false;
  return [
    ...entries.map(
      ([parts, value]): Setting => ({ source: isProperties ? "properties" : "file", parts, value }),
    ),
    ...variables.filter((variable) => !isOurs(variable)),
    ...variables.filter(isOurs),
    ...Object.entries(flags).flatMap(([name, value]): Setting[] =>
      value === undefined ? [] : [{ source: "flag", parts: name.split("."), value }],
    ),
  ];
}

function checkNoneEmpty(env: NonNullable<ConfigSources["env"]>): void {
  const guarded = NEVER_EMPTY.map((key) => VARIABLE_PREFIX + key.replaceAll(".", ""));
  const empty = Object.keys(env).find((name) => env[name]?.trim() === "" && sameName(name, guarded));
  if (empty) throw new TierlineError("INVALID_CONFIG", `${empty} is empty. Give it a value, or unset it.`);
}

function camelCase(text: string): string {
  return text.replace(/[-_]+(.)/g, (_, letter: string) => letter.toUpperCase());
}

/**
 * Where a setting belongs among the options, in their own spelling. What the tree does not know is kept, so that
 * validation can name it. `undefined` for a variable that is not under any of the tree's keys.
 */
export function pathOf({ source, parts }: Setting, tree: OptionTree): string[] | undefined {
  if (source !== "variable") return keyPath(parts, tree, source === "flag" ? camelCase : (part) => part);
  const [name = ""] = parts;
  return name.startsWith(VARIABLE_PREFIX)
    ? variablePath(name.slice(VARIABLE_PREFIX.length).toLowerCase().split("_"), tree)
    : undefined;
}

function keyPath([part, ...rest]: string[], tree: OptionTree, spell: (part: string) => string): string[] {
  if (part === undefined) return [];
  // A file may spell `filesystem.root` as one key. Where keys are free, as key ids are, a dot is part of the key.
  if (tree.properties && part.includes(".")) return keyPath([...part.split("."), ...rest], tree, spell);
  const key = sameName(part, keysOf(tree));
  if (key === undefined) return [part, ...rest].map(spell);
  return [key, ...keyPath(rest, tree.properties?.[key] ?? {}, spell)];
}

/** Underscores separate both words and levels, so the known keys decide. Beyond them, two underscores go down a level. */
function variablePath(words: string[], tree: OptionTree): string[] | undefined {
  for (let count = words.length; count > 0; count--) {
    const key = keysOf(tree).find((known) => foldName(known) === words.slice(0, count).join(""));
    if (key === undefined) continue;
    const rest = words.slice(count);
    if (rest.length === 0) return [key];
    const branch = tree.properties?.[key] ?? {};
    if (branch.properties || branch.additionalProperties) {
      return [key, ...(variablePath(rest, branch) ?? rest.join("_").split("__").map(camelCase))];
    }
  }
  return undefined;
}
