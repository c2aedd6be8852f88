// npm run bench -- [SUITE...] [--only TEXT]... [--quick] [--rounds N] [--dir DIRECTORY]
import { mkdirSync, readdirSync } from "node:fs";
import { availableParallelism, cpus } from "node:os";
import { join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { Bench } from "./harness.js";

function refuse(message) {
  console.error(message);
  process.exit(2);
}

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    only: { type: "string", multiple: true },
    quick: { type: "boolean" },
    rounds: { type: "string" },
    dir: { type: "string" },
  },
});
if (!/^[1-9]\d*$/.test(values.rounds ?? "1")) refuse("--rounds takes a whole number, from 1.");

const suites = readdirSync(join(import.meta.dirname, "suites"))
  .filter((file) => file.endsWith(".js"))
  .map((file) => file.slice(0, -".js".length));
for (const name of positionals) {
  if (!suites.includes(name)) refuse(`There is no suite "${name}". Choose from: ${suites.join(", ")}.`);
}

// Contenders and servers all write under TMPDIR. The system's own may be in memory, where a sync is free.
process.env.TMPDIR = resolve(values.dir ?? join(import.meta.dirname, "../.cache/bench"));
mkdirSync(process.env.TMPDIR, { recursive: true });
process.env.AWS_EC2_METADATA_DISABLED = "true";
process.once("SIGINT", () => process.exit(130));

console.log(`Node ${process.version}, ${availableParallelism()} cores (${cpus()[0]?.model})`);
if (values.quick) console.log("A quick run: its figures are rough.");

const bench = new Bench({
  only: values.only,
  quick: values.quick,
  rounds: values.rounds && Number(values.rounds),
});
const broken = [];
for (const name of positionals.length > 0 ? positionals : suites) {
  console.log(`\n== ${name}`);
  try {
    await (await import(`./suites/${name}.js`)).default(bench);
  } catch (error) {
    console.error(error);
    broken.push(name);
  }
}

const unmatched = values.only?.find((text) => !bench.compared.some((title) => title.includes(text)));
if (unmatched !== undefined && broken.length === 0)
  refuse(`No comparison has "${unmatched}" in its title. These were left out:\n${bench.leftOut.join("\n")}`);

const missed = bench.targets.filter(({ met }) => !met);
console.log(`\nTargets: ${bench.targets.length - missed.length} met, ${missed.length} missed`);
for (const { label } of missed) console.log(`Missed: ${label}`);
for (const name of broken) console.log(`Did not finish: ${name}`);
process.exit(missed.length + broken.length > 0 ? 1 : 0);
