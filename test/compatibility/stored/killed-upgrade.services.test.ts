import { test } from "vitest";
import { survivesKilledUpgrade } from "./killed-upgrade.js";

test.each(["killed-remote", "killed-encrypted", "killed-sharded"])(
  "the release's %s store opens whole after a kill at each write of the upgrade",
  survivesKilledUpgrade,
);
