import type { LagQuery } from "@tierline/scaler/toolkit";

export const STRATEGY_HELP = "native, blobMetadata, azureFunction, goSdk, dapr, legacy or auto";

/** Which lag `lag` and `scale` measure. */
export const queryFlags = {
  topic: { type: "string", describe: "A Tierline or Kafka topic" },
  hub: { type: "string", describe: "An event hub" },
  group: { type: "string", describe: "The consumer group; on Event Hubs, $Default by default" },
  source: { type: "string", describe: "tierline, kafka or eventhubs; by default the other flags tell" },
  strategy: { type: "string", describe: `The layout of checkpoints in the binding: ${STRATEGY_HELP}` },
  namespace: { type: "string", describe: "The namespace in the checkpoints' names" },
  partitions: { type: "string", describe: "Only these, such as 0,2,5-7" },
  offsetResetPolicy: {
    type: "string",
    describe: "Where Kafka consumers start without a commit: earliest or latest",
  },
} as const;

export function queryOf(flags: Partial<Record<keyof typeof queryFlags, string>>): LagQuery {
  return {
    source: flags.source,
    topic: flags.topic,
    eventHubName: flags.hub,
    consumerGroup: flags.group,
    checkpointStrategy: flags.strategy,
    eventHubNamespace: flags.namespace,
    partitionLimitation: flags.partitions,
    offsetResetPolicy: flags.offsetResetPolicy,
  };
}
