import { mkdirSync, mkdtempSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { freePorts, repositoryRoot, startProcess, temporaryDirectory } from "../support/index.js";

/**
 * Runs in an empty directory, whose parent has the packages installed. Gives that parent. They are this checkout's, or
 * those of the project `installedIn`.
 */
export async function runAsUser(program, fileName, source, { args = [], env = {}, installedIn = "" } = {}) {
  const project = installedIn ? mkdtempSync(join(installedIn, "example-")) : temporaryDirectory();
  const cwd = join(project, "work");
  mkdirSync(cwd);
  if (!installedIn) symlinkSync(join(repositoryRoot, "node_modules"), join(project, "node_modules"));
  writeFileSync(join(project, fileName), source);
  const PATH = join(project, "node_modules/.bin") + delimiter + process.env.PATH;
  const running = startProcess(program, [join(project, fileName), ...args], { cwd, env: { PATH, ...env } });
  onTestFinished(() => void running.child.kill());
  running.child.stdin.end();
  const { code, stdout, stderr } = await running.exited;
  expect(code, stderr).toBe(0);
  return { project, stdout };
}

const PREAMBLE = `set -e
outputs=$(dirname "$0")
background=()
# What npx would run, without the half second that it takes to start.
npx() { "$@"; }
stop() {
  for group in "\${background[@]}"; do
    kill -- "-$group" 2>/dev/null || true
    wait "$group" || true
    # npx ends before the server that it started has flushed.
    local deadline=$((SECONDS + 20))
    while ((SECONDS < deadline)) && kill -0 -- "-$group" 2>/dev/null; do sleep 0.05; done
  done
}
trap stop EXIT
awaitLine() {
  local deadline=$((SECONDS + 45))
  until grep -qF -- "$1" "$outputs/background"; do
    if ((SECONDS > deadline)); then echo "Never printed: $1" >&2; cat "$outputs/background" >&2; exit 1; fi
    sleep 0.05
  done
}
touch "$outputs/background"`;

const quoted = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

function shellFor({ step, code, line }) {
  switch (step.kind) {
    case "file":
      return `mkdir -p "$(dirname ${step.name})"; printf %s ${quoted(code)} >${step.name}`;
    case "command":
      return `{\n${code}} >"$outputs/${line}.out"`;
    case "background":
      // A process group of its own, which is stopped before those that were started earlier.
      return `set -m; {\n${code}} >>"$outputs/background" 2>&1 &
        set +m; background=($! "\${background[@]}"); awaitLine ${quoted(step.until)}`;
    default:
      return code.replace(/^.+$/gm, (text) => `awaitLine ${quoted(text)}`);
  }
}

/** Follows a page's steps in one shell, with free ports in place of the usual ones. `functions` may stand in for its commands. */
export async function followSteps({ name, fences }, { env = {}, installedIn = "", functions = "" } = {}) {
  const [http, kafka] = (await freePorts(2)).map(String);
  const steps = fences.filter(({ step }) => step);
  const script = [PREAMBLE, installedIn ? "unset -f npx" : "", functions, ...steps.map(shellFor)].join("\n");
  const { project } = await runAsUser(
    "bash",
    "example.sh",
    script.replace(/\b(4437|9092)\b/g, (port) => (port === "4437" ? http : kafka)),
    { installedIn, env: { ...env, TIERLINE_SERVER_PORT: http, no_proxy: "127.0.0.1" } },
  );
  for (const command of steps.filter(({ step }) => step.kind === "command")) {
    const next = fences[fences.indexOf(command) + 1];
    if (next?.language !== "text" || next.lead.trim() !== "") continue;
    const printed = readFileSync(join(project, `${command.line}.out`), "utf8");
    expect(printed.trimEnd(), `${name}:${next.line}`).toBe(next.code.trimEnd());
  }
}
