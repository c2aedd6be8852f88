import { mkdtempSync, readFileSync, rmSync, statfsSync } from "node:fs";
import { availableParallelism } from "node:os";
import { dirname, resolve } from "node:path";
import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";

const SOURCE = /(?<=\/packages\/[^/]+\/)src(?=\/)/;

/** Whether Linux has a folder in memory that may hold programs, with room for all that the tests write. */
function hasMemoryFolder() {
  if (process.platform !== "linux") return false;
  if (!/ \/dev\/shm tmpfs rw(?!.*noexec)/.test(readFileSync("/proc/mounts", "utf8"))) return false;
  const { bavail, bsize } = statfsSync("/dev/shm");
  return Math.min(bavail * bsize, process.availableMemory()) > 6 * 2 ** 30;
}

/** Vitest may kill a worker before that has removed its files, and in memory they must not stay. */
function memoryFolder() {
  const folder = mkdtempSync("/dev/shm/tests-");
  process.once("exit", () => rmSync(folder, { recursive: true, force: true, maxRetries: 3 }));
  return folder;
}

/** For `npm test`. The service tests use the disk, and may need the machine's certificates to install things. */
const quick = {
  // A killed process leaves the same files there as on a disk, and a sync costs nothing.
  ...(!process.env.TMPDIR && hasMemoryFolder() && { TMPDIR: memoryFolder() }),
  // Both shorten the start of each process that a test spawns. Node 20 has no compile cache.
  NODE_EXTRA_CA_CERTS: "",
  NODE_COMPILE_CACHE: resolve(import.meta.dirname, "node_modules/.cache/compiled"),
};

/** A fresh clone has no times of earlier runs. Vitest then goes by size, and would leave these short files to run alone at the end. */
const TAKES_MINUTES = /\/install-(git|clone|tarballs)\.services\./;

class LongestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    const rank = ({ moduleId }: TestSpecification) => (TAKES_MINUTES.test(moduleId) ? 0 : 1);
    return (await super.sort(files)).sort((a, b) => rank(a) - rank(b));
  }
}

export default defineConfig({
  plugins: [
    {
      // A test names a source file, and gets what was built from it.
      name: "built",
      enforce: "pre",
      resolveId(specifier, importer = "") {
        const path = specifier.startsWith(".") ? resolve(dirname(importer), specifier) : "";
        return SOURCE.test(path) ? path.replace(SOURCE, "dist") : undefined;
      },
    },
  ],
  test: {
    env: { AWS_EC2_METADATA_DISABLED: "true" },
    // Node runs the build much faster than what Vite makes of it. The listener is left out, since a test spies on a module of it.
    server: { deps: { external: [/\/packages\/(?!kafka-server)[^/]+\/dist\//] } },
    restoreMocks: true,
    unstubEnvs: true,
    // Many tests wait for a disk or a process, so this is not one fewer than the cores, as it is by default.
    maxWorkers: Math.min(availableParallelism() + 1, 4),
    sequence: { sequencer: LongestFirst },
    testTimeout: 180_000,
    hookTimeout: 120_000,
    expect: { poll: { timeout: 30_000 } },
    projects: [
      {
        extends: true,
        test: {
          name: "node",
          env: quick,
          include: ["{packages/*/test,test}/**/*.test.ts"],
          exclude: ["**/*.{services,alone}.test.ts", "**/node_modules/**"],
          // Loading and compiling the packages again for each file would take a third of the run.
          isolate: false,
        },
      },
      // These change what a whole process shares, such as its timers.
      {
        extends: true,
        test: { name: "node-alone", env: quick, include: ["{packages/*/test,test}/**/*.alone.test.ts"] },
      },
      {
        extends: true,
        test: {
          name: "services",
          include: ["{packages/*/test,test}/**/*.services.test.ts"],
          exclude: ["test/cluster/**", "**/node_modules/**"],
        },
      },
      // After the rest, since three nodes and their storage need the whole machine to keep their short leases.
      {
        extends: true,
        test: { name: "cluster", include: ["test/cluster/*.services.test.ts"], sequence: { groupOrder: 1 } },
      },
    ],
  },
});
