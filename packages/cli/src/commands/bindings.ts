import { type BindingInfo, StorageLoader, TierlineError } from "@tierline/core";
import type { SettingsReview } from "@tierline/core/binding";
import {
  describeOptions,
  loadBindingPaths,
  messageOf,
  type OptionInfo,
  connectStorage,
  redact,
  withDeadline,
} from "@tierline/core/internal";
import type { Cli } from "../cli.js";
import { defineCommand, usage } from "../command.js";
import { count, formatTable, kebabCase, printable } from "../format.js";

const REVIEW_TIMEOUT_MS = 30_000;

type Description = BindingInfo & { options?: OptionInfo[]; problem?: string };

export default defineCommand({
  arguments: ["test?", "name?"],
  withoutServer: true,
  async run({ test, name }, cli) {
    if (test === undefined) return listBindings(cli);
    if (test === "test") return testBinding(name, cli);
    throw usage('Run either "tierline bindings" or "tierline bindings test NAME".');
  },
});

/** Works whatever `storageImplementation` says, since this is where people look when it is wrong. */
async function listBindings(cli: Cli): Promise<void> {
  const loader = new StorageLoader({ bindingPaths: await loadBindingPaths(cli.sources) });
  const describe = async (info: BindingInfo): Promise<Description> => {
    try {
      const { creator, directory, packageName } = await loader.load(info.name);
      if (directory !== info.directory)
        return { ...info, problem: `Hidden by the binding of that name in ${packageName}.` };
      return { ...info, options: describeOptions(creator) };
    } catch (error) {
      return { ...info, problem: messageOf(error) };
    }
  };
  const bindings = await Promise.all((await loader.list()).map(describe));
  await (cli.json ? cli.print(bindings) : cli.write(bindings.map(formatBinding).join("\n")));
}

function formatBinding({ name, aliases, packageName, version = "", options, problem }: Description): string {
  const title = `${name}${aliases.length > 0 ? ` (also ${aliases.join(", ")})` : ""}  ${packageName} ${version}`;
  const notes = (option: OptionInfo): string[] => [
    ...(option.required ? ["required"] : []),
    ...(option.secret ? ["secret"] : []),
    ...(option.default === undefined || option.secret ? [] : [`default ${JSON.stringify(option.default)}`]),
  ];
  const body = options?.length
    ? formatTable(options, [
        { header: "option", value: ({ key }) => `--${name}.${kebabCase(key)}` },
        {
          header: "meaning",
          value: (option) =>
            [option.description, ...notes(option).map((note) => `[${note}]`)].join(" ").trim(),
        },
      ])
    : `${printable(problem ?? (options ? "It has no options." : "It does not list its options."))}\n`;
  return `${printable(title.trim())}\n${body.replace(/^(?=.)/gm, "  ")}`;
}

async function testBinding(name: string | undefined, cli: Cli): Promise<void> {
  const { runConformance } = await import("@tierline/core/testing");
  const options = await cli.config(name === undefined ? {} : { "storage-implementation": name });
  // Read-only skips the write probe: the kit has more to say about a binding that fails it.
  const storage = await connectStorage({ ...options, readOnly: true }, { probe: true });
  cli.defer(() => storage.close());
  const progress = cli.progress(`Testing ${storage.name}`, undefined, "checks");
  const outcome = await runConformance(storage.bare, {
    signal: cli.signal,
    onResult: () => progress.advance(1),
  });
  progress.done();
  const { warnings, unread } = await reviewSettings(storage, cli.signal);
  for (const result of outcome.results) result.message &&= redact(result.message, storage.secrets);
  await (cli.json
    ? cli.print({ ...outcome, warnings, unread })
    : cli.table(outcome.results, [
        "status",
        "name",
        { header: "detail", value: ({ message }) => message ?? "" },
      ]));
  for (const warning of warnings) cli.note(`Warning: ${printable(warning)}`);
  if (unread.length > 0) {
    cli.note(`These settings could not be read, so check them yourself: ${printable(unread.join(", "))}.`);
  }
  if (outcome.passed) return cli.note(`The ${storage.name} binding conforms.`);
  const failed = outcome.results.filter(({ status }) => status === "failed").length;
  throw new TierlineError(
    "CONFORMANCE_FAILED",
    `The ${storage.name} binding failed ${count(failed, "check")}. Keep no store on it until they pass.`,
  );
}

/** It only advises, so a review that fails or hangs does not fail the test. */
async function reviewSettings(
  { factory, context, secrets }: Awaited<ReturnType<typeof connectStorage>>,
  signal: AbortSignal,
): Promise<SettingsReview> {
  const limit = { clock: context.clock, timeoutMs: REVIEW_TIMEOUT_MS, what: "The review", signal };
  const clean = (texts: string[] = []) => texts.map((text) => redact(text, secrets));
  try {
    const review = await withDeadline(limit, async (signal) => factory.reviewSettings?.({ signal }));
    return { warnings: clean(review?.warnings), unread: clean(review?.unread) };
  } catch (error) {
    signal.throwIfAborted();
    return { warnings: [], unread: clean([`all (${messageOf(error)})`]) };
  }
}
