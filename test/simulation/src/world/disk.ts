import { dirname } from "node:path/posix";
import type { Disk, SyncedFile } from "../core.js";
import { failure, type Life, type World } from "./world.js";

interface File {
  cached: Buffer;
  synced: Buffer;
  unsynced: { position: number; data: Buffer }[];
}

/** By path. A directory is an empty file. */
type Names = Map<string, File>;

const SECTOR = 512;

function fileOf(bytes: Buffer = Buffer.alloc(0)): File {
  return { cached: bytes, synced: bytes, unsynced: [] };
}

function overlay(bytes: Buffer, position: number, data: Buffer): Buffer {
  const result = Buffer.alloc(Math.max(bytes.length, position + data.length));
  result.set(bytes);
  result.set(data, position);
  return result;
}

/** One machine's disk. Processes see the page cache; a power loss leaves only what was synced, and some of the rest. */
export class SimulatedDisk {
  faultRate = 0;
  fullUntil = 0;
  #visible: Names = new Map();
  readonly #durable: Names = new Map();
  /** Changes to directories that no sync has covered. */
  #unsynced: { directory: string; apply: (names: Names) => void }[] = [];
  #lockHolder: Life | undefined;

  constructor(private readonly world: World) {}

  /** What each file that is not empty holds, in the page cache. */
  *files(): Generator<[path: string, bytes: Buffer]> {
    for (const [path, { cached }] of this.#visible) if (cached.length > 0) yield [path, cached];
  }

  /** Durably, with the directories above it. */
  put(path: string, bytes?: Buffer): void {
    if (path === "/") return;
    const file = fileOf(bytes);
    for (const names of [this.#visible, this.#durable]) names.set(path, file);
    this.put(dirname(path));
  }

  losePower(): void {
    const { dice } = this.world;
    for (const { apply } of this.#unsynced.splice(0)) if (dice.chance(0.5)) apply(this.#durable);
    // An old change in a directory cannot bring a file back once the directory's removal is durable.
    for (const path of this.#durable.keys())
      if (dirname(path) !== "/" && !this.#durable.has(dirname(path))) this.#durable.delete(path);
    for (const file of this.#durable.values()) {
      for (const { position, data } of file.unsynced.splice(0)) {
        const fate = dice.pick(["applied", "dropped", "torn"]);
        this.world.fault(`unsynced write ${fate}`);
        for (let at = 0; at < data.length && fate !== "dropped"; at += SECTOR) {
          const sector = data.subarray(at, at + SECTOR);
          const left =
            fate === "applied" ? sector : dice.pick([sector, sector, undefined, dice.bytes(sector.length)]);
          if (left) file.synced = overlay(file.synced, position + at, left);
        }
      }
      file.cached = file.synced;
    }
    this.#visible = new Map(this.#durable);
  }

  /** What one process sees. */
  connect(life: Life): Disk {
    const { world } = this;
    const slowly = async <T>(what: string, effect: () => T): Promise<T> => {
      await life.sleep(0.1 + world.dice.fraction());
      world.note(`${life.name} disk ${what}`);
      return effect();
    };
    const find = (path: string): File => {
      const file = this.#visible.get(path);
      if (!file) throw failure("ENOENT");
      return file;
    };
    return {
      makeDirectory: (path) => slowly(`mkdir ${path}`, () => this.put(path)),
      syncDirectory: (path) =>
        slowly(`sync ${path}`, () => {
          for (const { directory, apply } of this.#unsynced) if (directory === path) apply(this.#durable);
          this.#unsynced = this.#unsynced.filter(({ directory }) => directory !== path);
        }),
      list: (path) =>
        slowly(`list ${path}`, () =>
          [...this.#visible.keys()]
            .filter((name) => dirname(name) === path)
            .map((name) => name.slice(path.length + 1)),
        ),
      read: (path, range) =>
        slowly(`read ${path}`, () => {
          const { cached } = find(path);
          if (!range) return Buffer.from(cached);
          return range.buffer.subarray(0, cached.subarray(range.position).copy(range.buffer));
        }),
      rename: (from, to) =>
        slowly(`rename ${from} ${to}`, () => {
          const file = find(from);
          this.#change(to, (names) => names.set(to, file).delete(from));
        }),
      remove: (path) =>
        slowly(`remove ${path}`, () => {
          // What a directory holds goes first, and that may be all that lasts.
          const inside = [...this.#visible.keys()].filter((name) => name.startsWith(`${path}/`));
          for (const name of inside) this.#change(path, (names) => names.delete(name));
          this.#change(path, (names) => {
            for (const name of names.keys()) if (`${name}/`.startsWith(`${path}/`)) names.delete(name);
          });
        }),
      open: (path) =>
        slowly(`open ${path}`, () => {
          if (!this.#visible.has(path)) {
            if (world.now < this.fullUntil) throw failure("ENOSPC");
            const file = fileOf();
            this.#change(path, (names) => names.set(path, file));
          }
          return this.#handle(life, find(path));
        }),
      lock: () =>
        slowly("lock", () => {
          if (this.#lockHolder && !this.#lockHolder.isDead) return undefined;
          this.#lockHolder = life;
          return async () => (this.#lockHolder = undefined);
        }),
    };
  }

  #change(path: string, apply: (names: Names) => void): void {
    apply(this.#visible);
    this.#unsynced.push({ directory: dirname(path), apply });
  }

  #handle(life: Life, file: File): SyncedFile {
    const { world } = this;
    /** Puts the bytes in the page cache. The result syncs them, or fails and leaves them there. */
    const begin = (parts: readonly Uint8Array[], position: number): (() => void) => {
      const whole = Buffer.concat(parts);
      const isFull = world.now < this.fullUntil && position + whole.length > file.cached.length;
      const write = { position, data: isFull ? whole.subarray(0, world.dice.below(whole.length)) : whole };
      file.cached = overlay(file.cached, position, write.data);
      file.unsynced.push(write);
      return () => {
        if (isFull) throw failure("ENOSPC");
        if (world.dice.chance(this.faultRate)) {
          world.fault("failed sync");
          throw failure("EIO");
        }
        file.unsynced.splice(file.unsynced.indexOf(write), 1);
        file.synced = overlay(file.synced, position, write.data);
      };
    };
    return {
      initialSize: file.cached.length,
      async write(parts, position) {
        const sync = life.isDead ? undefined : begin(parts, position);
        await life.sleep(life.syncMs * (0.5 + world.dice.fraction()));
        sync?.();
      },
      writeBlocking(parts, position) {
        if (life.isDead) throw failure("EIO");
        begin(parts, position)();
      },
      close: async () => {},
    };
  }
}
