export type { FileFormatOptions } from "./file-format.js";
export { type AvroCodec, type AvroOptions, avroFormat } from "./formats/avro.js";
export type { BlobFraming, Envelope, RecordWriter, WriterFactory } from "./formats/contract.js";
export { ndjsonFormat, rawFormat } from "./formats/plain.js";
export { type PutOptions, type PutResult, putNdjson } from "./load/put.js";
export type { BlobOptions, BlobSummary } from "./options.js";
export { BlobSystemProducer, type ProducerOptions } from "./producer/producer.js";
export { type ArchiveTopicOptions, archiveTopic } from "./topic/archive-topic.js";
