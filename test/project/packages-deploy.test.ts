import { readFileSync } from "node:fs";
import { join } from "node:path";
import { openStore } from "@tierline/core";
import { silentLogger as logger } from "@tierline/core/internal";
import { createMetrics, startServer } from "@tierline/server";
import { expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import { workspaces } from "../../scripts/workspaces.js";
import { counts, eventually, only, work } from "../queues/support.js";
import { repositoryRoot, temporaryDirectory } from "../support/index.js";

const read = (file) => readFileSync(join(repositoryRoot, "deploy", file), "utf8");

/** Some series begin only with their first event, so this server has answered a request, lost a job and seen a group. */
async function scrape() {
  const metrics = createMetrics({ process: true });
  const store = await openStore({ dataDir: temporaryDirectory(), metrics, logger });
  const server = await startServer(store, { port: 0, metrics, logger });
  onTestFinished(() => server.close().then(() => store.close()));
  const topic = await store.createTopic("t");
  await (await work(topic, () => {})).stop();
  await topic.reset("g", "latest");
  await topic.appendBatch(["dropped", "done"]);
  await (await store.openStream("topics/t/0")).truncate(1);
  const worker = await work(topic, () => {});
  await eventually(() => counts(topic)).toEqual(only({ dropped: 1 }));
  await worker.stop();
  await topic.reset("plain", "earliest");
  await (await fetch(`${server.url}/readyz`)).text();
  return (await fetch(`${server.url}/metrics`)).text();
}

test("the alerts name only metrics and labels that the server exports", async () => {
  const series = (await scrape()).match(/^\w\S*/gm);
  const rules = parse(read("alerts.yaml")).groups.flatMap((group) => group.rules);
  const metricsOf = ({ expr }) => expr.match(/\b(tierline|nodejs|process)_\w+/g) ?? [];
  expect(rules.filter((rule) => metricsOf(rule).length === 0)).toMatchObject([{ alert: "TierlineDown" }]);
  for (const rule of rules) {
    const used = JSON.stringify(rule).match(/(?<=\$labels\.)\w+|\w+(?==~?\\")/g) ?? [];
    // Prometheus adds these two.
    const labels = used.filter((label) => label !== "job" && label !== "instance");
    for (const metric of metricsOf(rule)) {
      const found = series.find((line) => line.split("{")[0] === metric);
      expect(found, metric).toBeDefined();
      for (const label of labels) expect(found).toMatch(new RegExp(`[{,]${label}="`));
    }
  }
});

test("the Dockerfile packs the CLI and every package that its commands load", () => {
  const packed = /for name in ([a-z -]+) \$/.exec(read("Dockerfile"))[1].split(" ");
  const { declared } = workspaces().find(({ folder }) => folder === "cli");
  const needed = Object.keys(declared).flatMap((name) => /^@tierline\/(.+)/.exec(name)?.[1] ?? []);
  expect(new Set(packed)).toEqual(new Set(["cli", ...needed]));
});
