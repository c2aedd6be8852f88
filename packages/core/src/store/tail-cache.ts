import { BufferLoan } from "../base/buffer-loan.js";
import { sliceParts, totalLength } from "../base/bytes.js";
import { invariant } from "../base/errors.js";
import type { GroupLog } from "../log/contract.js";
import type { Batch } from "./batch.js";
import type { StreamState } from "./stream-state.js";

type Parts = readonly Buffer[];

/** The log's recent groups, in memory. Under pressure tiered ones go first, then those that the log can reread. */
export class TailCache {
  log: Pick<GroupLog, "read"> = {};
  /** In order of position. */
  readonly #groups = new Map<number, Parts>();
  readonly #tiered: Batch[] = [];
  #bytes = 0;

  add(position: number, parts: Parts): void {
    this.#groups.set(position, parts);
    this.#bytes += weightOf(parts);
  }

  markTiered(batch: Batch): void {
    this.#tiered.push(batch);
    this.#bytes += batch.overheadBytes;
  }

  shrinkTo(limitBytes: number): void {
    while (this.#bytes > limitBytes) {
      const batch = this.#tiered.shift();
      if (!batch) break;
      for (const [stream, { offset }] of batch.reached) stream.tail.dropBefore(offset);
      for (let position = batch.start; position < batch.end; position++) this.#evict(position);
      this.#bytes -= batch.overheadBytes;
    }
    if (this.#bytes <= limitBytes || !this.log.read) return;
    for (const position of this.#groups.keys()) {
      this.#evict(position);
      if (this.#bytes <= limitBytes) return;
    }
  }

  get(position: number): Parts | undefined {
    return this.#groups.get(position);
  }

  /** The groups from `from` up to `to`. What has to be reread is not kept. */
  async load(from: number, to: number, loan = new BufferLoan()): Promise<Parts[]> {
    const groups: Parts[] = [];
    while (from + groups.length < to) {
      const cached = this.#groups.get(from + groups.length);
      if (cached) {
        groups.push(cached);
        continue;
      }
      invariant(this.log.read, "a group that cannot be reread stays in memory");
      for (const group of await this.log.read(from + groups.length, to, loan)) groups.push([group]);
    }
    return groups;
  }

  #evict(position: number): void {
    const parts = this.#groups.get(position);
    if (!parts) return;
    this.#groups.delete(position);
    this.#bytes -= weightOf(parts);
  }
}

/** A stream's bytes from `from` up to `to`, all of which lie in the group that `parts` make up. Nothing is copied. */
export function sliceTail(stream: StreamState, from: number, to: number, parts: Parts): Uint8Array[] {
  const slices: Uint8Array[] = [];
  let offset = from;
  for (let index = stream.tail.indexAfter(from); offset < to; index++) {
    const piece = stream.tail.at(index);
    invariant(piece && piece.offset <= offset, "the tail holds the range");
    const skip = offset - piece.offset;
    const length = Math.min(piece.length - skip, to - offset);
    for (const slice of sliceParts(parts, piece.positionInGroup + skip, length)) slices.push(slice);
    offset += length;
  }
  return slices;
}

/** A group of one small record costs more in objects than in bytes. */
function weightOf(parts: Parts): number {
  return totalLength(parts) + 256;
}
