import { constants } from "node:fs";
import { open } from "node:fs/promises";
import { createRequire } from "node:module";
import { hasCode, TierlineError } from "../base/errors.js";

interface Addon {
  /** A length of 0 stands for the whole file. Throws if someone else holds it. */
  tryLock(fd: number, offset: number, length: number, exclusive: boolean): void;
}

/**
 * Node has no file lock of its own, and no other kind would keep out a running Tierline 0.1.0. The binary is loaded by
 * its path because the package's own loader wants a separate one on Alpine, and has none. The Linux one uses only
 * symbols that musl has too. Version 1.6 of the package hides that path, hence the exact version.
 */
function loadAddon(): Addon {
  const system = `${process.platform}-${process.arch}`;
  try {
    // A bundler may leave `import.meta.url` undefined.
    return createRequire(import.meta.url ?? __filename)(
      `fs-native-extensions/prebuilds/${system}/fs-native-extensions.node`,
    ) as Addon;
  } catch (cause) {
    throw new TierlineError(
      "PACKAGE_MISSING",
      `Locking the data directory needs the package fs-native-extensions, whose binary for ${system} did not load. Beside a bundle, run "npm install --save-exact fs-native-extensions@1.5.1". On a system that it has no binary for, use durability "remote".`,
      { cause },
    );
  }
}

/** Held until the result is called or the process ends. `undefined` if someone else holds it. */
export async function lockFile(path: string): Promise<(() => Promise<void>) | undefined> {
  const addon = loadAddon();
  // Windows does not lock a file that is open only for appending.
  const file = await open(path, constants.O_RDWR | constants.O_CREAT);
  try {
    addon.tryLock(file.fd, 0, 0, true);
    return () => file.close();
  } catch (error) {
    await file.close();
    // POSIX allows either of the first two, and Windows gives the third.
    if (hasCode(error, "EAGAIN", "EACCES", "EBUSY")) return undefined;
    throw error;
  }
}
