import type { TierlineTopic } from "@tierline/core";
import { consume, hasCode } from "../core.js";
import { ensure, type Feature, type Workload } from "../feature.js";
import { isFault, type Owner, type Receipt } from "../owner.js";
import type { Stage } from "../stage.js";
import { openOrCreate, valuesIn } from "./topics.js";

const [TOPIC, GROUP] = ["jobs", "workers"];

class Jobs implements Workload {
  readonly #topics = new Map<Owner, TierlineTopic>();
  readonly #working = new Set<Owner>();
  readonly #added = new Map<string, Receipt>();
  readonly #runs: { job: string; owner: Owner; startedAt: number; succeeded: boolean }[] = [];
  /** Moments at which an owner counted no unfinished job, and the jobs that it had run by then. */
  readonly #idle: { receipt: Receipt; at: number; jobs: string[] }[] = [];
  readonly #ordering: "key" | undefined;
  /** Many jobs that mostly take no time, so that workers take some ahead. */
  readonly #isQuick: boolean;

  constructor(private readonly stage: Stage) {
    this.#ordering = stage.dice.pick(["key", undefined]);
    this.#isQuick = this.#ordering === undefined && stage.dice.chance(0.5);
  }

  async audit(owner: Owner): Promise<void> {
    if (!this.#topics.has(owner)) this.#topics.set(owner, await openOrCreate(owner.store, TOPIC, 1));
  }

  async playRound(owner: Owner): Promise<void> {
    const { dice } = this.stage;
    if (!this.#working.has(owner) ? dice.chance(0.7) : dice.chance(0.1)) await this.#work(owner);
    const jobs = Array.from({ length: 1 + dice.below(this.#isQuick ? 12 : 2) }, () => ({
      key: dice.pick(["a", "b"]),
      value: this.stage.nextId(),
      deliverAt: dice.chance(0.25) ? owner.life.clock.now() + dice.below(300) : undefined,
    }));
    await this.#topics.get(owner)!.appendBatch(jobs);
    for (const { value } of jobs) this.#added.set(value, owner.receipt());
    await owner.life.sleep(dice.below(60));
    if (this.#working.has(owner) && dice.chance(0.5)) await this.#isIdle(owner);
  }

  async check(last: Owner): Promise<void> {
    const { stage } = this;
    const stored = await valuesIn(this.#topics.get(last)!);
    for (const [job, receipt] of this.#added)
      ensure(stored.includes(job) || stage.mayBeLost(receipt), () => `${job} is lost`);
    const stop = await this.#work(last);
    for (let waitedMs = 0; !(await this.#isIdle(last)); waitedMs += 150) {
      ensure(waitedMs < 60_000, () => "the queue never empties");
      await last.life.sleep(150);
    }
    await stop();
    for (const job of stored)
      ensure(
        this.#runs.some((run) => run.job === job && run.succeeded),
        () => `${job} was never done`,
      );

    const order = stage.succession(0);
    for (const { receipt, at, jobs } of this.#idle.filter((idle) => !stage.mayBeLost(idle.receipt))) {
      for (const { job, owner, startedAt } of this.#runs) {
        const isLater =
          owner === receipt.tenure ? startedAt > at : order.indexOf(owner) > order.indexOf(receipt.tenure);
        ensure(
          !isLater || !jobs.includes(job),
          () => `${owner.name} ran ${job} after ${receipt.tenure.name} had finished it`,
        );
      }
    }
  }

  async #isIdle(owner: Owner): Promise<boolean> {
    const jobs = this.#runs.flatMap((run) => (run.owner === owner ? run.job : []));
    const [lag] = await this.#topics.get(owner)!.lag(GROUP);
    const isIdle = lag?.records === 0n && Number(lag.queue?.delayed) === 0;
    if (isIdle) this.#idle.push({ receipt: owner.receipt(), at: this.stage.world.now, jobs });
    return isIdle;
  }

  async #work(owner: Owner): Promise<() => Promise<void>> {
    const { dice, world } = this.stage;
    const subscription = await consume(this.#topics.get(owner)!, {
      group: GROUP,
      queue: true,
      ordering: this.#ordering,
      concurrency: 3,
      attempts: Infinity,
      retryDelayMs: 20,
      leaseMs: 500,
      handler: async ({ value, deliverAt = 0 }, { signal }) => {
        const run = { job: Buffer.from(value).toString(), owner, startedAt: world.now, succeeded: false };
        world.note(`${owner.name} runs ${run.job}`);
        if (owner.life.clock.now() < deliverAt) world.fail(owner.name, `${run.job} runs before its time`);
        // A worker that has lost the job may start it as another finishes it.
        if (!signal.aborted) this.#runs.push(run);
        if (!this.#isQuick || dice.chance(0.1)) await owner.life.sleep(dice.pick([1, 1, 10, 100]));
        if (dice.chance(0.12)) throw new Error("the job failed");
        run.succeeded = true;
      },
    });
    subscription.done.catch((error: unknown) => {
      // A worker whose log has failed cannot report its last jobs when the store closes.
      if (!isFault(error) && !hasCode(error, "DRAIN_TIMEOUT")) world.fail(owner.name, error);
    });
    this.#working.add(owner);
    return () => subscription.stop();
  }
}

/** No job is lost, none runs before its time, and none after it was durably finished. */
export const queues: Feature = {
  name: "queues",
  weight: 4,
  catches: ["ignore a job's time", "keep a finished job's row"],
  start(stage) {
    stage.settings.shards = 1;
    // The last owner has to wait for times that the others have set.
    stage.maxSkewMs = 200;
    return new Jobs(stage);
  },
};
