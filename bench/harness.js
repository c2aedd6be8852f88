import assert from "node:assert/strict";
import { execFileSync, fork } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { temporaryDirectory } from "../test/support/temporary.js";

/**
 * @typedef {(setting: { directory: string, quick: boolean }) => Promise<Outcome>} Contender
 * @typedef {{ check: { expected: unknown, actual: unknown } } & Record<string, unknown>} Outcome
 * `check` compares what was written with what was read back. Every other field is a figure.
 */

/** The figures of a comparison that was left out. Whatever is computed from them is NaN too. */
const UNMEASURED = new Proxy({}, { get: () => Number.NaN });

/** What a suite's default export is given. */
export class Bench {
  /** @type {{ label: string, met: boolean }[]} */
  targets = [];
  /** @type {string[]} */
  compared = [];
  /** @type {string[]} */
  leftOut = [];

  /**
   * With `only`, a comparison runs if its title holds one of those texts.
   * @param {{ quick?: boolean, rounds?: number, only?: string[], print?: (line: string) => void }} options
   */
  constructor({ quick = false, rounds, only = [""], print = console.log }) {
    this.only = only;
    this.quick = quick;
    this.rounds = rounds;
    this.print = print;
  }

  /**
   * Runs the contenders in turn, each in a new directory, and gives the median of each figure by contender.
   * @param {string} title
   * @param {Record<string, Contender>} contenders
   * @param {{ rounds?: number, summary?: "worst" }} [options] A quick run has one round. "worst" gives the highest of each figure.
   * @returns {Promise<Record<string, Record<string, number>>>}
   */
  async compare(title, contenders, options = {}) {
    const isWanted = this.only.some((text) => title.includes(text));
    (isWanted ? this.compared : this.leftOut).push(title);
    if (!isWanted) return mapValues(contenders, () => UNMEASURED);
    const rounds = this.rounds ?? (this.quick ? 1 : (options.rounds ?? 3));
    const names = Object.keys(contenders);
    const samples = Object.fromEntries(names.map((name) => [name, {}]));
    this.print(`\n${title} (${rounds === 1 ? "one round" : `medians of ${rounds} rounds, with the range`})`);
    for (let round = 0; round < rounds; round++) {
      // Whoever goes first meets a rested disk, so they take turns.
      for (const name of names.map((_, index) => names[(index + round) % names.length])) {
        for (const [figure, value] of Object.entries(await this.#measure(name, contenders[name]))) {
          (samples[name][figure] ??= []).push(value);
        }
      }
    }
    const width = Math.max(...names.map((name) => name.length));
    for (const name of names) {
      const cells = Object.entries(samples[name]).map(([figure, values]) => `${figure} ${summarize(values)}`);
      this.print(`  ${name.padEnd(width)}  ${cells.join("; ")}`);
    }
    const summary = options.summary === "worst" ? (values) => Math.max(...values) : median;
    return mapValues(samples, (figures) => mapValues(figures, summary));
  }

  /**
   * A miss makes the run exit non-zero.
   * @param {string} label
   * @param {number} value
   * @param {{ atLeast: number } | { atMost: number }} bound
   */
  target(label, value, bound) {
    if (this.#restsOnLeftOut(value)) return;
    const isFloor = "atLeast" in bound;
    const limit = isFloor ? bound.atLeast : bound.atMost;
    const met = Number.isFinite(value) && (isFloor ? value >= limit : value <= limit);
    this.targets.push({ label, met });
    const wanted = `${isFloor ? "at least" : "at most"} ${format(limit)}`;
    this.print(`  ${met ? "met   " : "MISSED"}  ${label}: ${format(value)} (target: ${wanted})`);
  }

  /**
   * A figure with no target.
   * @param {string} label
   * @param {number} value
   */
  report(label, value) {
    if (!this.#restsOnLeftOut(value)) this.print(`          ${label}: ${format(value)}`);
  }

  /** @param {number} value */
  #restsOnLeftOut(value) {
    return this.leftOut.length > 0 && Number.isNaN(value);
  }

  /**
   * @param {string} name
   * @param {Contender} contender
   */
  async #measure(name, contender) {
    const directory = temporaryDirectory();
    try {
      const { check, ...figures } = await contender({ directory, quick: this.quick });
      assert.ok(check?.expected !== undefined, `${name} must return check: { expected, actual }.`);
      assert.deepEqual(check.actual, check.expected, `${name} did not read back what it wrote.`);
      for (const [figure, value] of Object.entries(figures)) {
        assert.ok(Number.isFinite(value), `${name} gave no number for ${figure}.`);
      }
      return figures;
    } finally {
      await rm(directory, { recursive: true, force: true });
      // Or the next contender would wait while the file system frees this one's blocks.
      execFileSync("sync");
    }
  }
}

/**
 * A contender that is a module's export, run in a process of its own, so that neither memory nor compiled code
 * carries over. It gets `parameters` beside the usual setting, and gains the figure `peakRssMB`.
 * @param {string | URL} moduleUrl
 * @param {string} exportName
 * @param {Record<string, unknown>} [parameters]
 * @param {{ oneCore?: boolean }} [options] `oneCore` pins all of its threads to one core, and needs Linux's taskset.
 * @returns {Contender}
 */
export function isolated(moduleUrl, exportName, parameters = {}, { oneCore = false } = {}) {
  return async (setting) => {
    const child = fork(new URL("contender.js", import.meta.url), {
      serialization: "advanced",
      ...(oneCore && { execPath: "taskset", execArgv: ["-c", firstAllowedCore(), process.execPath] }),
    });
    let outcome;
    child.once("message", (message) => {
      outcome = message;
    });
    child.send({ moduleUrl: String(moduleUrl), exportName, setting: { ...setting, ...parameters } });
    const [code, signal] = await once(child, "close");
    if (code !== 0 || !outcome) throw new Error(`${exportName} ended with ${signal ?? code} and no result.`);
    return outcome;
  };
}

function firstAllowedCore() {
  return /Cpus_allowed_list:\s*(\d+)/.exec(readFileSync("/proc/self/status", "utf8"))[1];
}

/**
 * The seconds that `work` takes.
 * @param {() => unknown} work
 */
export async function seconds(work) {
  const start = performance.now();
  await work();
  return (performance.now() - start) / 1000;
}

/**
 * Interpolates between neighbours.
 * @param {ArrayLike<number>} values
 * @param {number} fraction From 0 to 1.
 */
export function percentile(values, fraction) {
  const sorted = Float64Array.from(values).sort();
  const rank = (sorted.length - 1) * fraction;
  const below = sorted[Math.floor(rank)];
  return below + (sorted[Math.ceil(rank)] - below) * (rank % 1);
}

/** @param {ArrayLike<number>} values */
export function median(values) {
  return percentile(values, 0.5);
}

/** @param {number[]} values */
function summarize(values) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  return format(median(values)) + (low === high ? "" : ` (${format(low)} to ${format(high)})`);
}

/** @param {number} value */
function format(value) {
  const digits = Math.abs(value) < 1000 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 };
  return new Intl.NumberFormat("en-US", digits).format(value);
}

function mapValues(object, transform) {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, transform(value)]));
}
