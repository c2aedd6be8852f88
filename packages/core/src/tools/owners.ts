import { mapConcurrently } from "../base/async.js";
import { TierlineError } from "../base/errors.js";
import { resolveSettings } from "../config/open-storage.js";
import type { StoreOptions } from "../config/options.js";
import { Budget } from "../store/budget.js";
import { readShardRecord } from "../store/segment-format.js";
import { openSegments } from "../store/shard-site.js";
import { checkRoot, readRoot } from "../store/store-root.js";
import { SHARDS_AT_ONCE, withStorage } from "./store-view.js";

/**
 * Opening a `remote` store fences its owner, which is how a server takes over from a dead one. A tool calls this
 * first, so that it does not stop a live one. The binding cannot tell the two apart, so `takeover` decides.
 */
export async function requireNoOwner(options: StoreOptions, { exceptMigration = false } = {}): Promise<void> {
  if (resolveSettings(options).takeover) return;
  await withStorage({ ...options, readOnly: true }, async (storage) => {
    const root = await readRoot(storage.chunks);
    if (!root) return;
    checkRoot(root, storage.settings);
    const budget = new Budget(storage.settings);
    await mapConcurrently(Array(root.shards).keys(), SHARDS_AT_ONCE, async (index) => {
      const segments = await openSegments({ storage, root, index, budget }, true);
      const { session } = await readShardRecord(segments).finally(() => segments.close());
      if (session?.durability !== "remote" || session.closed) return;
      if (exceptMigration && session.migrating) return;
      throw new TierlineError(
        "TAKEOVER_REQUIRED",
        `Another writer has this store open, or crashed, and writing here would stop it. Nothing was changed. Stop it${exceptMigration ? "" : ", or write through its server (--url)"}; if it is gone, use takeover (--takeover), which loses nothing.`,
      );
    });
  });
}
