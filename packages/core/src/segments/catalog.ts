import { mapConcurrently } from "../base/async.js";
import { type Cache, CachedMap, SharedFetches } from "../base/cache.js";
import { isPlanted } from "../base/faults.js";
import { escapeName, familiesOf, type RowSource, unescapeName, withPrefix } from "../metadata/rows.js";
import { visitFamilies } from "../metadata/visit-families.js";
import {
  CHUNKS_PREFIX,
  type ChunkRecord,
  decodeChunk,
  decodeSegment,
  familyOfSegment,
  ranges,
  SEGMENTS_PREFIX,
  type Segment,
  segmentInKey,
} from "./segment-rows.js";

const LOADS_AT_ONCE = 16;
const ENTRY_BYTES = 400;
export const EXTENT_BYTES = 80;

/** The committed table, decoded. A segment is loaded whole when it is first used, and stays while the cache has room. */
export class Catalog {
  readonly #segments: CachedMap<Segment>;
  readonly #chunks: CachedMap<ChunkRecord>;
  readonly #segmentLoads = new SharedFetches<Segment | undefined>();
  readonly #chunkLoads = new SharedFetches<ChunkRecord | undefined>();

  constructor(
    readonly rows: RowSource,
    cache: Cache,
  ) {
    this.#segments = new CachedMap(cache);
    this.#chunks = new CachedMap(cache);
  }

  /** If it is in memory. */
  peek(name: string): Segment | undefined {
    return this.#segments.get(name);
  }

  /** As of some moment during the call. */
  async segment(name: string): Promise<Segment | undefined> {
    const read = async () => decodeSegment(name, await this.rows.scan(withPrefix(familyOfSegment(name))));
    return this.#segments.get(name) ?? this.#load(name, read);
  }

  /** Those that exist. */
  async segments(names: Iterable<string>): Promise<Map<string, Segment>> {
    const found = new Map<string, Segment>();
    const missing = new Set<string>();
    for (const name of names) {
      const segment = found.get(name) ?? this.#segments.get(name);
      if (segment) found.set(name, segment);
      else missing.add(name);
    }
    let reading: Promise<Map<string, Segment>> | undefined;
    const readAll = async (): Promise<Map<string, Segment>> => {
      const read = new Map<string, Segment>();
      await this.#readEach([...missing], (segment) => read.set(segment.name, segment));
      return read;
    };
    const load = async (name: string): Promise<void> => {
      const segment = await this.#load(name, () => (reading ??= readAll()).then((read) => read.get(name)));
      if (segment) found.set(name, segment);
    };
    await Promise.all(Array.from(missing, load));
    return found;
  }

  /** Gives `take` each of those that exists, as of some moment during the call. They are too many to keep. */
  async visit(names: readonly string[], take: (segment: Segment, index: number) => void): Promise<void> {
    const missing: number[] = [];
    for (const [index, name] of names.entries()) {
      const segment = this.#segments.get(name);
      if (segment) take(segment, index);
      else missing.push(index);
    }
    await this.#readEach(
      missing.map((index) => names[index]!),
      (segment, at) => take(segment, missing[at]!),
    );
  }

  /** In order of name. Each is as of one moment. */
  async *list(prefix: string): AsyncGenerator<Segment> {
    for await (const { name, family } of familiesOf(
      this.rows,
      withPrefix(SEGMENTS_PREFIX + escapeName(prefix)),
    )) {
      const segment = decodeSegment(unescapeName(name.slice(SEGMENTS_PREFIX.length)), family);
      if (segment) yield segment;
    }
  }

  async chunk(name: string): Promise<ChunkRecord | undefined> {
    const load = async (): Promise<ChunkRecord | undefined> => {
      const value = await this.rows.get(CHUNKS_PREFIX + name);
      return value === undefined ? undefined : decodeChunk(name, value);
    };
    return (
      this.#chunks.get(name) ?? this.#chunkLoads.run(name, load, (record) => this.#keepChunk(name, record))
    );
  }

  async chunks(names: Iterable<string>): Promise<Map<string, ChunkRecord>> {
    const found = new Map<string, ChunkRecord>();
    await mapConcurrently(names, LOADS_AT_ONCE, async (name) => {
      const record = await this.chunk(name);
      if (record) found.set(name, record);
    });
    return found;
  }

  /** Segments that use the chunk, or once did, and that its footer may not name. */
  async borrowersOf(chunk: string): Promise<string[]> {
    const range = ranges.borrowers(chunk);
    return (await this.rows.scan(range)).map(([key]) => key.slice(range.from.length));
  }

  /** What a commit has made of it. */
  setSegment(name: string, segment: Segment | undefined): void {
    this.#segmentLoads.forget(name);
    this.#keepSegment(name, segment);
  }

  setChunk(name: string, record: ChunkRecord | undefined): void {
    this.#chunkLoads.forget(name);
    this.#keepChunk(name, record);
  }

  /** For a follower: the row has changed. */
  forgetRow(key: string): void {
    if (isPlanted("follow with stale segments")) return;
    if (key.startsWith(SEGMENTS_PREFIX)) this.setSegment(segmentInKey(key), undefined);
    else if (key.startsWith(CHUNKS_PREFIX)) this.setChunk(key.slice(CHUNKS_PREFIX.length), undefined);
  }

  clear(): void {
    for (const loads of [this.#segmentLoads, this.#chunkLoads]) loads.forget();
    this.#segments.clear();
    this.#chunks.clear();
  }

  #readEach(names: readonly string[], take: (segment: Segment, index: number) => void): Promise<void> {
    return visitFamilies(this.rows, names.map(familyOfSegment), (family, index) =>
      take(decodeSegment(names[index]!, family)!, index),
    );
  }

  #load(name: string, read: () => Promise<Segment | undefined>): Promise<Segment | undefined> {
    return this.#segmentLoads.run(name, read, (segment) => this.#keepSegment(name, segment));
  }

  #keepSegment(name: string, segment: Segment | undefined): void {
    if (!segment) return this.#segments.delete(name);
    let bytes = ENTRY_BYTES + segment.extents.length * EXTENT_BYTES;
    for (const [key, value] of segment.attributes) bytes += EXTENT_BYTES + key.length + value.length;
    this.#segments.set(name, segment, bytes);
  }

  #keepChunk(name: string, record: ChunkRecord | undefined): void {
    if (!record) return this.#chunks.delete(name);
    const { segments = [], blocks = [] } = record.log ?? {};
    this.#chunks.set(name, record, ENTRY_BYTES + EXTENT_BYTES * segments.length + 8 * blocks.length);
  }
}
