import { z } from "zod";
import { collect, mapConcurrently } from "../base/async.js";
import { hasCode, invalidArgument, TierlineError } from "../base/errors.js";
import type { CallOptions, ChunkStorage } from "../chunks/contract.js";
import { ChunkRegister, listedVersions } from "../leases/register.js";
import { StoredFormat } from "../leases/stored.js";
import type { Checkpoint, CheckpointListing, CheckpointScope, CheckpointStore } from "./contract.js";
import { checkSequenceNumber } from "./damage.js";

const READ_CONCURRENCY = 8;

const storedSchema = z.object({
  sequenceNumber: z.string().regex(/^(-1|\d{1,19})$/),
  offset: z.string().optional(),
  streamId: z.string().optional(),
  /** The lowest lease epoch that may write. */
  epoch: z.int().nonnegative(),
});

type Stored = z.infer<typeof storedSchema>;

const format = new StoredFormat("checkpoint", storedSchema, (name) => {
  const message = `The checkpoint in ${name} cannot be read. Set it again with \`tierline checkpoints reset\`.`;
  return new TierlineError("CHECKPOINT_DAMAGED", message, { details: { blob: name } });
});

/** Any text as one part of a chunk name or an attribute key. `decodeURIComponent` reverses it. */
export function namePart(text: string): string {
  return encodeURIComponent(text).replace(/^\./, "%2E");
}

/** Where a group's native checkpoints are, under `checkpoints/`, and its leases, under `leases/`. */
export function groupPath({ hub, group }: CheckpointScope): string {
  if (!hub || !group)
    throw invalidArgument("Native checkpoints need the name of a group and of a topic or hub.");
  return `topics/${namePart(hub)}/${namePart(group)}/`;
}

/** One register for each partition, so it needs only the five operations. */
export function nativeCheckpoints(storage: ChunkStorage, scope: CheckpointScope): CheckpointStore {
  const prefix = `checkpoints/${groupPath(scope)}`;
  const registerOf = (partitionId: string) =>
    new ChunkRegister(storage, `${prefix}${namePart(partitionId)}/`);

  async function read(partitionId: string, options?: CallOptions): Promise<Checkpoint | undefined> {
    const value = await registerOf(partitionId).read(options);
    if (!value) return undefined;
    const { epoch: _, sequenceNumber, ...rest } = format.decode(value.data, value.name);
    return { partitionId, sequenceNumber: BigInt(sequenceNumber), ...rest };
  }

  /** `change` gives `undefined` to leave things as they are. */
  async function update(
    partitionId: string,
    options: CallOptions | undefined,
    change: (current: () => Stored | undefined) => Stored | undefined,
  ): Promise<void> {
    const register = registerOf(partitionId);
    for (;;) {
      const value = await register.read(options);
      const next = change(() => value && format.decode(value.data, value.name));
      if (!next) return;
      if (await register.write((value?.version ?? 0) + 1, Buffer.from(format.encode(next)), options)) return;
    }
  }

  return {
    strategy: "native",
    read,

    async list(options) {
      const names = (await collect(storage.list(prefix, options))).map(({ name }) => name);
      const ids = [...listedVersions(names, prefix).keys()].map(decodeURIComponent);
      ids.sort(new Intl.Collator("en", { numeric: true }).compare);
      const entries = await mapConcurrently(ids, READ_CONCURRENCY, (partitionId) =>
        read(partitionId, options).catch((error: Error) => {
          if (!hasCode(error, "CHECKPOINT_DAMAGED")) throw error;
          return { partitionId, error };
        }),
      );
      const listing: CheckpointListing = { checkpoints: [], damaged: [] };
      for (const entry of entries) {
        if (entry && "error" in entry) listing.damaged.push(entry);
        else if (entry) listing.checkpoints.push(entry);
      }
      return listing;
    },

    async write(checkpoint, { epoch, signal } = {}) {
      const wanted = toStored(checkpoint);
      await update(checkpoint.partitionId, { signal }, (load) => {
        const current = load();
        if (!current) return { ...wanted, epoch: epoch ?? 0 };
        if (epoch !== undefined && epoch < current.epoch)
          throw partitionLost(scope.group, checkpoint.partitionId);
        const otherStream = wanted.streamId && current.streamId && wanted.streamId !== current.streamId;
        if (otherStream || checkpoint.sequenceNumber > BigInt(current.sequenceNumber)) {
          return { ...wanted, streamId: wanted.streamId ?? current.streamId, epoch: epoch ?? current.epoch };
        }
        // No progress, but a new owner still shuts out the old one.
        return epoch !== undefined && epoch > current.epoch ? { ...current, epoch } : undefined;
      });
    },

    async reset(checkpoint, options) {
      const wanted = toStored(checkpoint);
      await update(checkpoint.partitionId, options, (load) => {
        try {
          const current = load();
          // The present owner must not write over the reset from its old position.
          const epoch = current?.epoch ? current.epoch + 1 : 0;
          return { ...wanted, streamId: wanted.streamId ?? current?.streamId, epoch };
        } catch (error) {
          if (!hasCode(error, "CHECKPOINT_DAMAGED")) throw error;
          return { ...wanted, epoch: 0 };
        }
      });
    },
  };
}

export function partitionLost(group: string, partition: string | number): TierlineError {
  const message = `Partition ${partition} of the group "${group}" has a new owner, or was reset, so nothing was committed. Stop working on it: its owner resumes from the last commit.`;
  return new TierlineError("PARTITION_LOST", message);
}

function toStored({ partitionId, sequenceNumber, offset, streamId }: Checkpoint): Omit<Stored, "epoch"> {
  if (typeof partitionId !== "string" || partitionId === "") {
    throw invalidArgument("A checkpoint's partitionId must be a string that is not empty.");
  }
  checkSequenceNumber(sequenceNumber);
  if ([offset, streamId].some((text) => text !== undefined && typeof text !== "string")) {
    throw invalidArgument("A checkpoint's offset and streamId must be strings, or absent.");
  }
  return { sequenceNumber: String(sequenceNumber), offset, streamId };
}
