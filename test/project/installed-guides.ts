import { mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, test } from "vitest";
import { debianProgram } from "../support/debian.js";
import { repositoryRoot } from "../support/index.js";
import { documents, guides } from "./documents.js";
import { emptyProject, env, install, succeed } from "./installs.js";
import { followSteps } from "./run-example.js";

const installation = documents.find(({ name }) => name === "docs/reference/installation.md");
const bundling = installation.fences.find(({ code }) => code.includes("esbuild"));
const addons = /^npm install (.*)/m.exec(bundling.code)[1].split(" ");
// These two are as that page says.
const UNBUNDLED = ["@tierline/server", "@tierline/scaler", "@tierline/kafka-server", "@tierline/kafka"];
const FLAGS = [
  "--bundle --platform=node --format=esm",
  ...["@node-rs/crc32", "snappy", ...UNBUNDLED].map((name) => `--external:${name}`),
  `--banner:js='import { createRequire as requireFrom } from "node:module"; const require = requireFrom(import.meta.url);'`,
];

/** Each `node FILE` runs a bundle of that file, from a folder that cannot see what went into it. */
const bundlingShell = (project, folder) => `
node() {
  "${repositoryRoot}/node_modules/.bin/esbuild" "$1" --outfile="${folder}/$1" --log-level=error ${FLAGS.join(" ")}
  command node "${folder}/$1" "\${@:2}"
}
npx() { "${project}/node_modules/.bin/$1" "\${@:2}"; }`;

/** The steps of a guide, and as steps of its own each program that stands alone. */
function partsOf({ name, fences }) {
  const programs = fences.filter(({ language, step }) => language === "js" && !step);
  const asSteps = ({ code, line }) => [
    { step: { kind: "file", name: "example.mjs" }, code, line },
    { step: { kind: "command" }, code: "node example.mjs\n", line },
  ];
  return [{ name, fences }, ...programs.map((program) => ({ name, fences: asSteps(program) }))];
}

const runsProgram = ({ fences }) => fences.some(({ step, code }) => step && /^node /m.test(code));

/** Runs the `tierline add` of a guide's text, for each package that its programs import. */
async function addPackages({ prose, fences }, project) {
  for (const [, name] of prose.matchAll(/`npx tierline add (\S+)`/g)) {
    if (fences.some(({ code }) => code.includes(`from "${name}"`)))
      await succeed(project, "npx", "tierline", "add", name);
  }
}

/** Follows every guide in a project that will have Tierline installed: as it is written, and with its programs bundled. */
export function testGuides(project) {
  const options = { installedIn: project, env };
  const bundles = emptyProject();

  beforeAll(async () => {
    for (const program of ["kcat", "curl", "openssl"]) await debianProgram([program], [program]);
    await install(bundles, ...addons);
    mkdirSync(join(bundles, "node_modules/@tierline"));
    for (const name of UNBUNDLED)
      symlinkSync(join(project, "node_modules", name), join(bundles, "node_modules", name));
  });

  // What a guide adds stays in the project, so the guides that need only the plain install go first.
  const adds = ({ prose }) => Number(prose.includes("`npx tierline add "));
  for (const guide of guides.toSorted((a, b) => adds(a) - adds(b))) {
    describe(guide.name, () => {
      const parts = partsOf(guide);
      beforeAll(() => addPackages(guide, project));

      test("works as it is written", async () => {
        for (const part of parts) await followSteps(part, options);
      });

      if (!parts.some(runsProgram)) return;
      test("works with its programs bundled", async () => {
        for (const part of parts.filter(runsProgram))
          await followSteps(part, { ...options, functions: bundlingShell(project, bundles) });
      });
    });
  }
}
