import { readdirSync, renameSync } from "node:fs";
import { join } from "node:path";

/**
 * Spares a test the wait for a killed writer of a `remote` store, whose lease is in its heartbeat's name.
 * @param {string} root The folder of the filesystem binding.
 */
export function shortenOwnerLease(root) {
  const members = join(root, "leases/owner/members");
  for (const beat of readdirSync(members, { recursive: true, encoding: "utf8" })) {
    if (beat.endsWith("-10000")) renameSync(join(members, beat), join(members, beat.slice(0, -2)));
  }
}
