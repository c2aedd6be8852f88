import { hasCode } from "../base/errors.js";
import { damaged } from "../formats/header.js";
import { comparePositions, type LogFiles, type LogPosition } from "./log-files.js";

/** What a log's snapshots and commits are applied to. */
export interface StateMachine {
  restore(state: Buffer, name: string): void;
  apply(payload: Buffer, name: string): void | Promise<void>;
}

const MAX_READ_AHEAD = 8;
const MAX_RELOADS = 20;
const LOOKS_AFTER_LOSS = 4;
/** Commits that hold data outlast their snapshots, so a follower that is far behind may meet no gap to tell it so. */
const COMMITS_BETWEEN_LOOKS = 32;

/**
 * For a follower that has found a chunk missing, and must tell whether its owner has collected it. A listing can miss
 * the snapshot that has just taken another's place, and one look would then call that damage.
 */
export async function refreshAfterLoss(follower: { refresh(): Promise<unknown> }): Promise<void> {
  for (let look = 0; look < LOOKS_AFTER_LOSS; look++) await follower.refresh();
}

/** Follows a fenced log without writing to it. An opener replays with it too. */
export class LogReader {
  /** The next commit to read. */
  position: LogPosition = { epoch: 1, number: 0 };
  serial = 0;
  /** The newest snapshot that covers nothing unread. */
  #knownSnapshot: LogPosition | undefined;
  #hasRead = false;

  constructor(
    private readonly files: LogFiles,
    private readonly machine: StateMachine,
  ) {}

  /** Jumps to the newest snapshot if that covers commits not yet read, and says whether it did. */
  async skipToSnapshot(): Promise<boolean> {
    for (let attempt = 0; attempt < MAX_RELOADS; attempt++) {
      const newest = (await this.files.listSnapshots(this.#knownSnapshot)).at(-1);
      if (!newest || comparePositions(newest, this.position) < 0) {
        this.#knownSnapshot = newest ?? this.#knownSnapshot;
        return false;
      }
      const snapshot = await this.files.readSnapshot(newest);
      // Collected since the listing, so there is a newer one.
      if (!snapshot) continue;
      this.machine.restore(snapshot.state, this.files.snapshotName(newest));
      this.position = { epoch: newest.epoch, number: newest.number + 1 };
      this.serial = snapshot.serial + 1;
      this.#knownSnapshot = newest;
      return true;
    }
    throw damaged(`${this.files.prefix}snapshots/`, "its newest snapshot is listed but cannot be read");
  }

  /** Applies commits until it comes to a free number or to `endEpoch`. Resolves to false if `limit` stopped it first. */
  async readOn(endEpoch = Infinity, limit = Infinity): Promise<boolean> {
    const endSerial = this.serial + limit;
    // A follower that has caught up expects little.
    let width = this.#hasRead ? 1 : MAX_READ_AHEAD;
    this.#hasRead = true;
    while (this.position.epoch < endEpoch) {
      if (this.serial >= endSerial) return false;
      const { epoch, number } = this.position;
      const reads = await Promise.allSettled(
        Array.from({ length: width }, (_, ahead) => this.files.readCommit({ epoch, number: number + ahead })),
      );
      // An opener keeps appends waiting, and what it replays is bounded in bytes.
      width = Math.min(width * 2, MAX_READ_AHEAD * (limit === Infinity ? 2 : 1));
      for (const read of reads) {
        if (read.status === "rejected") throw read.reason;
        const commit = read.value;
        if (!commit) return true;
        if (commit !== "fence") {
          const name = this.files.commitName(this.position);
          if (commit.serial !== this.serial) throw damaged(name, "a commit before it is missing");
          await this.machine.apply(commit.payload, name);
          this.serial++;
          this.position = { epoch, number: this.position.number + 1 };
        }
        if (commit === "fence" || commit.closes) {
          // Commits beyond a fence do not count.
          this.position = { epoch: epoch + 1, number: 0 };
          break;
        }
      }
    }
    return true;
  }

  /** Reads what an owner has committed since the last call. Resolves to whether there was anything. */
  async catchUp(): Promise<boolean> {
    const before = this.serial;
    for (let reload = 0; reload < MAX_RELOADS; reload++) if (!(await this.#readUntilOvertaken())) break;
    return this.serial !== before;
  }

  /**
   * Like `catchUp`, which takes a missing commit for the log's end. Commits that were there before it read show
   * otherwise, unless they lie within the owner's window.
   */
  async readToEnd(window: number): Promise<void> {
    if (this.serial === 0) await this.skipToSnapshot();
    const listed = await this.files.listCommits(this.position);
    // More than once, since a listing can miss the snapshot that has just taken a commit's place.
    for (let attempt = 0; attempt < MAX_RELOADS; attempt++) {
      await this.catchUp();
      const beyond = { epoch: this.position.epoch, number: this.position.number + window };
      if (listed.every((commit) => comparePositions(commit, beyond) < 0)) return;
    }
    throw damaged(this.files.commitName(this.position), "it is missing");
  }

  /** Resolves to true once it has skipped to a snapshot, and to false at the log's end. */
  async #readUntilOvertaken(): Promise<boolean> {
    for (let isAtEnd = false; !isAtEnd; ) {
      try {
        isAtEnd = await this.readOn(Infinity, COMMITS_BETWEEN_LOOKS);
      } catch (error) {
        if (hasCode(error, "DATA_DAMAGED") && (await this.skipToSnapshot())) return true;
        throw error;
      }
      // A free number is the end only if no snapshot has taken its commit's place.
      if (await this.skipToSnapshot()) return true;
    }
    return false;
  }
}
