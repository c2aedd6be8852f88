import type { Context } from "../base/context.js";
import type { CheckpointStrategy } from "../checkpoints/contract.js";
import type { ChunkStorage } from "../chunks/contract.js";
import type { Duration, Size } from "../config/options.js";
import type {
  Bytes,
  Header,
  ReadOptions,
  RecordFields,
  RecordMarks,
  Retention,
  StreamStore,
} from "../streams/contract.js";
import type { TransactionStore } from "../transactions/contract.js";
import type { QueueCounts } from "../streams/queue-calls.js";

export type { QueueCounts };

/** A record to append to a topic, when it has more than a value. */
export interface TopicRecordFields extends RecordFields {
  /**
   * By default Kafka's hash of the key decides. Records without a key take turns, call by call.
   * That of a consumed record, which has an `offset`, is ignored: it tells where the record came from.
   */
  partition?: number;
}

/** What a topic's `append` takes: a value alone, or a record with its fields. */
export type TopicRecordInput = Bytes | TopicRecordFields;

/** Where a record lies in a topic. */
export interface RecordPosition {
  partition: number;
  /** Rises within a partition, but may have gaps. On a Tierline topic it is the sequence number. */
  offset: bigint;
}

/** Its bytes may be shared with other readers: copy them before changing them. */
export interface TopicRecord extends RecordPosition, RecordMarks {
  timestamp: number;
  key: Uint8Array | undefined;
  headers: readonly Header[];
  /** Empty for a tombstone. */
  value: Uint8Array;
  /** In a feed: the name of the stream that holds the record. */
  stream?: string;
  /** In a feed: the record's number in that stream. */
  sequenceNumber?: number;
}

/** The offsets at which a partition's records start and end. */
export interface PartitionBounds {
  partition: number;
  /** Of the earliest record that can be read. */
  firstOffset: bigint;
  /** One past the last record. */
  nextOffset: bigint;
}

/** How far a group is behind in one partition. */
export interface PartitionLag extends PartitionBounds {
  /** The next offset that the group will read; `undefined` if it has committed none. */
  committedOffset: bigint | undefined;
  /** Offsets from the first record that waits to the end, with any gaps between. `undefined` with `error`. */
  records: bigint | undefined;
  /** How long the first of them has waited; 0 when there is none. `undefined` on Kafka. */
  ageMs: number | undefined;
  /** Why the commit and the lag of this partition are unknown: CHECKPOINT_DAMAGED or CHECKPOINT_AHEAD. */
  error?: Error;
  /** Only for a queue, whose `records` and `ageMs` are of the jobs that are waiting or running. */
  queue?: QueueCounts;
}

/** Either end of a partition. */
export type StartPosition = "earliest" | "latest";

/** An offset, or a time: the first record whose timestamp is not earlier, or else the end. */
export type ResetTarget = StartPosition | bigint | Date;

/** Keeps a group's checkpoints and leases in a binding instead of the store's log. Not for Kafka. */
export interface ExternalCheckpoints {
  storage: ChunkStorage;
  /** `native` by default. */
  checkpointStrategy?: string | CheckpointStrategy;
  /** For the layouts that name an Event Hubs namespace. */
  namespace?: string;
}

/** Consecutive records of one partition, as an assignment reads them. */
export interface RecordBatch {
  /** May be empty, where only a gap was passed. */
  records: TopicRecord[];
  /** What to commit once these records, and all before them, are done. */
  nextOffset: bigint;
}

/** One consumer's turn on one partition. */
export interface Assignment {
  readonly group: string;
  readonly partition: number;
  /** Where reading starts: the group's committed position. */
  readonly startOffset: bigint;
  /** Aborts when the partition is wanted back. Start nothing new; finish or abandon the rest; commit; return. */
  readonly revoked: AbortSignal;
  /** Aborts, never before `revoked`, when another consumer may already have the partition. */
  readonly lost: AbortSignal;
  /** Call it once. Reads only as fast as it is pulled, and ends when `revoked` aborts. */
  batches(): AsyncIterable<RecordBatch>;
  /** Every record below `nextOffset` is done. Never rewinds. PARTITION_LOST for a former owner. */
  commit(nextOffset: bigint): Promise<void>;
  /** Durably copies the record, with the reason and its origin as headers, to the topic `NAME.dead-letter`. */
  deadLetter(record: TopicRecord, reason: string): Promise<void>;
}

/** What every member of a consumer group is given. */
export interface MembershipOptions {
  group: string;
  /** Where a partition without a commit starts; `earliest` by default. A time is as for `reset`. */
  startAt?: StartPosition | Date;
  /** How long a silent consumer keeps its partitions. Default 10 s. */
  leaseMs?: Duration;
  /** How long work may go on after a revocation, before the partition is given up anyway. Default 30 s. */
  drainTimeoutMs?: Duration;
  checkpoints?: ExternalCheckpoints;
  /** Told of each failure that is being retried. They are logged as well. */
  onError?: (error: unknown) => void;
}

/** What `topic.subscribe` takes, for a consumer that commits for itself. */
export interface SubscribeOptions extends MembershipOptions {
  /** Deliver only what the binding holds. Kafka delivers only replicated records in any case. */
  tieredOnly?: boolean;
  /**
   * Runs once for each assignment, and the partition is handed on when it settles. If it settles before it is
   * revoked, it runs again after a pause, with a new assignment that starts at the committed position.
   */
  consume: (assignment: Assignment) => Promise<void>;
}

/** A running member of a group or a queue. */
export interface Subscription {
  /** Those that this consumer has now, in order. */
  readonly partitions: number[];
  /** Resolves after `stop`. Rejects if the consumer cannot go on, as with TOPIC_NOT_FOUND after a delete. */
  readonly done: Promise<void>;
  /** Revokes every assignment, waits for them, and leaves the group. Rejects if one of them failed to finish. */
  stop(): Promise<void>;
}

/** Says where a group's positions are kept, if not in the store. */
export interface GroupOptions {
  checkpoints?: ExternalCheckpoints;
}

/** Which of a group's positions `reset` moves. */
export interface ResetOptions extends GroupOptions {
  /** All by default. */
  partitions?: readonly number[];
}

/** Which dead jobs `redrive` gives back. */
export interface RedriveOptions {
  /** All by default. */
  partitions?: readonly number[];
  /** Only these jobs of one partition, as their dead letters' `tierline-offset` headers name them. */
  offsets?: readonly bigint[];
}

/** A Tierline topic, or a Kafka one. Once a Tierline topic is deleted every call is TOPIC_NOT_FOUND. */
export interface Topic {
  readonly name: string;
  /** Tells a Tierline topic from an earlier one of the same name. On Kafka it tells only the cluster. */
  readonly id: string;
  /** As last seen. It rises when the topic grows. */
  readonly partitionCount: number;
  /** Key, headers and value together. */
  readonly maxRecordBytes: number;
  /** The clock, logger and metrics of whatever opened it. */
  readonly context: Context;
  /** Resolves when durable. Within a partition, records take effect in the order of the calls. */
  append(record: TopicRecordInput): Promise<RecordPosition>;
  /** Positions are in the order of the records. Bad input stores nothing; after any other failure, some may be stored. */
  appendBatch(records: readonly TopicRecordInput[]): Promise<RecordPosition[]>;
  /** In partition order. */
  bounds(): Promise<PartitionBounds[]>;
  /** Joins a group. Each partition goes to one of its members at a time. */
  subscribe(options: SubscribeOptions): Promise<Subscription>;
  /** Sorted names of the groups that have committed on this topic, other than to external checkpoints. */
  groups(): Promise<string[]>;
  /** Bounds, committed position and lag, in partition order. A failed query rejects; it is never zero. */
  lag(group: string, options?: GroupOptions): Promise<PartitionLag[]>;
  /** The only way back. Running consumers start again from there; Kafka wants them stopped (GROUP_ACTIVE). */
  reset(group: string, to: ResetTarget, options?: ResetOptions): Promise<void>;
}

/** For each partition. */
export type TopicRetention = Omit<Retention, "maxAgeMs" | "maxBytes" | "tombstoneMs"> & {
  maxAgeMs?: Duration;
  maxBytes?: Size;
  tombstoneMs?: Duration;
};

/** As a stream's `ReadOptions`, with offsets. */
export interface ReadPartitionOptions extends Omit<ReadOptions, "from" | "to"> {
  from?: bigint;
  to?: bigint;
}

/** A topic's retention, and the offsets and size of each partition. */
export interface TopicDescription extends TopicInfo {
  /** Only of a feed. */
  prefix?: string;
  retention: Retention;
  partitions: (PartitionBounds & { bytes: number })[];
}

/** Who is in a consumer group now. */
export interface GroupDescription {
  /** The consumers that are running, each with the partitions that it owns, or where it runs or awaits jobs. */
  members: { id: string; partitions: number[] }[];
}

/** A topic or a feed of a Tierline store. A feed refuses what would change its records, with READ_ONLY. */
export interface TierlineTopic extends Topic {
  /** The records of one partition, without a group. */
  read(partition: number, options?: ReadPartitionOptions): AsyncIterable<TopicRecord>;
  /** The last record with that key, or `undefined` if there is none or it is a tombstone. It looks where the key's hash leads. */
  latest(key: Bytes): Promise<TopicRecord | undefined>;
  /** Removes every record with that key that was appended before the call, from every partition. */
  eraseKey(key: Bytes): Promise<void>;
  describe(): Promise<TopicDescription>;
  /** Replaces that of every partition. */
  setRetention(retention: TopicRetention): Promise<void>;
  /** Raises the count of partitions to this. Groups still handle each key's records in order. */
  grow(partitions: number): Promise<void>;
  describeGroup(group: string, options?: GroupOptions): Promise<GroupDescription>;
  /** Forgets its positions, if it has any. GROUP_ACTIVE while it has members; one that crashed is awaited for its lease. */
  deleteGroup(group: string): Promise<void>;
  /** Gives a queue's dead jobs back to it alone, with all their attempts. Resolves to how many. */
  redrive(group: string, options?: RedriveOptions): Promise<number>;
  /** A queue hands out no more jobs, until `resume`. Those that are running go on. */
  pause(group: string): Promise<void>;
  resume(group: string): Promise<void>;
}

/** What a new topic starts with. */
export interface CreateTopicOptions {
  /** 1 by default. If the topic exists it must match; else TOPIC_MISMATCH. */
  partitions?: number;
  /** Not applied if the topic exists. */
  retention?: TopicRetention;
}

/** A topic, as `listTopics` shows it. */
export interface TopicInfo {
  name: string;
  partitionCount: number;
}

/** A topic's name is 1 to 249 letters, digits, `.`, `_` and `-`, as in Kafka. */
export interface TopicStore {
  /** Fine if it exists. */
  createTopic(name: string, options?: CreateTopicOptions): Promise<Topic>;
  /** Else TOPIC_NOT_FOUND. */
  openTopic(name: string): Promise<Topic>;
  /** Sorted by name. */
  listTopics(): Promise<TopicInfo[]>;
  /** With its groups' commits, but not its dead letters. Else TOPIC_NOT_FOUND. */
  deleteTopic(name: string): Promise<void>;
  /** Stops its consumers first. */
  close(): Promise<void>;
}

/** Streams and topics. `TierlineStore`, which `openStore` and `connect` give, adds feeds and transactions. */
export type Store = StreamStore & TopicStore;

/** Which streams a new feed shows. */
export interface CreateFeedOptions {
  /** The feed shows every stream whose name starts so. If it exists this must match; else TOPIC_MISMATCH. */
  prefix: string;
}

/** A feed, as `listFeeds` shows it. */
export interface FeedInfo extends TopicInfo {
  prefix: string;
}

/** What `openStore` and `connect` give. Topics and feeds share one set of names. */
export interface TierlineStore extends StreamStore, TopicStore, TransactionStore {
  createTopic(name: string, options?: CreateTopicOptions): Promise<TierlineTopic>;
  /** Opens a feed too. */
  openTopic(name: string): Promise<TierlineTopic>;
  /**
   * A read-only topic of the records of many streams, in the order of their commits, with a partition for each shard.
   * Fine if it exists. Resolves once it shows the records from before it was made. TOO_MANY_FEEDS beyond 64.
   */
  createFeed(name: string, options: CreateFeedOptions): Promise<TierlineTopic>;
  /** Else TOPIC_NOT_FOUND. */
  openFeed(name: string): Promise<TierlineTopic>;
  /** Sorted by name. `listTopics` leaves them out. */
  listFeeds(): Promise<FeedInfo[]>;
  /** With its groups' commits. The streams stay. */
  deleteFeed(name: string): Promise<void>;
}
