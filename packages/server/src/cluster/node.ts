import { type StoreOptions, TierlineError } from "@tierline/core";
import {
  claimStore,
  connectStorage,
  DEFAULT_LEASE_MS,
  duration,
  openShardHost,
  parseOptions,
  readRoot,
  ShardedStore,
  type ShardHost,
  shardOf,
  withTopics,
} from "@tierline/core/internal";
import type { FastifyRequest } from "fastify";
import { z } from "zod";
import type { Placement } from "../http/services.js";
import { checkServerOptions, type ServerOptions } from "../options.js";
import { buildServer, listen, type RunningServer } from "../server.js";
import { Peers } from "./peers.js";
import { routeRequests, type Serving, serveShards } from "./routing.js";
import { ShardMap, shardUnavailable } from "./shard-map.js";
import { type Cluster, ShardRoute } from "./shard-route.js";

const DEFAULT_SHARDS = 8;

/** What `startNode` takes: a server's options, and those of the cluster. */
export interface NodeOptions extends ServerOptions {
  cluster: {
    /** The same on every node, and at least 16 characters. Whoever has it can read and change the store. */
    secret: string;
    /** Where the other nodes reach this one. By default its own address, unless it listens on all. */
    advertiseUrl?: string;
    /** How long a silent node keeps its shards. 10 s by default. */
    leaseMs?: number | string;
    /** In PEM: the authority behind the other nodes' certificates, if it is a private one. */
    ca?: string | Buffer;
  };
}

const SECRET_ADVICE =
  "must be at least 16 characters, and the same on every node (TIERLINE_SERVER_CLUSTER_SECRET)";
const clusterSchema = z.strictObject({
  secret: z.string(SECRET_ADVICE).min(16, SECRET_ADVICE),
  advertiseUrl: z
    .url({ protocol: /^https?$/, abort: true, error: "must be a URL such as http://10.0.0.7:4437" })
    .refine(
      (url) => new URL(url).href === `${new URL(url).origin}/`,
      "must have only a scheme, a host and a port",
    )
    .optional(),
  leaseMs: duration.pipe(z.number().min(500).max(3_600_000)).prefault(DEFAULT_LEASE_MS),
  ca: z.union([z.string(), z.instanceof(Buffer)]).optional(),
});

/** Starts one node of a cluster, creating the store if there is none. Closing it hands its shards over. */
export async function startNode(
  storeOptions: StoreOptions,
  { cluster: given, ...options }: NodeOptions,
): Promise<RunningServer> {
  const { secret, advertiseUrl, leaseMs, ca } = parseOptions(clusterSchema, given, "cluster options");
  const { host: address } = checkServerOptions(options);
  if (advertiseUrl === undefined && (address === "0.0.0.0" || address === "::")) {
    throw unsuitable(
      `A node that listens on ${address} must say where the others reach it. Give --advertise-url.`,
    );
  }

  const host = await openHost(storeOptions);
  const shards: ShardMap = new ShardMap(host, leaseMs, (index) => streams.recoveryOf(index));
  const peers = new Peers({ secret, storeId: host.root.id, ca });
  const cluster: Cluster = { host, shards, peers, context: host.storage.context };
  const routes = Array.from({ length: shards.count }, (_, index) => new ShardRoute(index, cluster));
  const streams = new ShardedStore(routes, cluster.context, () => host.close(), "remote");
  const store = withTopics(streams, cluster.context);

  let server: RunningServer | undefined;
  let closing: Promise<void> | undefined;
  const stop = async (): Promise<void> => {
    // First, so that the requests that still arrive are passed on to the new owners.
    await shards.leave();
    await server?.close();
    shards.forgetOwners();
    peers.close();
    await store.close();
  };
  try {
    server = await listen(await buildServer(store, options, placementOf(cluster, advertiseUrl)), options);
    const claim = await claimStore(host.storage, "node");
    await shards.join(new URL(advertiseUrl ?? server.url).origin, server.addresses);
    await claim.opened();
    return { ...server, close: () => (closing ??= stop()) };
  } catch (error) {
    await stop();
    throw error;
  }
}

async function openHost(options: StoreOptions): Promise<ShardHost> {
  const storage = await connectStorage(
    { ...options, durability: options.durability ?? "remote" },
    { probe: true, findStore: readRoot },
  );
  try {
    const { name, settings, chunks } = storage;
    if (settings.durability === "local") {
      throw unsuitable(
        'Another node could not recover a "local" log. Set durability to "remote", or leave it out.',
      );
    }
    if (name === "memory" || settings.noOp.enable) {
      throw unsuitable(
        "Nodes cannot share the memory binding, or noOp storage. Choose a binding such as s3, azureblob or hdfs.",
      );
    }
    if (settings.readOnly) throw unsuitable("A node writes. Drop readOnly, or serve without --cluster.");
    const shards = settings.shards ?? (await readRoot(chunks))?.shards ?? DEFAULT_SHARDS;
    return openShardHost({ ...storage, settings: { ...settings, shards } });
  } catch (error) {
    await storage.close();
    throw error;
  }
}

function placementOf(cluster: Cluster, advertiseUrl: string | undefined): Placement {
  const { shards, peers } = cluster;
  const servedBy = new WeakMap<FastifyRequest, Serving>();
  return {
    isPeer: (request) => peers.sent(request),
    isReady: () => shards.isReady,
    ownedSince: (name) => shards.held(shardOf(name, shards.count))?.since,
    checkStillOwned(request) {
      const held = servedBy.get(request)?.held;
      if (held && held !== shards.heldOrDraining(held.index))
        throw shardUnavailable(held.index, "it is changing hands");
    },
    confirm: async (request) => servedBy.get(request)?.held.confirm(),
    owns: (shard) => shards.held(shard) !== undefined,
    ownerOf: (shard) => shards.ownerUrl(shard),
    publicHost: advertiseUrl && new URL(advertiseUrl).hostname.replace(/^\[|\]$/g, ""),
    clusterFor: (listener) => ({
      ownedSince: (shard) => shards.held(shard)?.since,
      addressOf: (shard) => shards.listenerAddress(shard, listener),
      confirm: async (shard) => shards.heldOrDraining(shard)?.confirm(),
    }),
    async install(app, services) {
      routeRequests(app, services, cluster, servedBy);
      await serveShards(app, services, cluster);
    },
  };
}

function unsuitable(message: string): TierlineError {
  return new TierlineError("INVALID_CONFIG", message);
}
