// A mail queue inside one process: one mail is delayed, one is retried, and one dies and is given back.
// docs/guides/job-queues.md builds the same with a server and separate workers.
//
//   node examples/mail-queue.js
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { consume, openStore } from "@tierline/core";

const dataDir = await mkdtemp(join(tmpdir(), "mail-queue-"));
const store = await openStore({ dataDir, logLevel: "silent" });
const mail = await store.createTopic("mail", { retention: { maxAgeMs: "30d" } });

const message = (subject, to) => JSON.stringify({ subject, to });
await mail.appendBatch([
  { value: message("Reminder", "ada@example.com"), deliverAt: Date.now() + 500 },
  message("Welcome", "ada@example.com"),
  message("Receipt", "bo@busy.example"),
  message("Invoice", "cy@full.example"),
]);

/** What a stand-in for a mail server answers, until the entry is removed. */
const refusals = new Map([
  ["bo@busy.example", "busy"],
  ["cy@full.example", "full"],
]);

const worker = await consume(mail, {
  group: "sender",
  queue: true,
  timeoutMs: "30s",
  handler({ value }, { attempt, fail }) {
    const { subject, to } = JSON.parse(String(value));
    if (refusals.get(to) === "full") return fail(new Error(`${to}: the mailbox is full`));
    if (refusals.delete(to)) throw new Error("The mail server is busy.");
    console.log(`Sent ${subject} to ${to} on attempt ${attempt}`);
  },
});

async function untilIdle() {
  for (;;) {
    const [{ queue }] = await mail.lag("sender");
    if (queue.waiting + queue.delayed + queue.running === 0) return;
    await sleep(50);
  }
}

await untilIdle();
for await (const { headers } of (await store.openTopic("mail.dead-letter")).read(0))
  console.log(`Dead: ${new TextDecoder().decode(Object.fromEntries(headers)["tierline-reason"])}`);

refusals.delete("cy@full.example");
console.log(`Gave back ${await mail.redrive("sender")}`);
await untilIdle();

await worker.stop();
await store.close();
await rm(dataDir, { recursive: true });
