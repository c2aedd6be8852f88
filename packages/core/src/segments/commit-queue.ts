import { type Deferred, deferred, ignore, SerialQueue } from "../base/async.js";
import type { Clock } from "../base/clock.js";
import type { MetadataTable } from "../metadata/metadata-table.js";
import type { TableChange } from "../metadata/table-format.js";
import type { Catalog } from "./catalog.js";
import type { Upload } from "./chunk-writer.js";
import { Draft } from "./draft.js";

interface Call {
  readonly upload: Upload;
  readonly edit: (draft: Draft) => void;
  readonly done: Deferred<void>;
  isUploaded: boolean;
}

/** Commits calls in the order in which they came. Those that are ready together share one commit. */
export class CommitQueue {
  readonly #waiting: Call[] = [];
  readonly #turns = new SerialQueue();

  constructor(
    private readonly table: MetadataTable,
    private readonly catalog: Catalog,
    private readonly clock: Clock,
  ) {}

  /** Sends the upload at once. `edit` may be called more than once, and refuses the call by throwing. */
  add(upload: Upload, edit: (draft: Draft) => void): Promise<void> {
    const call: Call = { upload, edit, done: deferred(), isUploaded: false };
    const uploaded = upload.send().then(() => void (call.isUploaded = true));
    uploaded.catch(ignore);
    this.#waiting.push(call);
    void this.#turns.run(() => (this.#waiting[0] === call ? this.#commitNext(uploaded) : undefined));
    return call.done.promise;
  }

  /** Resolves when every call added so far has ended. */
  settled(): Promise<void> {
    return this.#turns.run(ignore);
  }

  async #commitNext(firstUploaded: Promise<void>): Promise<void> {
    let count = 1;
    try {
      await firstUploaded;
      await this.table.commit(() => {
        const decided = this.#decide(this.#waiting.length);
        count = decided.count;
        return decided.changes;
      });
      for (const { done } of this.#waiting.splice(0, count)) done.resolve();
    } catch (error) {
      for (const { done } of this.#waiting.splice(0, count)) done.reject(error);
    }
  }

  /** A call that is refused ends the commit before it, and is refused again in a turn of its own. */
  #decide(limit: number): { count: number; changes: TableChange[] } {
    const draft = new Draft(this.catalog);
    const uploads: Upload[] = [];
    for (const { upload, edit, isUploaded } of this.#waiting) {
      if (!isUploaded || uploads.length === limit) break;
      try {
        edit(draft);
      } catch (error) {
        if (uploads.length === 0) throw error;
        return this.#decide(uploads.length);
      }
      uploads.push(upload);
    }
    for (const upload of uploads) upload.isCommitSent = true;
    const chunks = new Map(uploads.flatMap(({ stored }) => [...stored]));
    return { count: uploads.length, changes: draft.finish(chunks, this.clock.now()) };
  }
}
