import { test } from "vitest";
import { survivesKills } from "./kills.js";

test.each([
  ["local", 24],
  ["remote", 8],
])("with %s durability, %i kills lose and repeat nothing", survivesKills, 240_000);
