import type { CallOptions } from "../chunks/contract.js";

/** Says when a segment goes on in a new chunk. */
export interface RollingPolicy {
  /** The most bytes of one segment in one chunk. */
  maxLength: number;
}

/** `null` removes an attribute. */
export type AttributeChanges = Readonly<Record<string, string | null>>;

/** Stands for a segment that has been opened for reading or writing. */
export interface SegmentHandle {
  readonly name: string;
  readonly readOnly: boolean;
}

/** A segment's bounds, seal and attributes. */
export interface SegmentInfo {
  name: string;
  /** The first offset that can be read. Truncation moves it; offsets never shift. */
  startOffset: number;
  /** The offset of the next write. */
  length: number;
  sealed: boolean;
  attributes: Record<string, string>;
}

/** One step of a batch. Each fails as the method of the same name does. */
export type SegmentOperation = { name: string } & (
  | { type: "create"; policy?: RollingPolicy; startOffset?: number }
  | { type: "write"; offset: number; data: readonly Uint8Array[] }
  /** Allowed on a sealed segment. Fails with ATTRIBUTE_MISMATCH unless each of `expected` holds. */
  | { type: "attributes"; changes: AttributeChanges; expected?: AttributeChanges }
  | { type: "seal" | "unseal" | "delete" }
  | { type: "truncate"; offset: number }
  | { type: "concat"; offset: number; source: string }
  /** Creates `name` with the source's bytes below `offset`, at the same offsets, and none of its attributes. */
  | { type: "fork"; source: string; offset: number }
);

/**
 * Segments: named, append-only byte sequences with attributes. When a call resolves, the backend has it.
 * A missing segment is SEGMENT_NOT_FOUND, a change through a read-only handle is INVALID_ARGUMENT, and a
 * change by a former owner is NOT_PRIMARY. Any other failed change has an unknown outcome.
 */
export interface SyncStorage {
  /** Else SEGMENT_EXISTS. */
  create(name: string, policy?: RollingPolicy): Promise<SegmentHandle>;
  /** Never takes ownership. */
  openRead(name: string): Promise<SegmentHandle>;
  openWrite(name: string): Promise<SegmentHandle>;
  /** `offset` must be the length, else BAD_OFFSET. SEGMENT_SEALED. The attributes change with the write. */
  write(
    handle: SegmentHandle,
    offset: number,
    data: Uint8Array,
    attributes?: AttributeChanges,
  ): Promise<void>;
  /** Exactly that range. Past the length, INVALID_ARGUMENT; below the start, SEGMENT_TRUNCATED. */
  read(handle: SegmentHandle, offset: number, length: number, options?: CallOptions): Promise<Uint8Array>;
  seal(handle: SegmentHandle): Promise<void>;
  unseal(handle: SegmentHandle): Promise<void>;
  /** Moves the source to the target's end. It must be whole (SEGMENT_TRUNCATED) and sealed (SEGMENT_NOT_SEALED). */
  concat(target: SegmentHandle, offset: number, source: string): Promise<void>;
  /** Drops the bytes below `offset`, also when sealed. */
  truncate(handle: SegmentHandle, offset: number): Promise<void>;
  delete(handle: SegmentHandle): Promise<void>;
  exists(name: string): Promise<boolean>;
  info(name: string): Promise<SegmentInfo>;
  /** In any order. */
  list(prefix?: string): AsyncIterable<SegmentInfo>;
  /** The batch form: all of the operations, in order, or none. Batches take effect in the order of the calls. */
  apply(operations: readonly SegmentOperation[]): Promise<void>;
  close(): Promise<void>;

  /** Nothing keeps the `data` of a write once its call has resolved. The store then reuses that memory. */
  readonly keepsNoBuffers?: boolean;
  /** For reading ahead: like `read`, but without joining the parts, and cut short where that saves a request. */
  startRead?(handle: SegmentHandle, offset: number, maxLength: number, options?: CallOptions): StartedRead;
  /** Opened read-only: catches up with the owner. Resolves to whether anything changed. */
  refresh?(): Promise<boolean>;
  /** Repacks, and deletes what nothing has needed for `graceMs`. */
  collectGarbage?(options?: GarbageOptions): Promise<GarbageReport>;
}

/** A read whose length is already known, while its bytes are on their way. */
export interface StartedRead {
  length: number;
  parts: Promise<Uint8Array[]>;
}

/** What `collectGarbage` takes. */
export interface GarbageOptions {
  /** Overrides `gcGraceMs`. A reader in another process that is caught out starts its read again. */
  graceMs?: number;
  /** Resolves only when nothing that was deleted, truncated or erased before the call is stored anywhere. */
  purge?: boolean;
}

/** What `collectGarbage` deleted, and what it had to leave. */
export interface GarbageReport {
  deletedChunks: number;
  deletedBytes: number;
  /** Unused, but still within the grace period. */
  waitingChunks: number;
  /** After a purge: up to 1,000 forks that may still have records which their sources have removed. */
  heldByForks?: { stream: string; from: number; to: number }[];
}
