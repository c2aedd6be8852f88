import type { Topic } from "@tierline/core";
import type { RecordWriter } from "../formats/contract.js";
import type { Uploader } from "../upload/uploader.js";

/** What the partitions of one `archiveTopic` call share. */
export interface Job {
  topic: Topic;
  uploader: Uploader;
  writer: RecordWriter;
  format: string;
  emptyFile: (name: string) => Uint8Array;
  maxBlobAgeMs: number;
  skipInvalid: boolean;
}
