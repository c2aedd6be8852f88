// What another kind of topic shares with ours.
export { partitionLost } from "../checkpoints/native.js";
export { isOutgrown, outgrownForEver, Routes } from "./appender.js";
export { barriersOf } from "./barriers.js";
export { Consumer, type FullAssignment, type PartitionAccess, Subscriptions } from "./consumer.js";
export { deadLetterTopicOf, writeDeadLetter } from "./dead-letter.js";
export { partitionNames, TOPICS_PREFIX } from "./descriptor.js";
export { positionRow } from "./log-positions.js";
export {
  appendOptionsCheck,
  attemptCount,
  callback,
  checkGroupName,
  checkPartitionCount,
  checkTopic,
  checkTopicName,
  commitPastEnd,
  countLag,
  MAX_PARTITIONS,
  membershipShape,
  parseCreateOptions,
  parseGroupOptions,
  parseResetOptions,
  parseSubscribeOptions,
  planResetTo,
  type SubscribeSettings,
  topicNotFound,
} from "./options.js";
export { reportSkipped, toTopicRecords } from "./partition-reader.js";
export { QueuePull } from "./queue-pull.js";
export { Router } from "./routing.js";
export { partsOf, queueOf, type TopicParts } from "./stream-topic.js";
export { withTopics } from "./with-topics.js";
