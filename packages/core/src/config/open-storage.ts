import { withDeadline } from "../base/async.js";
import { type Context, createContext } from "../base/context.js";
import { hasCode, messageOf, TierlineError } from "../base/errors.js";
import { createLogger, type Logger } from "../base/logger.js";
import type { ChunkStorage } from "../chunks/contract.js";
import { guardChunkStorage } from "../chunks/guard.js";
import { cleanError, redact, redactData } from "../chunks/redact.js";
import { parseBindingOptions, secretsOf } from "../loader/binding-options.js";
import { filesystemBinding } from "../loader/built-in.js";
import type { StorageFactory } from "../loader/contract.js";
import { isOptions, type Options } from "../loader/option-tree.js";
import { invalidOptions, parseOptions, unknownOption } from "../loader/schema.js";
import { answersTo, bindingNames, type LoadedBinding, StorageLoader } from "../loader/storage-loader.js";
import { defaultRoot, type FindStore, noteRoot, refuseVanishedStore } from "./known-store.js";
import { type StoreOptions, storeOptions } from "./options.js";
import { probeReading, probeWriting } from "./probe.js";
import type { StoreSettings } from "./settings.js";

/** What `openStorage` gives: a binding that is ready for use, without a store on it. */
export interface OpenedStorage {
  /** The binding's own name, whichever alias or letter case chose it. */
  name: string;
  settings: StoreSettings;
  context: Context;
  /** With argument checks, deadlines, retries and metrics. */
  chunks: ChunkStorage;
  factory: StorageFactory;
  close(this: void): Promise<void>;
}

/** Options that are used up here, and so are not among the store's settings. */
const FOR_OPENING = [
  "storageImplementation",
  "bindings",
  "bindingPaths",
  "storageTimeoutMs",
  "storageAttempts",
  "logLevel",
  "logger",
  "metrics",
  "clock",
  "random",
] as const;
const OPERATIONS = ["create", "read", "stat", "list", "delete"] as const;

/** Validates the options, loads the binding, and proves that its storage is fit for use. Needs no store. */
export async function openStorage(options: StoreOptions = {}): Promise<OpenedStorage> {
  const { name, settings, context, chunks, factory, close } = await connectStorage(options, { probe: true });
  return { name, settings, context, chunks, factory, close };
}

/** The store's own settings, without loading a binding. */
export function resolveSettings(options: StoreOptions): StoreSettings {
  return validate(options).settings;
}

function validate(options: StoreOptions) {
  if (typeof options !== "object" || options === null) {
    throw invalidOptions("options", [{ path: [], message: "must be an object" }]);
  }
  const given = Object.entries(options).filter(([, value]) => value !== undefined);
  const isOwn = ([key]: [string, unknown]): boolean => Object.hasOwn(storeOptions.shape, key);
  const parsed = parseOptions(storeOptions, Object.fromEntries(given.filter(isOwn)), "options");
  const kept = Object.entries(parsed).filter(([key]) => !FOR_OPENING.some((used) => used === key));
  const own = Object.fromEntries(kept) as Omit<typeof parsed, (typeof FOR_OPENING)[number]>;
  const settings: StoreSettings = { shards: undefined, encryption: undefined, ...own };
  return { parsed, settings, sections: given.filter((entry) => !isOwn(entry)) };
}

/**
 * `bare` is the binding without the guard, for the conformance kit; its errors may hold the `secrets`. Whoever goes on
 * to open a store gives `findStore`, so that nothing is written where that store has vanished.
 */
export async function connectStorage(
  options: StoreOptions,
  { probe, findStore }: { probe: boolean; findStore?: FindStore },
): Promise<OpenedStorage & { bare: ChunkStorage; secrets: string[] }> {
  const { parsed, settings, sections } = validate(options);
  const { storageTimeoutMs: timeoutMs, storageAttempts: attempts } = parsed;
  const context = createContext({ ...parsed, logger: parsed.logger ?? createLogger(parsed.logLevel) });
  const loader = new StorageLoader(parsed);
  const binding = await loader.load(parsed.storageImplementation);
  const { name, creator } = binding;
  const written = await optionsFor(binding, sections, loader);
  const unused = sections.find(([key]) => !answersTo(binding, key));
  if (unused && options.storageImplementation === undefined) {
    context.logger.warn(
      {},
      `There are options for ${unused[0]}, but storageImplementation is not set, so ${name} is used.`,
    );
  }
  if (creator === filesystemBinding) written.root ??= defaultRoot(settings.dataDir);
  const config = await parseBindingOptions(creator, written);
  const secrets = [...secretsOf(creator, written), ...secretsOf(creator, config)];

  /** One deadline for all the tries of a first contact, so that a silent endpoint fails soon. */
  const promptly = <T>(work: (signal: AbortSignal) => T | Promise<T>): Promise<T> =>
    withDeadline({ clock: context.clock, timeoutMs, what: name }, async (signal) => work(signal)).catch(
      (error: unknown) => {
        if (!hasCode(error, "TIMEOUT")) throw cleanError(error, `Opening the ${name} storage`, secrets);
        const message = `The ${name} storage did not answer in ${timeoutMs} ms. Check its address and the network, or raise storageTimeoutMs.`;
        throw new TierlineError("STORAGE_UNAVAILABLE", message, { retryable: true });
      },
    );

  const factory = await promptly(() =>
    creator.createFactory(config, { logger: withoutSecrets(context.logger, secrets) }),
  );
  let closing: Promise<void> | undefined;
  const close = (): Promise<void> =>
    (closing ??= (async () => factory?.close?.())().catch((error: unknown) => {
      throw cleanError(error, `Closing the ${name} storage`, secrets);
    }));
  try {
    requireMethods(name, "createFactory", factory, ["createChunkStorage"]);
    const bare = await promptly(() => factory.createChunkStorage());
    requireMethods(name, "createChunkStorage", bare, OPERATIONS);
    const chunks = guardChunkStorage(bare, { context, binding: name, timeoutMs, attempts, secrets });
    if (probe) {
      await promptly((signal) => probeReading(chunks, bare.listPage !== undefined, signal));
      if (!settings.readOnly) {
        const root = creator === filesystemBinding ? (config as { root: string }).root : undefined;
        if (findStore) await refuseVanishedStore({ name, chunks, settings, root }, findStore);
        await probeWriting(chunks, name, context);
        if (findStore && root !== undefined) await noteRoot(settings, root);
      }
    }
    return { name, settings, context, chunks, factory, close, bare, secrets };
  } catch (error) {
    await close().catch((failure: unknown) => context.logger.warn({ binding: name }, messageOf(failure)));
    throw error;
  }
}

/** Other bindings' options may stay in place, so that switching storage is one key. Anything else is a mistake. */
async function optionsFor(
  binding: LoadedBinding,
  sections: [string, unknown][],
  loader: StorageLoader,
): Promise<Options> {
  const others = sections.filter(([key]) => !answersTo(binding, key));
  const names = others.length > 0 ? await bindingNames(loader) : [];
  const problems = others
    .filter(([key]) => !names.some((name) => name.toLowerCase() === key.toLowerCase()))
    .map(([key]) => ({
      path: [] as string[],
      message: unknownOption(key, [...Object.keys(storeOptions.shape), ...names]),
    }));
  const options: Options = {};
  for (const [key, value] of sections.filter(([key]) => answersTo(binding, key))) {
    if (isOptions(value)) Object.assign(options, value);
    else problems.push({ path: [key], message: "must be a set of options" });
  }
  if (problems.length > 0) throw invalidOptions("options", problems);
  return options;
}

function requireMethods(binding: string, maker: string, made: unknown, methods: readonly string[]): void {
  const missing = methods.filter((method) => typeof Object(made)[method] !== "function");
  if (missing.length === 0) return;
  throw new TierlineError(
    "BINDING_INVALID",
    `What the ${binding} binding's ${maker} returned lacks ${missing.join(", ")}. Correct the binding, or tell its author.`,
  );
}

function withoutSecrets(logger: Logger, secrets: readonly string[]): Logger {
  const method = (level: keyof Logger) => (fields: object, message: string) =>
    logger[level]((redactData(fields, secrets) ?? {}) as object, message && redact(message, secrets));
  return { debug: method("debug"), info: method("info"), warn: method("warn"), error: method("error") };
}
