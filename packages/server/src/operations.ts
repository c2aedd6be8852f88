import { type StoreStatus, TierlineError } from "@tierline/core";
import type { FastifyInstance } from "fastify";
import { GroupLagGauges } from "./group-lag.js";
import { fatalProblem } from "./health.js";
import type { Services } from "./http/services.js";
import type { PrometheusMetrics } from "./metrics.js";

/** Probes and metrics. */
export function serveOperations(app: FastifyInstance, services: Services, metrics: PrometheusMetrics): void {
  const { accessOf, readers, placement } = services;
  const { store } = services.unguarded;
  const open = { config: { public: true }, exposeHeadRoute: true };

  app.get("/healthz", open, async () => {
    // A node opens a failed shard again by itself.
    const problem = placement ? undefined : fatalProblem(await store.status());
    if (!problem) return { status: "ok" };
    throw new TierlineError(
      "SERVER_UNAVAILABLE",
      `The store takes no appends until it is opened again (${problem.code}). Restart the server.`,
      { retryable: true },
    );
  });

  app.get("/readyz", open, async () => {
    // A node's readiness is its own: one node's death must not take the others out of service.
    const { writable, readOnly, problem }: Partial<StoreStatus> = placement
      ? { writable: placement.isReady() }
      : await store.status();
    if (writable || readOnly) return { status: "ready" };
    // Anyone may ask, so the answer has the problem's code but not its message, which may name a bucket.
    throw new TierlineError(
      "SERVER_UNAVAILABLE",
      `The store takes no appends now${problem ? ` (${problem.code})` : ""}. The console and the log say why.`,
      { retryable: true },
    );
  });

  const lag = new GroupLagGauges(services);
  app.addHook("onClose", async () => lag.close());
  app.get("/metrics", async (request, reply) => {
    accessOf(request).permit?.demandAll("read", "see the metrics");
    await lag.refresh();
    reply.type("text/plain; version=0.0.4; charset=utf-8");
    return metrics.render();
  });

  const removeGauge = metrics.gauge(
    { name: "tierline_http_readers", help: "Reads that are waiting for records or streaming them." },
    () => readers.count,
  );
  app.addHook("onClose", async () => removeGauge());
  countResponses(app, metrics);
}

function countResponses(app: FastifyInstance, metrics: PrometheusMetrics): void {
  const counters = new Map<string, { add(amount: number): void }>();
  app.addHook("onResponse", ({ method }, { statusCode }, done) => {
    const key = `${method} ${statusCode}`;
    const counter =
      counters.get(key) ??
      metrics.counter({
        name: "tierline_http_responses_total",
        help: "HTTP responses sent.",
        labels: { method, status: String(statusCode) },
      });
    counters.set(key, counter);
    counter.add(1);
    done();
  });
}
