/** Idle keys are forgotten in bulk: a `Map` that changes with every item keeps finished ones from being collected young. */
const MIN_SWEPT_KEYS = 4096;

/** Compared as a `Map` compares its keys. An item without a key is in no order. */
export type Key = string | number | undefined;

/** An item's place in the order of its key. Whoever takes it has the key, until `finish`. */
export interface Turn<Item> {
  readonly item: Item;
}

/** One key. It is idle while it has no last place. */
interface Lane<Item> {
  last: Place<Item> | undefined;
}

interface Place<Item> extends Turn<Item> {
  readonly lane: Lane<Item> | undefined;
  nextOfKey: Place<Item> | undefined;
  nextReady: Place<Item> | undefined;
}

/**
 * Decides what may run: one item at a time for each key, in the order of `add`, and keys in the order in which they
 * became ready. It runs nothing and never waits. Calls take constant time on average, and memory follows what is
 * unfinished, which the caller bounds.
 */
export class KeyedScheduler<Item> {
  #lanes = new Map<Key, Lane<Item>>();
  readonly #onReady: () => void;
  #sweepAt = MIN_SWEPT_KEYS;
  #firstReady: Place<Item> | undefined;
  #lastReady: Place<Item> | undefined;

  /** `onReady` is called each time that `take` has one more to give. */
  constructor(onReady: () => void) {
    this.#onReady = onReady;
  }

  add(key: Key, item: Item): void {
    const lane = key === undefined ? undefined : (this.#lanes.get(key) ?? this.#addLane(key));
    const place: Place<Item> = { item, lane, nextOfKey: undefined, nextReady: undefined };
    const previous = lane?.last;
    if (lane) lane.last = place;
    if (previous) previous.nextOfKey = place;
    else this.#makeReady(place);
  }

  /** What `take` would give. */
  get next(): Item | undefined {
    return this.#firstReady?.item;
  }

  /** What has been ready longest. End each turn with one call of `finish` or `putBack`, however much later. */
  take(): Turn<Item> | undefined {
    const place = this.#firstReady;
    if (!place) return undefined;
    this.#firstReady = place.nextReady;
    if (!place.nextReady) this.#lastReady = undefined;
    place.nextReady = undefined;
    return place;
  }

  /** Passes the key to its next item. */
  finish(turn: Turn<Item>): void {
    const place = turn as Place<Item>;
    const next = place.nextOfKey;
    // Or one place that has grown old would keep all later ones of its key from being collected young.
    place.nextOfKey = undefined;
    if (next) this.#makeReady(next);
    else if (place.lane) place.lane.last = undefined;
  }

  /** Makes the item ready again, still ahead of the rest of its key. */
  putBack(turn: Turn<Item>): void {
    this.#makeReady(turn as Place<Item>);
  }

  /** Undoes `take`. */
  putFirst(turn: Turn<Item>): void {
    const place = turn as Place<Item>;
    place.nextReady = this.#firstReady;
    this.#firstReady = place;
    this.#lastReady ??= place;
    this.#onReady();
  }

  #addLane(key: Key): Lane<Item> {
    if (this.#lanes.size >= this.#sweepAt) {
      const busy = new Map<Key, Lane<Item>>();
      for (const [each, lane] of this.#lanes) if (lane.last) busy.set(each, lane);
      this.#lanes = busy;
      this.#sweepAt = Math.max(MIN_SWEPT_KEYS, 2 * busy.size);
    }
    const lane = { last: undefined };
    this.#lanes.set(key, lane);
    return lane;
  }

  #makeReady(place: Place<Item>): void {
    if (this.#lastReady) this.#lastReady.nextReady = place;
    else this.#firstReady = place;
    this.#lastReady = place;
    this.#onReady();
  }
}
