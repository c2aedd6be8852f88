import { z } from "zod";
import { RowKind } from "./row-kind.js";

// Every kind of row that a stream can have, with its codec and its owner. Keys and values are a stored format.

const count = z.int().nonnegative();

/** By kind and id. Only the sequencer writes them. */
export const producerRows = new RowKind(
  "producer",
  z.object({
    epoch: count,
    usedAt: count,
    /** The last few, oldest first: its own number and how many it took, then where the records went. */
    calls: z.array(z.tuple([count, count, count, count])),
    fingerprint: z.string().optional(),
  }),
);
/** When idle producers are next to be forgotten. */
export const PRODUCER_ALARM = "producers";
export type ProducerState = z.infer<typeof producerRows.schema>;

/** By the id of the request that made the stream, which so tells its own work from another's when it is sent again. */
export const createdByRows = new RowKind("created-by", z.literal(true));

/** The one row by which `migrate` knows a stream that it made. It is written before the records that it covers. */
export const copyRows = new RowKind(
  "copy",
  z.object({
    /** Up to which the original was to be copied. */
    end: count,
    /** The original's, when the copy was begun. */
    generation: count,
    /** The original's shard, and its slot there. */
    origin: z.tuple([count, count]).optional(),
  }),
);
export type CopyMark = z.infer<typeof copyRows.schema>;

/** On a topic's descriptor, for topics/catalog.ts. */
export const topicRows = new RowKind(
  "topic",
  z.object({
    state: z.enum(["creating", "ready", "deleting"]),
    partitions: z.int().positive(),
    /** Only while it is being created. After that each partition has its own. */
    retention: z
      .object({
        maxAgeMs: z.number().optional(),
        maxBytes: z.number().optional(),
        compact: z.boolean().optional(),
        tombstoneMs: z.number().optional(),
      })
      .optional(),
    feed: z.object({ prefix: z.string() }).optional(),
    /** The counts that it has grown from, oldest first. */
    earlierCounts: z.array(count).optional(),
    /** Whoever is held up by this finishes the growth. */
    growingTo: count.optional(),
  }),
);
export type TopicState = z.infer<typeof topicRows.schema>;

/** On a partition: the id of its descriptor. */
export const topicIdRows = new RowKind("topic-id", z.string());

/**
 * On a partition, by the count that the topic grew from, for topics/growth.ts. It shuts out the producers that
 * route by that count, and `end` is then set to where their records end.
 */
export const barrierRows = new RowKind("barrier", z.object({ end: count.optional() }));

/** On a partition, by group. */
export const positionRows = new RowKind(
  "position",
  z.object({
    /** The sequence number to read next. */
    next: count,
    /** Of the lease of the last claim. */
    epoch: count,
    /** Random, and new with each claim and reset. */
    claim: z.string(),
    /** Beyond `next`, and done: the first number of each range, and one past its last. */
    finished: z.array(z.tuple([count, count])).optional(),
    /** What a Kafka client committed with it. */
    metadata: z.string().optional(),
    leaderEpoch: z.int().optional(),
  }),
);
export type PositionState = z.infer<typeof positionRows.schema>;

/** On a partition, by group: random text that guards the next commit. */
export const commitMarkRows = new RowKind("commit-mark", z.string());

// On a topic's descriptor, for leases/row-leases.ts. They share a name, so that one scan reads a group's leases.

/** By group, "members" and member. Volatile. `sentAt` is by the member's clock, and only for display. */
export const memberRows = new RowKind(
  "lease",
  z.object({ count: z.int().positive(), leaseMs: z.number().positive(), sentAt: z.number().optional() }),
);

/** By group, "owners" and partition. */
export const ownerRows = new RowKind(
  "lease",
  z.object({ epoch: z.int().positive(), owner: z.string().optional(), data: z.string().optional() }),
);

/** The Durable Streams protocol's, in the server. */
export const httpRows = {
  /** Fixed when the stream is made. */
  settings: new RowKind(
    "http",
    z.object({
      ttlSeconds: count.optional(),
      expiresAt: z.string().optional(),
      /** Of a fork. Its source knows it by `id`. */
      origin: z.object({ source: z.string(), id: z.string(), at: count, subOffset: count }).optional(),
      /** Of a fork: the last offset that it shares with each ancestor, the oldest first. */
      lineage: z.array(z.object({ sequenceNumber: count, tag: z.string() })).optional(),
    }),
  ),
  /** On a source, by a fork's id: that fork's name. */
  fork: new RowKind("http-fork", z.string()),
  /** On a source, by a fork's id while that fork is being made: when it began. */
  forking: new RowKind("http-forking", z.number()),
  /** On a source: the id of the fork that began last. */
  lastFork: new RowKind("http-last-fork", z.string()),
  /** The id of the producer that closed the stream. */
  closedBy: new RowKind("http-closed-by", z.string()),
  /** The last Stream-Seq. */
  writerSeq: new RowKind("http-seq", z.string()),
};
export type HttpSettings = z.infer<typeof httpRows.settings.schema>;

/** On a stream that was deleted while it had forks. An attribute, because listings promise to show it. */
export const DELETED_ATTRIBUTE = "http.deleted";
/** When the server is next to look whether a stream has expired, or a deleted one has lost its last fork. */
export const EXPIRY_ALARM = "expiry";

/** By the transaction's id, in its coordinator's hidden stream. Only transactions/coordinator.ts decides them. */
export const transactionRows = new RowKind(
  "transaction",
  z.object({
    state: z.enum(["open", "committed", "aborted"]),
    expiresAt: count,
    isBrief: z.boolean(),
    /** Those that must be told the decision. */
    streams: z.array(z.object({ name: z.string(), id: z.string().optional() })),
  }),
);
export type TransactionState = z.infer<typeof transactionRows.schema>;

/** By group, on a partition. Every job below `next` is finished or has a row. Only queues/ writes these four kinds. */
export const queueRows = new RowKind(
  "queue",
  z.object({
    /** Rises with each write, which expects the one before. */
    version: count,
    next: count,
    /** How many rows of those two kinds there are. */
    due: count,
    dead: count,
    dropped: count,
    ordering: z.enum(["none", "key", "partition"]),
    paused: z.boolean(),
    /** An ordered queue has finished all that lies before the growth from this count of partitions. */
    passed: count.optional(),
    /** A reset or a delete has yet to remove the rows of the jobs, which mean nothing. */
    clearing: z.boolean().optional(),
  }),
);
export type QueueHead = z.infer<typeof queueRows.schema>;

/** It holds nothing of the record, so that erasing the record is enough. */
const jobState = z.object({
  size: count,
  /** When it first fell due. */
  since: count,
  /** Those that have started. */
  attempts: count,
  /** A checksum of its key, where the queue keeps order. */
  lane: count.optional(),
  /** Its last attempt ended without a word from its worker. */
  lapsed: z.boolean().optional(),
  /** Its first attempt was taken ahead, and nobody has said that it started. */
  ahead: z.boolean().optional(),
  letter: z.tuple([count, count]).optional(),
  lease: z.string().optional(),
  leaseMs: count.optional(),
  inTransaction: z.boolean().optional(),
  retryAt: count.optional(),
});
export type JobState = z.infer<typeof jobState>;

/** By group and offset: jobs that are running, or that keep their key while they wait to be retried. */
export const heldJobRows = new RowKind("queue-held", jobState);
/** By group, time and offset. The time is 0 for a job that is due and that later ones have passed. */
export const dueJobRows = new RowKind("queue-due", jobState);
/** By group and offset. */
export const deadJobRows = new RowKind("queue-dead", jobState);

const kafkaProducer = z.object({ producerId: count, producerEpoch: count });

/** The Kafka listener's. */
export const kafkaRows = {
  /** On a topic's descriptor: its settings, as Kafka's clients gave them. */
  settings: new RowKind("kafka-settings", z.record(z.string(), z.string())),
  /** On a topic's descriptor, by group, while Kafka's consumers are in it. Volatile. */
  members: new RowKind("kafka-members", z.object({ until: count })),
  /** By transactional id, in a hidden stream of the shard that coordinates it. */
  transactor: new RowKind(
    "kafka-transactor",
    kafkaProducer.extend({
      timeoutMs: count,
      /** When its producer, or its last transaction, began. */
      usedAt: count,
      /** The producer that asked for this epoch, and may ask again. */
      renewed: kafkaProducer.optional(),
      /** Its last transaction, which is open until there is an outcome. */
      mark: z.object({ id: z.string(), expiresAt: count }).optional(),
      outcome: z.enum(["committed", "aborted"]).optional(),
    }),
  ),
};
export type KafkaTransactor = z.infer<typeof kafkaRows.transactor.schema>;
