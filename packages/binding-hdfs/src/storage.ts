import type {
  CallOptions,
  Capabilities,
  ChunkInfo,
  ChunkReadOptions,
  ChunkStorage,
  CreateOptions,
  Logger,
} from "@tierline/core";
import { chunkNotFound, messageOf } from "@tierline/core/toolkit";
import type { HdfsConfig } from "./config.js";
import { HdfsFiles } from "./files.js";
import { nameOf, parentOf, pathOf, writablePathOf } from "./paths.js";
import { Root } from "./root.js";
import { type Destination, Staging } from "./staging.js";
import { HdfsUpload, UPLOAD_LIMITS } from "./upload.js";

/** A chunk is a file under the root. There is no `replace`, since HDFS cannot compare and swap. */
export class HdfsChunkStorage implements ChunkStorage {
  readonly capabilities: Capabilities = { attributes: true, keepsNoBuffers: true };
  readonly beginUpload: ChunkStorage["beginUpload"];
  readonly #root: Root;
  readonly #logger: Logger;
  readonly #files: HdfsFiles;
  readonly #staging: Staging;

  constructor(config: HdfsConfig, logger: Logger) {
    this.#logger = logger;
    this.#files = new HdfsFiles(config);
    this.#root = new Root(this.#files, config.root);
    this.#staging = new Staging(this.#files, this.#root, logger);
    if (!config.stagedUploads) return;
    this.capabilities.upload = UPLOAD_LIMITS;
    this.beginUpload = async (name, options = {}) =>
      new HdfsUpload(this.#files, this.#staging, this.#destination(name, false), options);
  }

  async create(name: string, data: Uint8Array, options: CreateOptions = {}): Promise<void> {
    await this.#write(this.#destination(name, false), data, options);
  }

  async overwrite(name: string, data: Uint8Array, options: CreateOptions = {}): Promise<void> {
    await this.#write(this.#destination(name, true), data, options);
  }

  async read(name: string, { offset = 0, length, signal }: ChunkReadOptions = {}): Promise<Uint8Array> {
    const data = await this.#find(name, signal, (path) => this.#files.read(path, offset, length, signal));
    if (!data) throw chunkNotFound(name);
    return data;
  }

  stat(name: string, { signal }: CallOptions = {}): Promise<ChunkInfo | undefined> {
    return this.#find(name, signal, async (path) => {
      const status = await this.#files.status(path, signal);
      if (status?.type !== "FILE") return undefined;
      const attributes = await this.#files.attributes(path, signal);
      return attributes && { name, size: status.length, modifiedAt: status.modificationTime, attributes };
    });
  }

  async *list(prefix: string, { signal }: CallOptions = {}): AsyncIterable<ChunkInfo> {
    for await (const info of this.#walk(parentOf(prefix), prefix, signal)) {
      this.#root.markSeen();
      yield info;
    }
    await this.#root.check(signal);
  }

  async delete(name: string, { signal }: CallOptions = {}): Promise<void> {
    let path = await this.#find(name, signal, async (file) =>
      (await this.#files.remove(file, signal)) ? file : undefined,
    );
    if (path === undefined) return;
    // Empty directories would pile up, and cost every listing a request each.
    try {
      do path = parentOf(path);
      while (path !== this.#root.path && (await this.#files.remove(path, signal)));
    } catch (error) {
      this.#logger.debug({ path, reason: messageOf(error) }, "Left an empty directory");
    }
  }

  async close(): Promise<void> {
    await this.#staging.close();
    this.#files.close();
  }

  /** Where `look` finds nothing, the root must still be there to say so. */
  async #find<T>(
    name: string,
    signal: AbortSignal | undefined,
    look: (path: string) => Promise<T | undefined>,
  ): Promise<T | undefined> {
    const path = pathOf(this.#root.path, name);
    const found = path === undefined ? undefined : await look(path);
    if (found === undefined) await this.#root.check(signal);
    else this.#root.markSeen();
    return found;
  }

  #destination(name: string, overwrite: boolean): Destination {
    return { name, path: writablePathOf(this.#root.path, name), overwrite };
  }

  async #write(destination: Destination, data: Uint8Array, options: CreateOptions): Promise<void> {
    const file = await this.#staging.write(data, options.signal);
    try {
      await this.#staging.publish(file, destination, options);
    } catch (error) {
      this.#staging.discard([file.path]);
      throw error;
    }
  }

  async *#walk(directory: string, prefix: string, signal: AbortSignal | undefined): AsyncIterable<ChunkInfo> {
    const path = directory === "" ? this.#root.path : pathOf(this.#root.path, directory);
    if (path === undefined) return;
    for await (const { pathSuffix, type, length, modificationTime } of this.#files.entries(path, signal)) {
      const name = (directory && `${directory}/`) + nameOf(pathSuffix);
      if (!name.startsWith(prefix)) continue;
      if (type === "DIRECTORY") yield* this.#walk(name, prefix, signal);
      else if (type === "FILE") yield { name, size: length, modifiedAt: modificationTime };
    }
  }
}
