// Customers' accounts as streams of events: conditional appends, a projection from a feed, rebuilding that
// projection, and forgetting a customer. docs/guides/event-sourcing.md explains each step.
//
//   node examples/event-sourcing.js
import { mkdtemp, readdir, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { consume, hasCode, openStore } from "@tierline/core";

const PREFIX = "account-";

/** An account is what its events add up to. */
function evolve(account, event) {
  if (event.type === "opened") return { email: event.email, cents: 0 };
  return { ...account, cents: account.cents + (event.type === "deposited" ? event.cents : -event.cents) };
}

/** Appends what `decide` makes of the account. If another append came first, it decides again. */
async function execute(stream, decide) {
  for (;;) {
    let [account, version] = [undefined, 0];
    for await (const { value, sequenceNumber } of stream.read()) {
      account = evolve(account, JSON.parse(String(value)));
      version = sequenceNumber + 1;
    }
    try {
      return await stream.append(JSON.stringify(decide(account)), { expectedSequenceNumber: version });
    } catch (error) {
      if (!hasCode(error, "SEQUENCE_MISMATCH")) throw error;
    }
  }
}

class Bank {
  /** With a server, give it what `connect(url)` gives. */
  static async open(store) {
    const events = await store.createFeed("all-accounts", { prefix: PREFIX });
    const balances = await store.createStream("balances", { retention: { compact: true } });
    return Object.assign(new Bank(), { store, events, balances });
  }

  async openAccount(id, email) {
    const records = [JSON.stringify({ type: "opened", email })];
    await this.store.createStream(PREFIX + id, { exclusive: true, records });
  }

  async deposit(id, cents) {
    await execute(await this.store.openStream(PREFIX + id), () => ({ type: "deposited", cents }));
  }

  async withdraw(id, cents) {
    await execute(await this.store.openStream(PREFIX + id), (account) => {
      if (account.cents < cents) throw new RangeError("There is not enough in the account.");
      return { type: "withdrawn", cents };
    });
  }

  /** From the projection. */
  async balance(id) {
    const record = await this.balances.latest(PREFIX + id);
    return record && JSON.parse(String(record.value));
  }

  /** Brings the projection up to date. A service would leave the subscription running. */
  async project() {
    const subscription = await consume(this.events, {
      group: "balances",
      // By default a failing event would be set aside, and the balance would be wrong.
      attempts: Infinity,
      handler: async ({ stream, sequenceNumber, value }) => {
        const stored = await this.balances.latest(stream);
        const before = stored && JSON.parse(String(stored.value));
        // After a crash, a group is given some events again.
        if (before && sequenceNumber < before.version) return;
        const account = { ...evolve(before, JSON.parse(String(value))), version: sequenceNumber + 1 };
        await this.balances.append({ key: stream, value: JSON.stringify(account) });
      },
    });
    while ((await this.events.lag("balances")).some(({ records }) => records > 0n)) await sleep(20);
    await subscription.stop();
  }

  async rebuild() {
    await this.events.reset("balances", "earliest");
    await this.balances.truncate((await this.balances.info()).nextSequenceNumber);
    await this.project();
  }

  /** The feed holds no copies, but the projection does. */
  async forget(id) {
    await (await this.store.openStream(PREFIX + id)).delete();
    // A running projection may have read an event of that stream, and not yet have written what it made of it.
    await this.project();
    await this.balances.eraseKey(PREFIX + id);
    await this.store.collectGarbage({ purge: true });
  }
}

async function isInAnyFile(directory, text) {
  for (const entry of await readdir(directory, { recursive: true, withFileTypes: true })) {
    if (entry.isFile() && (await readFile(join(entry.parentPath, entry.name))).includes(text)) return true;
  }
  return false;
}

const dataDir = await mkdtemp(join(tmpdir(), "tierline-example-"));
const store = await openStore({ dataDir, shards: 4 });
try {
  const bank = await Bank.open(store);
  const showBalances = async (title) => {
    const [first, second] = [await bank.balance("c-1"), await bank.balance("c-2")];
    console.log(
      `${title}: c-1 has ${first?.cents ?? "no account"}, c-2 has ${second?.cents ?? "no account"}.`,
    );
  };
  await bank.openAccount("c-1", "first@example.com");
  await bank.openAccount("c-2", "second@example.com");
  await Promise.all([bank.deposit("c-1", 100), bank.deposit("c-2", 20), bank.deposit("c-2", 30)]);

  const withdrawals = await Promise.allSettled(Array.from({ length: 5 }, () => bank.withdraw("c-1", 40)));
  const allowed = withdrawals.filter(({ status }) => status === "fulfilled");
  console.log(`Of 5 withdrawals of 40 at once, from 100, ${allowed.length} were allowed.`);

  await bank.project();
  await showBalances("Projected");
  await bank.rebuild();
  await showBalances("Rebuilt");

  await bank.forget("c-2");
  await bank.rebuild();
  await showBalances("After forgetting c-2");
  await store.close();
  for (const email of ["first@example.com", "second@example.com"])
    console.log(`${email} is in ${(await isInAnyFile(dataDir, email)) ? "a" : "no"} file.`);
} finally {
  await store.close();
  await rm(dataDir, { recursive: true, force: true });
}
