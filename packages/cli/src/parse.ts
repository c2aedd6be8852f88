import { flag, ignore, nearestName, sameName } from "@tierline/core/internal";
import yargs, { type Argv } from "yargs";
import manifest from "../package.json" with { type: "json" };
import type { CliFlags } from "./cli.js";
import { type Command, type CommandEntry, usage } from "./command.js";
import { COMMANDS } from "./commands/index.js";
import { CLIENT_FLAGS, type Flags, GENERAL_FLAGS, STORE_FLAGS } from "./flags.js";
import { kebabCase } from "./format.js";

export interface Invocation extends CliFlags {
  command: Command<never>;
  values: Record<string, unknown>;
}

/** How far the words led: to a command, or to a list that the next word should have been in. */
type Choice = { path: string[] } & ({ command: Command<never> } | { entries: readonly CommandEntry[] });

const COMMON_FLAGS = { ...GENERAL_FLAGS, ...STORE_FLAGS };
const BINDING_HINT =
  'A binding\'s options are flags too, such as --filesystem.root. "tierline bindings" lists them.';
const STORE_HINT =
  '"tierline --help" lists the store\'s options, such as --data-dir and --storage-implementation.';

/** Resolves to text when there is only help or the version to show. Loads no code but the chosen command's. */
export async function parseArguments(argv: readonly string[]): Promise<Invocation | string> {
  let choice = { path: [], entries: COMMANDS } as Choice;
  const tree = addCommands(parser(argv, COMMON_FLAGS), COMMANDS, [], {
    argv,
    choose: (next) => (choice = next),
  });
  // Flags are judged once the command's own are known.
  const {
    _: words,
    "--": rest,
    help,
    version,
  } = await tree
    .fail(ignore)
    .parseAsync()
    .catch((error: Error) => {
      throw error.name === "YError" ? usageError(`${error.message}.`, choice.path) : error;
    });
  if (version) return manifest.version;
  if (words[0] === "help") return parseArguments(["--help", ...argv.toSpliced(argv.indexOf("help"), 1)]);
  const { path } = choice;
  if ("command" in choice) return help ? tree.getHelp() : invocation(argv, choice.command, path);

  const word = words[path.length]?.toString();
  const names = choice.entries.map(({ name }) => name);
  if (word !== undefined)
    throw usageError(`There is no command ${JSON.stringify(word)}.${suggestion(word, names)}`, path);
  const [next = "-"] = (rest ?? []) as string[];
  if (!next.startsWith("-")) {
    // As in `npx tierline -- ls`: the command's name is no argument.
    return parseArguments(argv.toSpliced(argv.indexOf("--"), 2, next, "--"));
  }
  if (path.length === 0) tree.group(Object.keys(STORE_FLAGS), "Store options:");
  if (help || argv.length === 0) return tree.getHelp();
  throw usageError(`A command is missing: one of ${names.join(", ")}.`, path);
}

function addCommands(
  parent: Argv,
  entries: readonly CommandEntry[],
  above: string[],
  { argv, choose }: { argv: readonly string[]; choose: (choice: Choice) => void },
): Argv {
  for (const entry of entries) {
    const path = [...above, entry.name];
    parent.command(entry.name, entry.describe, async (child) => {
      child.epilogue(STORE_HINT);
      if ("subcommands" in entry) {
        choose({ path, entries: entry.subcommands });
        if (!entry.subcommands.some(({ name }) => argv.includes(name))) hideFlags(child, STORE_FLAGS);
        return addCommands(child, entry.subcommands, path, { argv, choose });
      }
      const command = await entry.load();
      choose({ path, command });
      const own = ownFlags(command);
      hideFlags(child, { ...STORE_FLAGS, ...(command.withoutServer && CLIENT_FLAGS) }, own);
      const usage = [...path, ...(command.arguments ?? []).map(argumentLabel)].join(" ");
      return child
        .options(own)
        .group(Object.keys(own), "This command's options:")
        .usage(`Usage: $0 ${usage} [options]\n\n${entry.describe}`);
    });
  }
  if (above.length === 0) parent.epilogue(BINDING_HINT);
  return parent.usage(`Usage: ${["$0", ...above].join(" ")} COMMAND [options]`);
}

/** A command may have a flag of the same name, as the archive has `--compression`. */
function hideFlags(help: Argv, flags: Flags, own: Flags = {}): void {
  for (const name in flags) if (!own[name]) help.hide(name);
}

function invocation(argv: readonly string[], command: Command<never>, path: string[]): Invocation {
  const own = ownFlags(command);
  const flags = { ...COMMON_FLAGS, ...own };
  const reader = parser(argv, flags).fail((message) => {
    throw usageError(`${message.replace(/\s+/g, " ").replace(/\.$/, "")}.`, path);
  });
  const { _: words, $0: _program, "--": rest = [], ...found } = reader.parseSync();
  const { defaulted } = reader.parsed as unknown as { defaulted: Record<string, true> };
  if (command.withoutServer && found.url !== undefined)
    throw usageError(
      "This command works on the storage itself. Give the storage's options instead of --url.",
      path,
    );

  const values: Record<string, unknown> = {};
  const givenFlags: Record<string, unknown> = {};
  const storeFlags: Record<string, unknown> = {};
  for (const [name, all] of Object.entries(found)) {
    const options = Object.hasOwn(flags, name) ? flags[name] : undefined;
    if (!options && !name.includes(".")) {
      const hint = suggestion(name, Object.keys(flags), "--");
      throw usageError(`There is no flag ${name.length === 1 ? "-" : "--"}${name}.${hint}`, path);
    }
    const repeats = options?.array === true || options?.type === "array" || name === "binding-paths";
    const value: unknown = Array.isArray(all) && !repeats ? all.at(-1) : all;
    found[name] = value;
    if (Object.hasOwn(own, name)) {
      values[name] = values[name.replace(/-(.)/g, (_, letter: string) => letter.toUpperCase())] = value;
      if (!defaulted[name]) givenFlags[name] = value;
    } else if (Object.hasOwn(CLIENT_FLAGS, name)) storeFlags[`client.${name}`] = value;
    else if (!Object.hasOwn(GENERAL_FLAGS, name)) storeFlags[name] = value;
  }
  const given = [...words.slice(path.length), ...(rest as string[])].map(String);
  Object.assign(values, bindArguments(command, values, given, path));
  const file = found.config as string | undefined;
  return { command, values, json: found.json === true, file, givenFlags, storeFlags };
}

function parser(argv: readonly string[], flags: Flags): Argv {
  // @types/yargs lacks this method.
  const fresh = yargs(spellOut(argv, flags)) as Argv & { usageConfiguration(configuration: object): Argv };
  return (
    fresh
      .usageConfiguration({ "hide-types": true })
      .scriptName("tierline")
      .locale("en")
      // yargs' own would take a stream named `help` for a request.
      .help(false)
      .version(false)
      .wrap(Math.min(110, process.stdout.columns || 110))
      .parserConfiguration({
        "boolean-negation": false,
        "camel-case-expansion": false,
        "dot-notation": false,
        "greedy-arrays": false,
        "parse-numbers": false,
        "parse-positional-numbers": false,
        "populate--": true,
        "strip-aliased": true,
      })
      .options(flags)
  );
}

function ownFlags({ flags = {} }: Command<never>): Flags {
  return Object.fromEntries(Object.entries(flags).map(([name, options]) => [kebabCase(name), options]));
}

function argumentLabel(name: string): string {
  const label = kebabCase(name.replace(/\?$/, "")).toUpperCase();
  return /\W$/.test(name) ? `[${label}]` : label;
}

/** Not yargs' positionals, which would reinterpret a stream named `-` or `"quoted"`. */
function bindArguments(
  { arguments: names = [], argumentFlags = {} }: Command<never>,
  flags: Record<string, unknown>,
  words: string[],
  path: string[],
): Record<string, unknown> {
  const rest = [...words];
  const values = names.map((name) => {
    if (name.endsWith("...")) return [name.slice(0, -3), rest.splice(0)];
    const key = name.replace(/\?$/, "");
    const flagged = argumentFlags[key] && flags[argumentFlags[key]];
    if (flagged) return [key, flagged];
    if (rest.length === 0 && !name.endsWith("?"))
      throw usageError(`${argumentLabel(name)} is missing.`, path);
    return [key, rest.shift()];
  });
  if (rest.length > 0)
    throw usageError(
      `There are too many arguments for "${[...path, ...names.map(argumentLabel)].join(" ")}".`,
      path,
    );
  return Object.fromEntries(values);
}

function usageError(problem: string, words: readonly string[]): Error {
  return usage(`${problem} See "${["tierline", ...words].join(" ")} --help".`);
}

function suggestion(name: string, known: string[], prefix = ""): string {
  const nearest = nearestName(name, known);
  return nearest === undefined ? "" : ` Did you mean ${prefix}${nearest}?`;
}

/** yargs would read `--takeover=yes` as false, and `--readOnly orders` as a flag with a value. */
function spellOut(argv: readonly string[], flags: Flags): string[] {
  const end = argv.includes("--") ? argv.indexOf("--") : argv.length;
  return argv.map((word, index) => {
    const [, written = "", value] = (index < end && /^--([^=]+)(?:=(.*))?$/s.exec(word)) || [];
    const name = sameName(written, Object.keys(flags));
    if (name === undefined) return word;
    if (value === undefined) return `--${name}`;
    if (flags[name]?.type !== "boolean") return `--${name}=${value}`;
    const { data } = flag.safeParse(value);
    if (data === undefined) throw usageError(`--${name} must be true or false.`, []);
    return `--${name}=${data}`;
  });
}
