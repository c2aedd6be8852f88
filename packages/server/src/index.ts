export { type NodeOptions, startNode } from "./cluster/node.js";
export { streamNameOf } from "./http/names.js";
export { createMetrics, type PrometheusMetrics } from "./metrics.js";
export type { ServerOptions } from "./options.js";
export { checkAddressIsFree, createServer, type RunningServer, startServer } from "./server.js";
