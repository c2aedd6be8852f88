import { crc32c } from "@node-rs/crc32";
import { withhold } from "../base/buffer-loan.js";
import { hasCode, invalidArgument, isRetryable, TierlineError } from "../base/errors.js";
import { checkAttributes, checkChunkName, checkCount, checkData, hasCapability } from "./checks.js";
import type {
  CallOptions,
  ChunkInfo,
  ChunkReadOptions,
  ChunkStorage,
  CreateOptions,
  StagedUpload,
  UploadLimits,
} from "./contract.js";
import { blockNotStaged, chunkExists, chunkNotFound } from "./errors.js";
import { guardedList } from "./listing.js";
import { type GuardOptions, type Request, Requests } from "./requests.js";

const MIB = 1024 * 1024;

/** What a write would have left, for telling it from someone else's. */
interface Piece {
  size: number;
  matches(stored: Uint8Array): boolean;
}

/**
 * The one layer around every binding: argument checks, deadlines, retries, metrics, and errors without secrets.
 * It has exactly the optional capabilities that `inner` has.
 */
export function guardChunkStorage(inner: ChunkStorage, options: GuardOptions): ChunkStorage {
  const requests = new Requests(options);

  function checkWrite(name: string, data: Uint8Array, options: CreateOptions | undefined): void {
    checkChunkName(name);
    checkData(data);
    checkAttributes(inner, options);
  }

  async function stat(name: string, { signal }: CallOptions = {}): Promise<ChunkInfo | undefined> {
    checkChunkName(name);
    return requests.send({ operation: "stat", name, signal }, (signal) => inner.stat(name, { signal }));
  }

  async function read(name: string, { offset, length, signal }: ChunkReadOptions = {}): Promise<Uint8Array> {
    checkChunkName(name);
    checkCount("offset", offset);
    checkCount("length", length);
    if (length === 0) {
      // HTTP cannot ask for an empty range.
      if (await stat(name, { signal })) return Buffer.alloc(0);
      throw chunkNotFound(name);
    }
    const request = { operation: "read", name, signal };
    const data = await requests.retrying(request, (attempt) => {
      // Most chunks that are read whole are small, so a hang is noticed early; later tries allow for large ones.
      const bodyBytes = Math.min(length ?? MIB * 8 ** (attempt - 1), 256 * MIB);
      return requests.sendOnce({ ...request, bodyBytes }, (signal) =>
        inner.read(name, { offset, length, signal }),
      );
    });
    if (data instanceof Uint8Array && data.length <= (length ?? Infinity)) return data;
    throw new TierlineError(
      "STORAGE_ERROR",
      `The binding did not return the bytes asked of ${JSON.stringify(name)}. Check it with "tierline bindings test".`,
    );
  }

  /** The chunk, if it is what this write would have left. */
  async function findOwn(
    name: string,
    pieces: Piece[],
    { attributes = {}, signal }: CreateOptions,
  ): Promise<ChunkInfo | undefined> {
    const info = await stat(name, { signal });
    if (info?.size !== pieces.reduce((sum, piece) => sum + piece.size, 0)) return undefined;
    if (Object.entries(attributes).some(([key, value]) => (info.attributes?.[key] ?? "") !== value))
      return undefined;
    let offset = 0;
    try {
      for (const piece of pieces) {
        if (!piece.matches(await read(name, { offset, length: piece.size, signal }))) return undefined;
        offset += piece.size;
      }
    } catch (error) {
      if (hasCode(error, "CHUNK_NOT_FOUND")) return undefined;
      throw error;
    }
    const unchanged = info.version === undefined || info.version === (await stat(name, { signal }))?.version;
    return unchanged ? info : undefined;
  }

  async function isTaken({ name, signal }: Request): Promise<boolean> {
    const request = { operation: "stat", name, signal };
    return (await requests.sendOnce(request, (signal) => inner.stat(name, { signal }))) !== undefined;
  }

  /** A try that failed may have landed, and the next is then refused because of it. So a refused retry looks. */
  async function writeConditionally<T>(
    request: Request,
    pieces: Piece[],
    options: CreateOptions,
    write: (signal: AbortSignal) => Promise<T>,
  ): Promise<{ result: T } | { landed: ChunkInfo }> {
    let retried = false;
    let wasCutOff = false;
    try {
      const result = await requests.retrying(request, async (attempt) => {
        retried = attempt > 1;
        // A server may refuse a taken name by hanging up in the middle of the body, which looks like an outage.
        // After other failures only the binding can answer: a file is seen before its directory is synced.
        if (attempt > 2 && wasCutOff && request.operation === "create" && (await isTaken(request)))
          throw chunkExists(request.name);
        return requests.sendOnce(request, write).catch((error: unknown) => {
          wasCutOff = hasCode(error, "STORAGE_UNAVAILABLE");
          throw error;
        });
      });
      return { result };
    } catch (error) {
      // A backend may forget an upload once it is committed, and then refuses in its own words.
      const refused =
        request.operation === "commit"
          ? !isRetryable(error) || hasCode(error, "UPLOAD_LOST")
          : hasCode(error, "CHUNK_EXISTS", "VERSION_MISMATCH");
      const landed = retried && refused && (await findOwn(request.name, pieces, options));
      if (landed) return { landed };
      throw error;
    }
  }

  function guardUpload(
    name: string,
    upload: StagedUpload,
    limits: UploadLimits,
    initial: CreateOptions,
  ): StagedUpload {
    const staged = new Map<number, Piece>();
    return {
      async stage(index, data, { signal } = {}) {
        checkData(data);
        checkCount("A block's index", index, limits.maxBlocks - 1);
        checkCount("A block's size", data.length, limits.maxBlockBytes);
        staged.delete(index);
        const request = { operation: "stage", name, signal, bodyBytes: data.length };
        const result = await requests.retrying(request, async (attempt) => {
          const answer = await requests.sendOnce(request, (signal) => upload.stage(index, data, { signal }));
          // A try that was given up on may still be sending `data`.
          return attempt === 1 ? answer : undefined;
        });
        staged.set(index, checksummed(data.length, crc32c(data)));
        return result;
      },
      async commit(blockCount, options = {}) {
        checkCount("The block count", blockCount, limits.maxBlocks);
        checkAttributes(inner, options);
        if (!limits.attributesAtCommit && Object.keys(options.attributes ?? {}).length > 0) {
          throw invalidArgument(
            "This binding fixes attributes when an upload begins. Pass them to beginUpload.",
          );
        }
        const pieces = Array.from({ length: blockCount }, (_, index) => {
          const piece = staged.get(index);
          if (!piece) throw blockNotStaged(index);
          if (piece.size >= limits.minBlockBytes || index === blockCount - 1) return piece;
          throw invalidArgument(
            `Block ${index} is too small. Only the last may have under ${limits.minBlockBytes} bytes.`,
          );
        });
        const bodyBytes = pieces.reduce((sum, piece) => sum + piece.size, 0);
        const request = { operation: "commit", name, signal: options.signal, bodyBytes };
        const own = { signal: options.signal, attributes: options.attributes ?? initial.attributes };
        await writeConditionally(request, pieces, own, (signal) =>
          upload.commit(blockCount, { ...options, signal }),
        );
      },
      abort: ({ signal } = {}) =>
        requests.send({ operation: "abort", name, signal }, (signal) => upload.abort({ signal })),
    };
  }

  const guarded: ChunkStorage = {
    capabilities: inner.capabilities,
    read,
    stat,
    list: (prefix, options) => guardedList(inner, requests, prefix, options),
    async create(name, data, options = {}) {
      checkWrite(name, data, options);
      const request = { operation: "create", name, signal: options.signal, bodyBytes: data.length };
      await writeConditionally(request, [exactly(data)], options, (signal) => {
        // A try that is given up on may go on sending, and land once the chunk has been deleted.
        signal.addEventListener("abort", () => withhold(data));
        return inner.create(name, data, { ...options, signal });
      });
    },
    async delete(name, { signal } = {}) {
      checkChunkName(name);
      await requests.send({ operation: "delete", name, signal }, (signal) => inner.delete(name, { signal }));
    },
  };
  if (hasCapability(inner, "overwrite")) {
    guarded.overwrite = async (name, data, options = {}) => {
      checkWrite(name, data, options);
      const request = { operation: "overwrite", name, signal: options.signal, bodyBytes: data.length };
      await requests.send(request, (signal) => inner.overwrite(name, data, { ...options, signal }));
    };
  }
  if (hasCapability(inner, "replace")) {
    guarded.replace = async (name, data, version, options = {}) => {
      checkWrite(name, data, options);
      if (typeof version !== "string" || version === "")
        throw invalidArgument("replace needs a version. Take it from stat.");
      const request = { operation: "replace", name, signal: options.signal, bodyBytes: data.length };
      const outcome = await writeConditionally(request, [exactly(data)], options, (signal) =>
        inner.replace(name, data, version, { ...options, signal }),
      );
      if ("result" in outcome) return outcome.result;
      if (outcome.landed.version !== undefined) return outcome.landed.version;
      throw new TierlineError(
        "STORAGE_ERROR",
        'The binding has replace, but its stat gives no version. Check it with "tierline bindings test".',
      );
    };
  }
  if (hasCapability(inner, "upload")) {
    guarded.beginUpload = async (name, options = {}) => {
      checkChunkName(name);
      checkAttributes(inner, options);
      const request = { operation: "beginUpload", name, signal: options.signal };
      const upload = await requests.send(request, (signal) =>
        inner.beginUpload(name, { ...options, signal }),
      );
      return guardUpload(name, upload, inner.capabilities.upload, options);
    };
  }
  return guarded;
}

function exactly(data: Uint8Array): Piece {
  return { size: data.length, matches: (stored) => Buffer.compare(stored, data) === 0 };
}

function checksummed(size: number, checksum: number): Piece {
  return { size, matches: (stored) => stored.length === size && crc32c(stored) === checksum };
}
