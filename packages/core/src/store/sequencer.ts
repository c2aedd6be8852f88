import { randomId } from "../base/clock.js";
import type { Context } from "../base/context.js";
import { invalidArgument } from "../base/errors.js";
import { checkExpectedAttributes, checkWholeNumber } from "../base/validate.js";
import type { AttributeChanges } from "../segments/contract.js";
import type {
  AppendOptions,
  AppendResult,
  CreateStreamOptions,
  InitialState,
  Retention,
} from "../streams/contract.js";
import * as errors from "../streams/errors.js";
import { type CheckedBatch, checkBatch } from "../streams/record-encoder.js";
import type { GroupBuilder, Position, StreamIdentity } from "./entries.js";
import type { ShardState } from "./shard-state.js";

export interface StreamRef {
  readonly slot: number;
  readonly identity: StreamIdentity;
}

/** A stream as it will be once everything accepted so far is durable. */
interface Head extends StreamRef {
  first: number;
  next: number;
  sealed: boolean;
  readonly attributes: Map<string, string>;
}

/**
 * Decides each call against the calls accepted before it, durable or not, and writes its entries. Every method
 * is synchronous, and throws before it has written anything.
 */
export class Sequencer {
  readonly #bySlot: Record<number, Head> = {};
  readonly #byName = new Map<string, Head>();
  #nextSlot: number;

  constructor(
    state: ShardState,
    private readonly builder: GroupBuilder,
    private readonly context: Context,
  ) {
    this.#nextSlot = state.nextSlot;
    for (const {
      slot,
      identity,
      start,
      nextSequenceNumber: next,
      sealed,
      attributes,
    } of state.byName.values()) {
      this.#add({
        slot,
        identity,
        first: start.sequenceNumber,
        next,
        sealed,
        attributes: new Map(attributes),
      });
    }
  }

  create(name: string, options: CreateStreamOptions): StreamRef {
    const existing = this.#byName.get(name);
    if (existing && options.exclusive) throw errors.streamExists(name);
    if (existing) return existing;
    const batch = checkBatch(options.records ?? []);
    const { firstSequenceNumber = 0 } = options.restore ?? {};
    checkWholeNumber(firstSequenceNumber + batch.records.length, "A sequence number");
    const head = this.#newHead(name, firstSequenceNumber, firstSequenceNumber, options.restore);
    this.builder.addChange(head.slot, { type: "create", identity: head.identity, firstSequenceNumber });
    this.#initialise(head, batch, options);
    return head;
  }

  fork(stream: StreamRef, at: Position, name: string, options: InitialState): StreamRef {
    const source = this.#head(stream);
    if (this.#byName.has(name)) throw errors.streamExists(name);
    if (at.sequenceNumber < source.first) throw errors.streamTruncated(source.identity.name, source.first);
    const batch = checkBatch(options.records ?? []);
    const head = this.#newHead(name, source.first, at.sequenceNumber);
    this.builder.addChange(head.slot, { type: "fork", identity: head.identity, source: source.slot, at });
    this.#initialise(head, batch, options);
    return head;
  }

  append(stream: StreamRef, batch: CheckedBatch, options?: AppendOptions): AppendResult {
    const head = this.#head(stream);
    const sequenceNumber = head.next;
    const nextSequenceNumber = sequenceNumber + batch.records.length;
    if (options?.expectedAttributes) expectAttributes(head, options.expectedAttributes);
    if (head.sealed && batch.size > 0) throw errors.streamSealed(head.identity.name);
    const expected = options?.expectedSequenceNumber ?? sequenceNumber;
    if (expected !== sequenceNumber)
      throw errors.sequenceMismatch(head.identity.name, expected, sequenceNumber);
    checkWholeNumber(nextSequenceNumber, "A sequence number");

    if (batch.size > 0) this.builder.addRecords(head.slot, batch, Math.floor(this.context.clock.now()));
    head.next = nextSequenceNumber;
    if (options) {
      const { attributes, positionAttribute, seal } = options;
      const position =
        positionAttribute &&
        Object.fromEntries([positionAttribute].flat().map((key) => [key, String(sequenceNumber)]));
      if (attributes || position) this.#setAttributes(head, { ...attributes, ...position });
      if (seal && !head.sealed) this.builder.addChange(head.slot, { type: "seal" });
      if (seal) head.sealed = true;
    }
    return { sequenceNumber, nextSequenceNumber };
  }

  setRetention(stream: StreamRef, retention: Retention): void {
    this.builder.addChange(this.#head(stream).slot, { type: "retention", retention });
  }

  truncate(stream: StreamRef, at: Position): void {
    const head = this.#head(stream);
    if (at.sequenceNumber <= head.first) return;
    this.builder.addChange(head.slot, { type: "truncate", at });
    head.first = at.sequenceNumber;
  }

  concat(stream: StreamRef, sourceName: string): AppendResult {
    const target = this.#head(stream);
    const source = this.#byName.get(sourceName);
    if (!source) throw errors.streamNotFound(sourceName);
    if (source === target) throw invalidArgument("A stream cannot be concatenated to itself.");
    if (target.sealed) throw errors.streamSealed(target.identity.name);
    if (!source.sealed) throw errors.streamNotSealed(sourceName);
    if (source.first > 0) throw errors.streamTruncated(sourceName, source.first);
    const result = { sequenceNumber: target.next, nextSequenceNumber: target.next + source.next };
    checkWholeNumber(result.nextSequenceNumber, "A sequence number");
    this.builder.addChange(target.slot, { type: "concat", source: source.slot });
    target.next = result.nextSequenceNumber;
    this.#remove(source);
    return result;
  }

  delete(stream: StreamRef, expected: AttributeChanges): void {
    const head = this.#head(stream);
    expectAttributes(head, expected);
    this.builder.addChange(head.slot, { type: "delete" });
    this.#remove(head);
  }

  #head(stream: StreamRef): Head {
    const head = this.#bySlot[stream.slot];
    if (!head) throw errors.streamNotFound(stream.identity.name);
    return head;
  }

  #newHead(name: string, first: number, next: number, restore: CreateStreamOptions["restore"] = {}): Head {
    const { id = randomId(this.context.random), createdAt = this.context.clock.now() } = restore;
    const slot = this.#nextSlot++;
    return this.#add({
      slot,
      identity: { name, id, createdAt },
      first,
      next,
      sealed: false,
      attributes: new Map(),
    });
  }

  #initialise(head: Head, batch: CheckedBatch, { attributes, retention, seal }: InitialState): void {
    if (retention) this.setRetention(head, retention);
    this.append(head, batch, { attributes, seal });
  }

  #setAttributes(head: Head, changes: AttributeChanges): void {
    this.builder.addChange(head.slot, { type: "attributes", changes });
    for (const [key, value] of Object.entries(changes)) {
      if (value === null) head.attributes.delete(key);
      else head.attributes.set(key, value);
    }
  }

  #add(head: Head): Head {
    this.#bySlot[head.slot] = head;
    this.#byName.set(head.identity.name, head);
    return head;
  }

  #remove(head: Head): void {
    delete this.#bySlot[head.slot];
    this.#byName.delete(head.identity.name);
  }
}

function expectAttributes(head: Head, expected: AttributeChanges): void {
  checkExpectedAttributes(head.identity.name, expected, (key) => head.attributes.get(key));
}
