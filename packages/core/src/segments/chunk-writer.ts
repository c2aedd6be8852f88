import { ignore, Limiter, mapConcurrently } from "../base/async.js";
import { BufferLoan } from "../base/buffer-loan.js";
import { sliceParts, totalLength } from "../base/bytes.js";
import type { Random } from "../base/clock.js";
import { isPlanted } from "../base/faults.js";
import type { ChunkStorage } from "../chunks/contract.js";
import { type ChunkContent, type ChunkLayout, encodeDataChunk } from "../formats/data-chunk.js";
import type { Envelope } from "../formats/envelope.js";
import { ChunkNames, epochOfChunk } from "../metadata/chunk-names.js";
import type { ChunkRange } from "./segment-rows.js";

export interface ChunkWriterOptions {
  chunks: ChunkStorage;
  envelope: Envelope;
  /** Of the chunks that it writes. */
  prefix: string;
  pathOf: (chunk: string) => string;
  epoch: number;
  random: Random;
  /** Of a chunk that several segments share. */
  packedLength: number;
  concurrency: number;
}

interface PlannedChunk {
  name: string;
  length: number;
  parts: Uint8Array[];
  contents: ChunkContent[];
}

/** Bounds memory, whatever a policy allows. */
const MAX_CHUNK_LENGTH = 64 * 1024 * 1024;
/** A write that fills this share of a chunk is worth a request of its own. */
const BUSY_SHARE = 1 / 4;

/** Names data chunks, and knows which of them may yet be committed. */
export class ChunkWriter {
  /** Garbage collection leaves these alone. */
  readonly inFlight = new Set<string>();
  /** Whether a failed upload may have left a chunk that no commit knows. */
  mayHaveOrphans = false;
  readonly #names: ChunkNames;
  readonly #requests: Limiter;

  constructor(readonly options: ChunkWriterOptions) {
    this.#names = new ChunkNames(options.epoch, options.random);
    this.#requests = new Limiter(options.concurrency);
  }

  /** Returns a test for the chunks that are there, or on their way, at the time of this call. */
  namedSoFar(): (chunk: string) => boolean {
    const next = this.#names.next();
    return (chunk) => chunk < next || epochOfChunk(chunk) !== this.options.epoch;
  }

  /** The chunks that `work` uploads are safe from garbage collection until it ends. */
  async withUpload<T>(work: (upload: Upload) => Promise<T>): Promise<T> {
    const names: string[] = [];
    const upload = new Upload(this.options, this.#requests, () => {
      const name = this.#names.next();
      names.push(name);
      this.inFlight.add(name);
      return name;
    });
    try {
      return await work(upload);
    } catch (error) {
      this.mayHaveOrphans ||= names.length > 0;
      // After a commit was sent its outcome is unknown, and only garbage collection may judge.
      if (!upload.isCommitSent || isPlanted("clean up after a commit of unknown outcome")) {
        const { chunks, prefix } = this.options;
        await Promise.all(
          Array.from(upload.stored.keys(), (name) => chunks.delete(prefix + name).catch(ignore)),
        );
      }
      throw error;
    } finally {
      for (const name of names) this.inFlight.delete(name);
    }
  }
}

/** The chunks of one commit. Quiet segments share a chunk; busy ones roll into their own. */
export class Upload {
  readonly stored = new Map<string, ChunkLayout>();
  /** The log wrote these, so they are not this upload's to clean up. */
  readonly adopted = new Map<string, ChunkLayout>();
  isCommitSent = false;
  readonly #planned: PlannedChunk[] = [];
  #shared: PlannedChunk | undefined;

  constructor(
    private readonly options: ChunkWriterOptions,
    private readonly requests: Limiter,
    private readonly nextName: () => string,
  ) {}

  /** Decides where the bytes will lie. */
  add(segment: string, offset: number, data: readonly Uint8Array[], policyLength: number): ChunkRange[] {
    const length = totalLength(data);
    const maxLength = Math.min(policyLength, MAX_CHUNK_LENGTH);
    const { packedLength } = this.options;
    if (length === 0) return [];
    if (length < Math.min(maxLength, packedLength * BUSY_SHARE)) {
      if (!this.#shared || this.#shared.length + length > packedLength) this.#shared = this.#plan();
      return [fill(this.#shared, [segment, offset, length], data)];
    }
    const ranges: ChunkRange[] = [];
    for (let start = 0; start < length; start += maxLength) {
      const size = Math.min(maxLength, length - start);
      ranges.push(fill(this.#plan(), [segment, offset + start, size], sliceParts(data, start, size)));
    }
    return ranges;
  }

  async send(): Promise<void> {
    const { chunks, envelope, prefix, concurrency } = this.options;
    await mapConcurrently(this.#planned.splice(0), concurrency, async ({ name, parts, contents }) => {
      const loan = new BufferLoan();
      const { bytes, layout } = await encodeDataChunk(envelope, prefix + name, parts, contents, loan);
      await this.requests.run(() => chunks.create(prefix + name, bytes));
      if (chunks.capabilities?.keepsNoBuffers === true) loan.end();
      this.stored.set(name, layout);
    });
  }

  #plan(): PlannedChunk {
    const chunk = { name: this.nextName(), length: 0, parts: [], contents: [] };
    this.#planned.push(chunk);
    return chunk;
  }
}

function fill(chunk: PlannedChunk, content: ChunkContent, data: readonly Uint8Array[]): ChunkRange {
  const range = { chunk: chunk.name, position: chunk.length, length: content[2] };
  for (const part of data) chunk.parts.push(part);
  chunk.contents.push(content);
  chunk.length += range.length;
  return range;
}
