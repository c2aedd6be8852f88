import { test } from "vitest";
import { survivesKilledUpgrade } from "./killed-upgrade.js";

test.each(["clean", "killed"])(
  "the release's %s store opens whole after a kill at each write of the upgrade",
  survivesKilledUpgrade,
);
