import {
  type Context,
  type ForkOptions,
  hasCode,
  type InitialState,
  type Stream,
  TierlineError,
} from "@tierline/core";
import { ignore, messageOf, randomId } from "@tierline/core/internal";
import {
  type Alarms,
  DELETED_ATTRIBUTE,
  EXPIRY_ALARM,
  type HttpSettings,
  httpRows,
  type System,
  type SystemState,
} from "@tierline/core/light";
import type { Access } from "../http/access.js";
import type { Services } from "../http/services.js";
import { ExpiryTracker } from "./expiry.js";
import { describe, type HttpStream } from "./http-stream.js";
import type { Offset } from "./offsets.js";

/** How long a fork that is being made keeps its source's name, in case the process that makes it dies. */
const FORKING_TIMEOUT_MS = 600_000;
/** How often a deleted stream that nobody asks for is checked for forks that the library has deleted. */
const DELETED_REVIEW_MS = 600_000;
const NOTES_AT_ONCE = 100;

/**
 * Finds streams, and gives them the protocol's life cycle: expiry, and soft deletion while forks remain. What a caller
 * asks for goes through its access. The housekeeping does not, since a fork and its source may have different owners.
 */
export class Catalog {
  readonly expiry: ExpiryTracker;
  readonly #unguarded: Access;
  readonly #system: System;
  readonly #context: Context;
  readonly #ownedSince: (name: string) => number | undefined;

  constructor({ unguarded, context }: Services, ownedSince: (name: string) => number | undefined) {
    this.expiry = new ExpiryTracker(context.clock);
    this.#unguarded = unguarded;
    this.#system = unguarded.system;
    this.#context = context;
    this.#ownedSince = ownedSince;
  }

  /** Else STREAM_NOT_FOUND or STREAM_DELETED. */
  async open(access: Access, name: string): Promise<HttpStream> {
    const stream = await this.#openAny(access, name);
    if (stream.deleted) throw streamDeleted();
    return stream;
  }

  /** Also finds a soft-deleted stream. */
  find(access: Access, name: string): Promise<HttpStream | undefined> {
    return unlessMissing(this.#openAny(access, name));
  }

  /** Whether the offset is one of this stream's, and not of another that had or has its name. */
  async hasOffset({ offsets, origin, lineage }: HttpStream, offset: Offset): Promise<boolean> {
    if (offsets.has(offset)) return true;
    // A fork that was stored without a lineage has to ask its source, whose name is kept for it.
    if (lineage || !origin || offset.sequenceNumber > origin.at) return false;
    const source = await this.find(this.#unguarded, origin.source);
    if (!source) return false;
    const [note] = await this.#system.getRows(source.handle, [httpRows.fork.key(origin.id)]);
    return note !== null && this.hasOffset(source, offset);
  }

  /** Else STREAM_EXISTS. */
  async create(
    { store, system }: Access,
    name: string,
    initial: InitialState,
    settings: HttpSettings,
  ): Promise<HttpStream> {
    const options = { ...initial, exclusive: true };
    const isPlain = (settings.ttlSeconds ?? settings.expiresAt) === undefined;
    return this.#begin(
      system,
      await (isPlain
        ? store.createStream(name, options)
        : system.create(name, { ...options, ...this.#stateOf(settings) })),
    );
  }

  async fork(
    { system }: Access,
    { handle }: HttpStream,
    name: string,
    options: ForkOptions,
    { point, ...settings }: HttpSettings & { point: { at: number; subOffset: number } },
  ): Promise<HttpStream> {
    const id = randomId(this.#context.random);
    const { fork, forking, lastFork } = httpRows;
    const state = this.#stateOf({ ...settings, origin: { source: handle.name, id, ...point } });
    // Noted first: a note whose fork was never made is ignored, but a fork without a note would be missed.
    const notes = [
      fork.change([id], name),
      forking.change([id], this.#context.clock.now()),
      lastFork.change([], id),
    ];
    const ending = [forking.change([id], null)];
    try {
      await this.#system.write([
        { stream: handle, rows: notes, expectedAttributes: { [DELETED_ATTRIBUTE]: null } },
      ]);
      return await this.#begin(system, await system.fork(handle, name, { ...options, ...state }));
    } catch (error) {
      // Only a refusal shows that no fork was made. Left in place, the notes would grow with every retry.
      if (hasCode(error, "STREAM_EXISTS", "STREAM_TRUNCATED", "INVALID_NAME", "FORBIDDEN"))
        ending.push(fork.change([id], null));
      throw hasCode(error, "ATTRIBUTE_MISMATCH") ? sourceDeleted() : error;
    } finally {
      // Opening follows a shard that has moved, which a write does not. If this fails, the mark lapses by itself.
      await this.#system
        .open(handle.name)
        .then(() => this.#system.write([{ stream: handle, rows: ending }]))
        .catch(ignore);
    }
  }

  /** For a stream whose alarm has gone off: deletes it if its time has come, and otherwise sets the alarm again. */
  async review(name: string): Promise<void> {
    const stream = await this.find(this.#unguarded, name);
    const since = this.#ownedSince(name);
    if (!stream || since === undefined) return;
    const alarms = this.#alarmIn(stream.deleted ? DELETED_REVIEW_MS : this.expiry.remainingMs(stream, since));
    await unlessMissing(this.#system.write([{ stream: stream.handle, alarms }]));
  }

  /** Deletes the stream, softly if it has forks, and then each soft-deleted source that was kept only for it. */
  async delete({ permit, auditor }: Access, stream: HttpStream): Promise<void> {
    const { name } = stream.handle;
    permit?.demand("write", name);
    const deleting = this.#delete(stream);
    return auditor?.audit([{ action: "delete", stream: name }], deleting) ?? deleting;
  }

  async #delete(stream: HttpStream): Promise<void> {
    while (true) {
      try {
        return await unlessMissing(this.#tryToDelete(stream));
      } catch (error) {
        // A fork has begun meanwhile, perhaps on another node, so look again.
        if (!hasCode(error, "ROW_MISMATCH")) throw error;
      }
    }
  }

  #stateOf(settings: HttpSettings): SystemState {
    const { ttlSeconds = Infinity, expiresAt } = settings;
    const remainingMs =
      expiresAt === undefined ? ttlSeconds * 1000 : Date.parse(expiresAt) - this.#context.clock.now();
    return { rows: [httpRows.settings.change([], settings)], alarms: this.#alarmIn(remainingMs) };
  }

  /** Always later than now, so that a sweep comes to an end. */
  #alarmIn(ms: number): Alarms {
    const time = Math.min(Math.ceil(this.#context.clock.now() + Math.max(ms, 1)), Number.MAX_SAFE_INTEGER);
    return { [EXPIRY_ALARM]: ms === Infinity ? null : time };
  }

  async #begin(system: System, handle: Stream): Promise<HttpStream> {
    const stream = await describe(system, handle);
    this.expiry.begin(stream);
    return stream;
  }

  async #openAny({ store, system }: Access, name: string): Promise<HttpStream> {
    const stream = await describe(system, await store.openStream(name), this.#system);
    // Only a stream's owner sees every use of it.
    const since = this.#ownedSince(name);
    if (since === undefined || (!stream.deleted && this.expiry.remainingMs(stream, since) > 0)) return stream;
    await this.#delete(stream);
    return describe(system, await store.openStream(name));
  }

  async #tryToDelete({ handle: { name, id }, origin, deleted }: HttpStream): Promise<void> {
    const handle = await this.#unguarded.store.openStream(name);
    if (handle.id !== id) return;
    const lastForkKey = httpRows.lastFork.key();
    const [lastFork = null] = await this.#system.getRows(handle, [lastForkKey]);
    if ((await this.#isBeingForked(handle)) || (await this.#hasForks(handle))) {
      const mark = { attributes: { [DELETED_ATTRIBUTE]: "true" }, alarms: this.#alarmIn(DELETED_REVIEW_MS) };
      if (!deleted) await this.#system.write([{ stream: handle, ...mark, seal: true }]);
      // Forks keep the records that they share, so only the name has to stay.
      const { firstSequenceNumber, nextSequenceNumber } = await handle.info();
      if (firstSequenceNumber < nextSequenceNumber && !(await this.#isBeingForked(handle)))
        await handle.truncate(nextSequenceNumber);
      return;
    }
    await this.#system.write([{ stream: handle, expectedRows: [[lastForkKey, lastFork]], delete: true }]);
    this.expiry.forget(handle.id);
    if (!origin) return;
    // The stream is gone whatever follows. Its note is ignored from now on, and a sweep finds a source that is left.
    await unlessMissing(this.#releaseSource(origin.source, origin.id)).catch((error: unknown) =>
      this.#context.logger.warn({ reason: messageOf(error) }, "A deleted fork's source could not be told"),
    );
  }

  async #releaseSource(name: string, forkId: string): Promise<void> {
    const handle = await this.#unguarded.store.openStream(name);
    await this.#system.write([{ stream: handle, rows: [httpRows.fork.change([forkId], null)] }]);
    const source = await describe(this.#system, handle);
    if (source.deleted) await this.#delete(source);
  }

  async #isBeingForked(handle: Stream): Promise<boolean> {
    const marks = await this.#system.scanRows(handle, { prefix: httpRows.forking.prefix() });
    const since = this.#context.clock.now() - FORKING_TIMEOUT_MS;
    return marks.some(([, at]) => httpRows.forking.decode(at) > since);
  }

  /** Each note is checked, since the library deletes a fork without telling its source. */
  async #hasForks(handle: Stream, after?: string): Promise<boolean> {
    const { fork, settings } = httpRows;
    const notes = await this.#system.scanRows(handle, { prefix: fork.prefix(), after, limit: NOTES_AT_ONCE });
    for (const [key, name] of notes) {
      const found = await unlessMissing(this.#system.getRows({ name: fork.decode(name) }, [settings.key()]));
      if (settings.decode(found?.[0])?.origin?.id === fork.textIn(key, 0)) return true;
    }
    return notes.length === NOTES_AT_ONCE && this.#hasForks(handle, notes.at(-1)?.[0]);
  }
}

export function streamDeleted(): TierlineError {
  return new TierlineError(
    "STREAM_DELETED",
    "The stream was deleted. Its name is free once its forks are deleted.",
  );
}

export function sourceDeleted(): TierlineError {
  return new TierlineError(
    "SOURCE_DELETED",
    "The stream to fork was deleted. Fork one of its forks instead.",
  );
}

async function unlessMissing<T>(work: Promise<T>): Promise<T | undefined> {
  try {
    return await work;
  } catch (error) {
    if (hasCode(error, "STREAM_NOT_FOUND")) return undefined;
    throw error;
  }
}
