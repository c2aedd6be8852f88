import { type CheckpointStore, convertCheckpoints, type StoreOptions } from "@tierline/core";
import type { Cli } from "../cli.js";
import { defineCommand, usage } from "../command.js";
import { count } from "../format.js";
import { unknownGroup } from "../names.js";
import {
  COMMITS,
  externalOf,
  failIfDamaged,
  findIn,
  openBinding,
  openTopics,
  type Place,
  placeFlags,
  positionsOf,
  resolvePlace,
} from "../scaling/checkpoints.js";

interface Target {
  options: StoreOptions;
  strategy: string | undefined;
  group: string;
}

export default defineCommand({
  flags: {
    toStrategy: {
      type: "string",
      describe: "The layout to write, or log for a topic's own commits; by default the same",
    },
    toConfig: {
      type: "string",
      describe: "A configuration file for the binding to write; by default the same",
    },
    toGroup: { type: "string", describe: "The group to write; by default the same" },
    ...placeFlags,
  },
  async run({ toStrategy, toConfig, toGroup, ...flags }, cli) {
    if ((toStrategy ?? toConfig ?? toGroup) === undefined || toStrategy === "auto") {
      throw usage("Say where to write: --to-strategy (not auto), --to-config or --to-group.");
    }
    const { topic, ...place } = await resolvePlace(cli, flags);
    const options = await (toConfig === undefined ? cli.config() : cli.configFrom(toConfig));
    if (
      topic !== undefined &&
      toConfig !== undefined &&
      (toStrategy ?? place.strategy ?? COMMITS) === COMMITS
    ) {
      throw usage(
        "A topic's own commits stay in its store. With --to-config, give a layout in --to-strategy.",
      );
    }
    const to = { options, strategy: toStrategy, group: toGroup ?? place.group };
    const [source, target] = await (topic === undefined
      ? betweenBlobs(cli, place, to)
      : onTopic(cli, topic, place, to));

    const { copied, kept, damaged } = await convertCheckpoints(source, target, { signal: cli.signal });
    const ahead = kept.length > 0 ? ` Kept ${kept.length} that had gone further.` : "";
    const sentence = `Copied ${count(copied.length, "checkpoint")} from ${source.strategy} to ${target.strategy}.${ahead}`;
    await cli.report(sentence, { copied, kept, damaged: damaged.map(({ partitionId }) => partitionId) });
    failIfDamaged(cli, damaged);
  },
});

async function betweenBlobs(cli: Cli, place: Place, to: Target): Promise<[CheckpointStore, CheckpointStore]> {
  const source = await findIn(
    cli,
    await openBinding(cli, { ...(await cli.config()), readOnly: true }),
    place,
  );
  if (source.problem) throw source.problem;
  if (source.checkpoints.length + source.damaged.length === 0) {
    throw usage(
      `There are no ${source.store.strategy} checkpoints at ${source.path}. Check the group and the strategy.`,
    );
  }
  const wanted = { ...source.scope, group: to.group, strategy: to.strategy ?? source.store.strategy };
  return [source.store, (await findIn(cli, await openBinding(cli, to.options), wanted)).store];
}

async function onTopic(
  cli: Cli,
  name: string,
  place: Place,
  to: Target,
): Promise<[CheckpointStore, CheckpointStore]> {
  const topic = await (await openTopics(cli, "write")).openTopic(name);
  const unknown = place.strategy === undefined && (await unknownGroup(topic, place.group));
  if (unknown) throw usage(`${unknown} Check the group and the strategy.`);
  return [
    positionsOf(topic, place.group, await externalOf(cli, place, await cli.config())),
    positionsOf(
      topic,
      to.group,
      await externalOf(cli, { ...place, strategy: to.strategy ?? place.strategy }, to.options),
    ),
  ];
}
