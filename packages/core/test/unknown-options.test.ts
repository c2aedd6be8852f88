import { openStore } from "@tierline/core";
import { silentLogger } from "@tierline/core/internal";
import { expect, test } from "vitest";

test("an option that a topic's append never looked at is reported once, and the record is stored", async () => {
  const warnings = [];
  const logger = { ...silentLogger, warn: (...entry) => warnings.push(JSON.stringify(entry)) };
  const store = await openStore({ storageImplementation: "memory", logger });
  const topic = await store.createTopic("t");
  for (const value of "ab") await topic.append(value, { colour: "red" });
  expect(await topic.bounds()).toMatchObject([{ nextOffset: 2n }]);
  expect(warnings.filter((text) => text.includes("colour"))).toHaveLength(1);
  await store.close();
});
