import { readdir, readFile, realpath } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { z } from "zod";
import { hasCode, TierlineError } from "../base/errors.js";

/** A binding as its package declares it. Nothing has been imported. */
export interface DeclaredBinding {
  name: string;
  aliases: string[];
  packageName: string;
  version: string | undefined;
  directory: string;
  modulePath: string;
}

const names = z.record(z.string(), z.string());
const manifestSchema = z.object({
  name: z.string().optional().catch(undefined),
  version: z.string().optional().catch(undefined),
  tierline: z
    .object({ bindings: names, aliases: names.default({}) })
    .optional()
    .catch(undefined),
  dependencies: names.catch({}),
  devDependencies: names.catch({}),
  optionalDependencies: names.catch({}),
  peerDependencies: names.catch({}),
});

/** The search passes through places that are absent or not ours. Any other failure must not pass for a missing binding. */
async function unlessOutOfReach<T>(reading: Promise<T>): Promise<T | undefined> {
  try {
    return await reading;
  } catch (error) {
    if (hasCode(error, "ENOENT", "ENOTDIR", "EISDIR", "ELOOP", "EACCES", "EPERM", "ERR_ACCESS_DENIED"))
      return undefined;
    throw error;
  }
}

async function readManifest(directory: string): Promise<z.output<typeof manifestSchema> | undefined> {
  const bytes = await unlessOutOfReach(readFile(join(directory, "package.json")));
  try {
    return bytes && manifestSchema.parse(JSON.parse(new TextDecoder().decode(bytes)));
  } catch {
    // Most packages have nothing to do with Tierline, so a malformed one must not stop the search.
    return undefined;
  }
}

async function entriesOf(directory: string): Promise<string[]> {
  return (await unlessOutOfReach(readdir(directory))) ?? [];
}

async function declaredIn(directory: string): Promise<DeclaredBinding[]> {
  const { name: packageName = directory, version, tierline } = (await readManifest(directory)) ?? {};
  if (!tierline) return [];
  return Object.entries(tierline.bindings).map(([name, module]) => ({
    name,
    aliases: Object.keys(tierline.aliases).filter((alias) => tierline.aliases[alias] === name),
    packageName,
    version,
    directory,
    modulePath: resolve(directory, module),
  }));
}

async function declaredInAll(directories: readonly string[]): Promise<DeclaredBinding[]> {
  const found: DeclaredBinding[] = [];
  for (const directory of directories) found.push(...(await declaredIn(directory)));
  return found;
}

async function packagesIn(directory: string): Promise<string[]> {
  const packages: string[] = [];
  for (const name of await entriesOf(directory)) {
    const path = join(directory, name);
    packages.push(...(name.startsWith("@") || name === "node_modules" ? await packagesIn(path) : [path]));
  }
  return packages;
}

/** A path is a binding's package, or a directory of packages. */
export async function bindingsAt(path: string): Promise<DeclaredBinding[]> {
  const own = await declaredIn(resolve(path));
  const found = own.length > 0 ? own : await declaredInAll(await packagesIn(resolve(path)));
  if (found.length > 0) return found;
  throw new TierlineError(
    "INVALID_CONFIG",
    `bindingPaths names ${resolve(path)}, which holds no binding. Give the directory of a package whose package.json has "tierline": { "bindings": { "NAME": "./module.js" } }.`,
  );
}

function ancestors(directory: string): string[] {
  return directory === dirname(directory) ? [directory] : [directory, ...ancestors(dirname(directory))];
}

/** The nearest project at or above the directory, and its dependencies, found as Node would find them. */
async function projectPackages(start: string): Promise<string[]> {
  for (const directory of ancestors(start)) {
    const manifest = await readManifest(directory);
    if (!manifest) continue;
    const { dependencies, devDependencies, optionalDependencies, peerDependencies } = manifest;
    const needed = Object.keys({
      ...dependencies,
      ...devDependencies,
      ...optionalDependencies,
      ...peerDependencies,
    });
    const places = ancestors(directory).map((place) => join(place, "node_modules"));
    const present = await Promise.all(places.map(entriesOf));
    const holds = (index: number, name: string): boolean =>
      present[index]?.includes(name.split("/")[0] ?? "") ?? false;
    return [
      directory,
      ...places.flatMap((place, index) =>
        needed.flatMap((name) => (holds(index, name) ? [join(place, name)] : [])),
      ),
    ];
  }
  return [];
}

async function conventionalPackages(modules: string): Promise<string[]> {
  const official = (await entriesOf(join(modules, "@tierline"))).filter((name) =>
    name.startsWith("binding-"),
  );
  const others = (await entriesOf(modules)).filter((name) => name.startsWith("tierline-binding-"));
  return [
    ...official.map((name) => join(modules, "@tierline", name)),
    ...others.map((name) => join(modules, name)),
  ];
}

/** The project's own, then those named by convention beside the project, the running program and core. */
export async function installedBindings(workingDirectory: string): Promise<DeclaredBinding[]> {
  const program = await realpath(process.argv[1] ?? "").then(dirname, () => workingDirectory);
  // A bundler may leave `import.meta.url` undefined.
  const core = import.meta.url ? dirname(fileURLToPath(import.meta.url)) : workingDirectory;
  const places = new Set([workingDirectory, program, core].flatMap(ancestors));
  const conventional = await Promise.all(
    [...places].map((place) => conventionalPackages(join(place, "node_modules"))),
  );
  const found = await declaredInAll([...(await projectPackages(workingDirectory)), ...conventional.flat()]);
  // As in Node, the nearest copy of a package hides the others.
  const nearest = (binding: DeclaredBinding) =>
    found.find(({ packageName }) => packageName === binding.packageName);
  return found.filter((binding) => nearest(binding)?.directory === binding.directory);
}

export async function coreVersion(): Promise<string | undefined> {
  return import.meta.url
    ? (await readManifest(fileURLToPath(new URL("../..", import.meta.url))))?.version
    : undefined;
}
