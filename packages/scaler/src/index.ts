export {
  type Demand,
  decideScale,
  type Observation,
  type ScaleDecision,
  type ScaleReason,
} from "./decision.js";
export { LagMonitor, type MonitorOptions, type Poll } from "./monitor.js";
export type { ScalePolicy } from "./policy.js";
export type { LagBackends } from "./query.js";
export { type ScalerOptions, type ScalerServer, startScaler } from "./server.js";
export {
  type EventHubClient,
  eventHubsLag,
  kafkaLag,
  type LagReport,
  type LagSource,
  type PartitionReading,
  topicLag,
} from "./sources.js";
export { type ScaleEvent, type ScaleWorkersOptions, scaleWorkers } from "./supervisor.js";
export type { Vote } from "./vote.js";
