import {
  type BlockBlobClient,
  BlobServiceClient,
  type ContainerClient,
  type StoragePipelineOptions,
  StorageSharedKeyCredential,
} from "@azure/storage-blob";
import { invalidArgument, TierlineError } from "@tierline/core/binding";
import { answered, translate } from "./errors.js";
import type { AzureBlobSettings } from "./options.js";
import { classifying, isAzureMachine } from "./tokens.js";

type Work<T> = (options: { abortSignal?: AbortSignal }) => Promise<T>;

/** A connection to one container. Its calls fail with Tierline's errors. */
export class Container {
  readonly #where: string;
  /** Only until it is first seen: a container that vanishes later took the store with it. */
  #mayCreate: boolean;

  constructor(
    readonly client: ContainerClient,
    readonly settings: AzureBlobSettings,
  ) {
    this.#where = `Azure container "${settings.container}" at ${new URL(client.url).origin}`;
    this.#mayCreate = settings.createContainer;
  }

  /** Only a write creates the container. */
  async write<T>(name: string, signal: AbortSignal | undefined, work: Work<T>): Promise<T> {
    if (this.#mayCreate) await this.#send(name, signal, (http) => this.client.createIfNotExists(http));
    return this.#send(name, signal, work);
  }

  /** `undefined` if the container is yet to be created, and so holds nothing. */
  async look<T>(name: string, signal: AbortSignal | undefined, work: Work<T>): Promise<T | undefined> {
    const mayCreate = this.#mayCreate;
    try {
      return await this.#send(name, signal, work);
    } catch (error) {
      if (mayCreate && answered(error, "ContainerNotFound")) return undefined;
      throw error;
    }
  }

  async #send<T>(name: string, signal: AbortSignal | undefined, work: Work<T>): Promise<T> {
    signal?.throwIfAborted();
    try {
      const result = await work({ abortSignal: signal });
      this.#mayCreate = false;
      return result;
    } catch (error) {
      signal?.throwIfAborted();
      throw translate(error, this.#where, name);
    }
  }

  blob(name: string): BlockBlobClient {
    const path = this.settings.prefix + name;
    // Azure would store these under another name.
    if (/\\|\.(\/|$)/.test(path)) {
      throw invalidArgument(
        `${JSON.stringify(path)} cannot be a blob's name. Use no backslash, and end no part with a dot.`,
      );
    }
    return this.client.getBlockBlobClient(path);
  }
}

/** Sends no request. */
export async function connect(settings: AzureBlobSettings): Promise<BlobServiceClient> {
  const { connectionString, accountName = "", accountKey, sasToken } = settings;
  // Core retries.
  const pipeline = { retryOptions: { maxTries: 1 }, proxyOptions: proxyOf(settings) };
  if (connectionString !== undefined) return fromConnectionString(connectionString, pipeline);
  const url = settings.endpoint ?? `https://${accountName}.blob.core.windows.net`;
  if (sasToken !== undefined)
    return new BlobServiceClient(`${url}?${sasToken.replace(/^\?/, "")}`, undefined, pipeline);
  if (accountKey !== undefined) {
    return new BlobServiceClient(url, new StorageSharedKeyCredential(accountName, accountKey), pipeline);
  }
  if (settings.credential)
    return new BlobServiceClient(url, classifying(settings.credential, false), pipeline);
  const { DefaultAzureCredential } = await import("@azure/identity");
  const { managedIdentityClientId } = settings;
  const credential = new DefaultAzureCredential({
    managedIdentityClientId,
    proxyOptions: pipeline.proxyOptions,
  });
  const isExpected = managedIdentityClientId !== undefined || isAzureMachine();
  return new BlobServiceClient(url, classifying(credential, isExpected), pipeline);
}

function fromConnectionString(text: string, pipeline: StoragePipelineOptions): BlobServiceClient {
  try {
    // The SDK needs the protocol spelt out, although Azure's other SDKs default to HTTPS and the public cloud.
    const complete = `${text};DefaultEndpointsProtocol=https;EndpointSuffix=core.windows.net`;
    return BlobServiceClient.fromConnectionString(complete, pipeline);
  } catch {
    // The SDK's error may quote the string.
    throw new TierlineError(
      "INVALID_CONFIG",
      "azureblob.connectionString cannot be read. It needs AccountName and AccountKey, or BlobEndpoint and SharedAccessSignature.",
    );
  }
}

function proxyOf(settings: AzureBlobSettings): StoragePipelineOptions["proxyOptions"] {
  if (settings.proxyUrl === undefined) return undefined;
  const { protocol, hostname, port } = new URL(settings.proxyUrl);
  return {
    host: `${protocol}//${hostname}`,
    port: Number(port || (protocol === "https:" ? 443 : 80)),
    username: settings.proxyUsername,
    password: settings.proxyPassword,
  };
}
