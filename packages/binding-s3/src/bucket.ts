import { S3Client, type S3ClientConfig } from "@aws-sdk/client-s3";
import { messageOf, TierlineError } from "@tierline/core/binding";
import { translate } from "./errors.js";
import { expectsIssuer } from "./issuer.js";
import type { S3Settings } from "./options.js";

/** How many times `connectTimeoutMs` a service that issues credentials has for its answer. */
const ISSUER_PATIENCE = 5;

/** A connection to one bucket. Its calls fail with Tierline's errors. */
export class Bucket {
  readonly #client: S3Client;
  readonly where: string;
  /** Other servers differ from AWS in what conditions they honour. */
  readonly isAws: boolean;
  /** A service hands out the credentials, so a failure to get them may pass. */
  #hasIssuer: boolean;

  private constructor(
    client: S3Client,
    readonly settings: S3Settings,
    { endpoint, region }: { endpoint: string | undefined; region: string },
  ) {
    this.#client = client;
    this.where = `S3 bucket "${settings.bucket}" ${endpoint ? `at ${new URL(endpoint).origin}` : `in ${region}`}`;
    this.isAws = !endpoint || isAwsEndpoint(endpoint);
    this.#hasIssuer = expectsIssuer(settings);
  }

  /** Sends no request. */
  static async open(settings: S3Settings): Promise<Bucket> {
    const { profile } = settings;
    try {
      // The SDK also takes an endpoint from AWS_ENDPOINT_URL and from the profile.
      const shared = withoutVersionWarning(() => new S3Client({ profile })).config;
      const endpoint = settings.endpoint ?? (await shared.serviceConfiguredEndpoint?.());
      const region =
        settings.region ?? (endpoint ? process.env.AWS_REGION || "us-east-1" : await shared.region());
      const client = new S3Client({
        ...transport(settings),
        endpoint,
        region,
        profile,
        forcePathStyle: settings.forcePathStyle ?? endpoint !== undefined,
        credentials: await credentialsOf(settings, endpoint, region),
        // The signature covers a SHA-256 of each body already, and many servers refuse the newer checksums.
        requestChecksumCalculation: "WHEN_REQUIRED",
        responseChecksumValidation: "WHEN_REQUIRED",
        // With it, the SDK opens a new connection for each body of 2 MiB or more.
        expectContinueHeader: false,
      });
      await client.config.region();
      return new Bucket(client, settings, { endpoint, region });
    } catch (error) {
      const message = `The AWS SDK cannot use these s3 options (${messageOf(error)}). Check s3.region and s3.endpoint.`;
      throw new TierlineError("INVALID_CONFIG", message);
    }
  }

  async call<T>(
    name: string,
    signal: AbortSignal | undefined,
    work: (client: S3Client, options: { abortSignal?: AbortSignal }) => Promise<T>,
  ): Promise<T> {
    signal?.throwIfAborted();
    try {
      // The SDK keeps them, and only those from a service expire.
      this.#hasIssuer ||= (await this.#client.config.credentials()).expiration !== undefined;
      return await work(this.#client, { abortSignal: signal });
    } catch (error) {
      signal?.throwIfAborted();
      throw translate(error, this.where, name, this.#hasIssuer);
    }
  }

  locate(name: string): { Bucket: string; Key: string } {
    return { Bucket: this.settings.bucket, Key: this.settings.prefix + name };
  }

  close(): void {
    this.#client.destroy();
  }
}

/** A process's first client warns that later SDKs drop Node 20. Ours is pinned, so users could do nothing about it. */
function withoutVersionWarning<T>(work: () => T): T {
  const name = "AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED";
  if (name in process.env) return work();
  process.env[name] = "true";
  try {
    return work();
  } finally {
    delete process.env[name];
  }
}

function transport({ connectTimeoutMs }: S3Settings, requestTimeout?: number) {
  // Callers bound their own concurrency, and a wait for a socket would count as a failure to connect.
  const agent = { maxSockets: Infinity };
  return {
    // Core retries.
    maxAttempts: 1,
    requestHandler: {
      connectionTimeout: connectTimeoutMs,
      requestTimeout,
      throwOnRequestTimeout: true,
      httpAgent: agent,
      httpsAgent: agent,
    },
  };
}

async function credentialsOf(
  settings: S3Settings,
  endpoint: string | undefined,
  region: string,
): Promise<S3ClientConfig["credentials"]> {
  const { accessKeyId, secretAccessKey, sessionToken, roleArn, profile } = settings;
  const given = accessKeyId && secretAccessKey ? { accessKeyId, secretAccessKey, sessionToken } : undefined;
  if (given && roleArn === undefined) return given;
  const { fromNodeProviderChain, fromTemporaryCredentials } = await import("@aws-sdk/credential-providers");
  // All calls share one request for credentials, which no signal ends. Unanswered, it would hold them up for good.
  const toIssuer = transport(settings, settings.connectTimeoutMs * ISSUER_PATIENCE);
  const masterCredentials = given ?? fromNodeProviderChain({ profile, clientConfig: toIssuer });
  if (roleArn === undefined) return masterCredentials;
  // MinIO and ECS serve STS themselves; AWS has it elsewhere, and the SDK knows where.
  const ownSts = endpoint && !isAwsEndpoint(endpoint) ? endpoint : undefined;
  return fromTemporaryCredentials({
    masterCredentials,
    params: { RoleArn: roleArn, RoleSessionName: settings.roleSessionName, ExternalId: settings.externalId },
    clientConfig: { ...toIssuer, region, endpoint: settings.stsEndpoint ?? ownSts },
  });
}

function isAwsEndpoint(endpoint: string): boolean {
  return /\.amazonaws\.com(\.cn)?$/.test(new URL(endpoint).hostname);
}
