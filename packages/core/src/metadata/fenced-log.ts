import { mapConcurrently } from "../base/async.js";
import { BufferLoan } from "../base/buffer-loan.js";
import { type Random, randomId } from "../base/clock.js";
import { hasCode, invariant } from "../base/errors.js";
import { blockPositionsIn } from "../formats/envelope.js";
import { damaged } from "../formats/header.js";
import { checkPrimary, claimEpoch, isSpareMarker } from "./epochs.js";
import {
  comparePositions,
  createIfAbsent,
  type LogFiles,
  type LogPosition,
  notPrimary,
} from "./log-files.js";
import { LogReader, type StateMachine } from "./log-reader.js";

/** Has a use for some commits after the log is done with them, and deletes those itself. */
export interface CommitKeeper {
  /** Asked only about commits that a snapshot covers. */
  keeps(position: LogPosition): Promise<boolean>;
  /** The commits up to this one may be deleted from now on. */
  release(position: LogPosition): void;
}

export interface FencedLogOptions {
  files: LogFiles;
  machine: StateMachine;
  random: Random;
  /** The most commits that an owner has in flight. Part of the format: every owner must use the same. */
  window: number;
  keeper?: CommitKeeper;
}

export interface StoredCommit {
  size: number;
  /** Where each block starts. */
  blocks: number[];
}

/** A number and the bytes that are for ever its own. */
export interface PreparedCommit {
  readonly number: number;
  /** Until this resolves the outcome is unknown. After a failure, and only then, call it again or stop writing. */
  write(): Promise<StoredCommit>;
}

interface Needless {
  commits: LogPosition[];
  /** The names of snapshots and markers. */
  others: string[];
}

const DELETE_CONCURRENCY = 8;

/**
 * A log with one writer, built on create-if-absent alone. A new owner takes the next number of the old one's
 * epoch with a fence, so the old one's next commit fails. docs/internals/architecture.md has the protocol.
 */
export class FencedLog {
  readonly #files: LogFiles;
  readonly #window: number;
  readonly #keeper: CommitKeeper | undefined;
  readonly #writerId: string;
  readonly #firstSerial: number;
  /** Commits that have landed while an earlier one has not. */
  readonly #early = new Set<number>();
  #nextNumber = 0;
  #acknowledged = 0;
  #fenced = false;
  /** The number of the last snapshot, if all that it made needless is gone. */
  #collectedThrough: number | undefined;

  private constructor(
    options: FencedLogOptions,
    writerId: string,
    firstSerial: number,
    readonly epoch: number,
    /** Whether an earlier owner had to be fenced, and so may have left work half done. */
    readonly tookOver: boolean,
  ) {
    this.#files = options.files;
    this.#window = options.window;
    this.#keeper = options.keeper;
    this.#writerId = writerId;
    this.#firstSerial = firstSerial;
  }

  /** Takes ownership, and replays the log into the machine. */
  static async open(options: FencedLogOptions): Promise<FencedLog> {
    const { files, machine, random, window } = options;
    const writerId = randomId(random);
    const epoch = await claimEpoch(files, writerId);
    const reader = new LogReader(files, machine);
    let tookOver = false;
    try {
      if ((await reader.skipToSnapshot()) && reader.position.epoch >= epoch) throw notPrimary();
      for (await reader.readOn(epoch); reader.position.epoch < epoch; await reader.readOn(epoch)) {
        await fenceFreeNumber(files, reader, window);
        tookOver = true;
      }
    } catch (error) {
      // What a later owner has collected looks like damage.
      if (hasCode(error, "DATA_DAMAGED")) await checkPrimary(files, epoch);
      throw error;
    }
    const log = new FencedLog(options, writerId, reader.serial, epoch, tookOver);
    // If what was replayed is stale, a later owner has fenced this number.
    await log.prepare([]).write();
    return log;
  }

  /** How many commits of this epoch have landed without a gap. Only those count. */
  get acknowledged(): number {
    return this.#acknowledged;
  }

  prepare(payload: readonly Uint8Array[], { closes = false } = {}): PreparedCommit {
    invariant(this.#nextNumber - this.#acknowledged < this.#window, "commits in flight fit the window");
    const position = { epoch: this.epoch, number: this.#nextNumber++ };
    const header = { writerId: this.#writerId, serial: this.#firstSerial + position.number, closes };
    const loan = new BufferLoan();
    let bytes: Buffer | undefined;
    return {
      number: position.number,
      write: async () => {
        if (this.#fenced) throw notPrimary();
        bytes ??= await this.#files.encodeCommit(position, header, payload, loan);
        if (!(await createIfAbsent(this.#files.chunks, this.#files.commitName(position), bytes))) {
          const found = await this.#files.readCommit(position);
          if (typeof found !== "object" || found.writerId !== this.#writerId) {
            this.#fenced = true;
            throw notPrimary();
          }
        }
        this.#early.add(position.number);
        while (this.#early.delete(this.#acknowledged)) this.#acknowledged++;
        const stored = { size: bytes.length, blocks: blockPositionsIn(bytes) };
        if (this.#files.chunks.capabilities?.keepsNoBuffers === true) loan.end();
        return stored;
      },
    };
  }

  /** Fails with NOT_PRIMARY if another owner had begun to open the log before this call. */
  checkPrimary(): Promise<void> {
    return checkPrimary(this.#files, this.epoch);
  }

  /**
   * Stores the state as of a commit of this epoch, and deletes what that makes needless. One call at a time.
   * With `search`, it also finds what a write that landed late has left.
   */
  async snapshot(number: number, state: readonly Uint8Array[], { search = false } = {}): Promise<void> {
    invariant(number < this.#acknowledged, "a snapshot covers only acknowledged commits");
    const files = this.#files;
    const last = search ? undefined : this.#collectedThrough;
    this.#collectedThrough = undefined;
    await files.createSnapshot({ epoch: this.epoch, number }, this.#firstSerial + number, state);
    // An opener that missed this snapshot would fence a number freed below, and serve a table with a hole.
    await this.checkPrimary();
    this.#keeper?.release({ epoch: this.epoch, number });
    const { commits, others } =
      last === undefined ? await this.#findNeedless(number) : this.#ownSince(last, number);
    await mapConcurrently([...others, ...commits], DELETE_CONCURRENCY, async (old) => {
      if (typeof old === "string") await files.chunks.delete(old);
      else if (!(await this.#keeper?.keeps(old))) await files.chunks.delete(files.commitName(old));
    });
    this.#collectedThrough = number;
  }

  /** Ends the epoch, so that the next owner needs no fence. Every commit must have been acknowledged. */
  async close(): Promise<void> {
    invariant(this.#acknowledged === this.#nextNumber, "no commit is in flight at close");
    await this.prepare([], { closes: true }).write();
  }

  async #findNeedless(number: number): Promise<Needless> {
    const files = this.#files;
    const position = { epoch: this.epoch, number };
    const snapshots = (await files.listSnapshots()).filter((old) => comparePositions(old, position) < 0);
    // Fences stay for ever, since a paused owner may wake at any time.
    const commits = (await files.listCommits()).filter((old) => comparePositions(old, position) <= 0);
    const markers = (await files.listMarkers()).filter((marker) => isSpareMarker(marker, this.epoch));
    const others = [
      ...snapshots.map((old) => files.snapshotName(old)),
      ...markers.map((marker) => files.markerName(marker)),
    ];
    return { commits, others };
  }

  /** After one search an owner knows the names, and lists no more. */
  #ownSince(last: number, number: number): Needless {
    const { epoch } = this;
    return {
      commits: Array.from({ length: number - last }, (_, index) => ({ epoch, number: last + 1 + index })),
      others: number > last ? [this.#files.snapshotName({ epoch, number: last })] : [],
    };
  }
}

async function fenceFreeNumber(files: LogFiles, reader: LogReader, window: number): Promise<void> {
  const { epoch, number } = reader.position;
  const beyondWindow = (await files.listCommits(reader.position)).some(
    (commit) => commit.epoch === epoch && commit.number >= number + window,
  );
  if (!beyondWindow) {
    // If the old owner takes the number first, the caller reads that commit and comes back.
    if (await files.createFence(reader.position)) reader.position = { epoch: epoch + 1, number: 0 };
  } else if (!(await files.readCommit(reader.position))) {
    // It was acknowledged before that later commit was sent. A fence here would bury all that follows.
    throw damaged(files.commitName(reader.position), "it is missing");
  }
}
