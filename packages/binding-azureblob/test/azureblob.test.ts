import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import {
  AggregateAuthenticationError,
  AuthenticationError,
  AuthenticationRequiredError,
  CredentialUnavailableError,
} from "@azure/identity";
import { ContainerClient, ContainerSASPermissions } from "@azure/storage-blob";
import binding from "@tierline/binding-azureblob";
import { openStore } from "@tierline/core";
import { collect } from "@tierline/core/internal";
import { describe, expect, onTestFinished, test } from "vitest";
import {
  deadOrigin,
  describeConformance,
  describeFaults,
  expectEveryCallToFail,
  guarded,
  openRaw,
  reviewSettings,
} from "../../../test/bindings/support.js";
import { startAzurite, startProxy, temporaryDirectory, uniqueName } from "../../../test/support/index.js";
import { isAzureMachine } from "../src/tokens.js";

const azurite = await startAzurite();
const { connectionString, endpoint, accountName, accountKey } = azurite;
const container = await azurite.createContainer();
const sdk = new ContainerClient(connectionString, container);
const open = (options) => openRaw(binding, { container, ...options });
const data = Buffer.from("data");

async function sasToken(permissions) {
  const expiresOn = new Date(Date.now() + 3_600_000);
  return new URL(
    await sdk.generateSasUrl({ permissions: ContainerSASPermissions.parse(permissions), expiresOn }),
  ).search;
}

describeConformance(
  "azureblob on Azurite",
  () => open({ connectionString, prefix: "/a/b", listPageSize: 10 }),
  {
    pagingChunks: 35,
    openUnreachable: async () => open({ connectionString: azurite.connectionStringVia(await deadOrigin()) }),
  },
);

describeFaults(startAzurite, async (via) =>
  open({ ...(await azurite.freshOptions({ via })).azureblob, listPageSize: 2 }),
);

describe("credentials", () => {
  test.each([
    ["an account key", async () => ({ endpoint, accountName, accountKey })],
    ["a SAS", async () => ({ endpoint: `${endpoint}/`, sasToken: await sasToken("racwdl") })],
    [
      "a SAS without its question mark",
      async () => ({ endpoint, sasToken: (await sasToken("racwdl")).slice(1) }),
    ],
    [
      "a connection string with a SAS",
      async () => ({
        connectionString: `BlobEndpoint=${endpoint};SharedAccessSignature=${await sasToken("racwdl")}`,
      }),
    ],
    [
      "a connection string that names no protocol",
      async () => ({
        connectionString: `AccountName=${accountName};AccountKey=${accountKey};BlobEndpoint=${endpoint}`,
      }),
    ],
  ])("%s writes, lists and reads", async (_, options) => {
    const storage = await open({ ...(await options()), prefix: uniqueName() });
    await storage.create("chunk", data);
    expect(await collect(storage.list(""))).toMatchObject([{ name: "chunk", size: 4 }]);
    expect(await storage.read("chunk")).toEqual(data);
  });

  test("a wrong key is ACCESS_DENIED, and stays secret", async () => {
    const wrong = btoa("not-the-account-key");
    const storage = await open({ endpoint, accountName, accountKey: wrong });
    await expectEveryCallToFail(storage, { code: "ACCESS_DENIED", retryable: false }, [wrong, "SharedKey"]);
  });

  test("a wrong SAS is ACCESS_DENIED, and stays secret", async () => {
    const wrong = (await sasToken("racwdl")).replace(/sig=[^&]*/, "sig=notTheSignature");
    await expectEveryCallToFail(await open({ endpoint, sasToken: wrong }), { code: "ACCESS_DENIED" }, [
      "notTheSignature",
    ]);
  });

  test("a token credential is asked for storage's scope, and its failure is ACCESS_DENIED", async () => {
    const scopes = [];
    const getToken = async (scope) => {
      scopes.push(scope);
      throw Object.assign(new Error("client_secret hunter2 is wrong"), {
        name: "AuthenticationRequiredError",
      });
    };
    const storage = await open({
      endpoint: (await deadOrigin()).replace("http", "https"),
      accountName,
      credential: { getToken },
    });
    await expectEveryCallToFail(storage, { code: "ACCESS_DENIED" }, ["hunter2"]);
    expect(scopes[0]).toEqual(["https://storage.azure.com/.default"]);
  });
});

describe("the container", () => {
  test("a missing one is STORAGE_NOT_FOUND, never a missing chunk", async () => {
    const storage = await open({ connectionString, container: uniqueName() });
    await expectEveryCallToFail(storage, {
      code: "STORAGE_NOT_FOUND",
      message: expect.stringContaining("createContainer"),
    });
  });

  test("is created on request, but not again once it has vanished", async () => {
    const options = { connectionString, container: uniqueName(), createContainer: "yes" };
    const [first, second] = [await open(options), await open(options)];
    await Promise.all([first.create("a", data), second.create("b", data)]);
    await new ContainerClient(connectionString, options.container).delete();
    await expectEveryCallToFail(first, { code: "STORAGE_NOT_FOUND" });
  });

  test("is not created by a read-only opening", async () => {
    const azureblob = { connectionString, container: uniqueName(), createContainer: true };
    const options = { storageImplementation: "azureblob", bindings: [binding], azureblob, readOnly: true };
    await expect(openStore(options)).rejects.toMatchObject({ code: "STORE_NOT_FOUND" });
    expect(await new ContainerClient(connectionString, azureblob.container).exists()).toBe(false);
  });

  test("an unreachable one is STORAGE_UNAVAILABLE, and names the endpoint", async () => {
    const origin = await deadOrigin();
    const storage = await open({ endpoint: `${origin}/test`, sasToken: "sv=1&sig=theSignature" });
    const expected = {
      code: "STORAGE_UNAVAILABLE",
      retryable: true,
      message: expect.stringContaining(origin),
    };
    await expectEveryCallToFail(storage, expected, ["theSignature"]);
  });
});

test("blobs keep their exact names, and listings carry attributes and versions", async () => {
  const prefix = uniqueName();
  const metadata = { SequenceNumber: "007", ownerid: "" };
  await sdk.getBlockBlobClient(`${prefix}/hub/$Default/0`).upload("", 0, { metadata });
  await sdk.getBlockBlobClient(`${prefix}/hub`).upload("", 0, { metadata: { hdi_isfolder: "true" } });
  const storage = await open({ connectionString, prefix });
  const info = await storage.stat("hub/$Default/0");
  expect(info.attributes).toEqual({ sequencenumber: "007" });
  const attributes = { sequencenumber: "007", ownerid: "" };
  expect(await collect(storage.list(""))).toEqual([{ ...info, attributes }]);
  expect(await storage.stat("hub")).toBeUndefined();
});

test.each(["back\\slash", "ends.", "ends./inside"])("refuses %s, which Azure would rename", async (name) => {
  const storage = await open({ connectionString });
  await expect(storage.create(name, data)).rejects.toMatchObject({ code: "INVALID_ARGUMENT" });
});

test("an upload of no blocks is an empty chunk", async () => {
  const storage = await open({ connectionString, prefix: uniqueName() });
  await (await storage.beginUpload("chunk")).commit(0);
  expect(await storage.stat("chunk")).toMatchObject({ size: 0 });
});

test("a replace whose reply is lost gives the new version", async () => {
  const proxy = await startProxy(azurite.origin);
  onTestFinished(() => proxy.stop());
  const storage = guarded(await open((await azurite.freshOptions({ via: proxy.url })).azureblob));
  await storage.create("chunk", data);
  const { version } = await storage.stat("chunk");
  const rule = proxy.inject("lostReply");
  const next = await storage.replace("chunk", Buffer.from("next"), version);
  expect([rule.hits, next]).toEqual([1, (await storage.stat("chunk")).version]);
});

test("requests go through the proxy, with its credentials", async () => {
  const seen = [];
  const proxy = createServer((request, response) => {
    seen.push([request.url, request.headers["proxy-authorization"]]);
    response.writeHead(404, { "x-ms-error-code": "BlobNotFound", connection: "close" }).end();
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void proxy.close());
  const proxyUrl = `http://127.0.0.1:${proxy.address().port}`;
  const storage = await open({ connectionString, proxyUrl, proxyUsername: "me", proxyPassword: "p@ss word" });
  expect(await storage.stat("chunk")).toBeUndefined();
  expect(seen).toEqual([[`${endpoint}/${container}/chunk`, `Basic ${btoa("me:p@ss word")}`]]);
});

test.each([
  [{}, "connectionString is required"],
  [{ connectionString, container: "Upper" }, "container must be 3 to 63"],
  [{ connectionString, accountKey }, "accountKey must not be given with connectionString"],
  [{ connectionString, endpoint }, "endpoint must not be given with connectionString"],
  [{ endpoint, accountKey }, "accountKey needs accountName"],
  [{ endpoint }, "endpoint must be https://"],
  [{ endpoint: `${endpoint}?sig=hunter2`, sasToken: "x" }, "no credentials or query"],
  [{ connectionString: "AccountKey=hunter2" }, "connectionString cannot be read"],
  [{ connectionString, prefix: "a/../b" }, "prefix must have no"],
  [{ connectionString, proxyPassword: "hunter2" }, "proxyPassword needs proxyUsername"],
])("bad options %#", async (options, words) => {
  const error = await open(options).catch((reason) => reason);
  expect(error).toMatchObject({ code: "INVALID_CONFIG", message: expect.stringContaining(words) });
  expect(error.message).not.toContain("hunter2");
});

test("a blob that has snapshots is deleted with them", async () => {
  const storage = await open({ connectionString });
  await storage.create("snapshotted", data);
  await sdk.getBlobClient("snapshotted").createSnapshot();
  await storage.delete("snapshotted");
  expect(await storage.stat("snapshotted")).toBeUndefined();
});

describe("a token that cannot be had", () => {
  const unreachable = new CredentialUnavailableError(
    "ManagedIdentityCredential: Network unreachable. network_error",
  );
  const silent = new CredentialUnavailableError(
    "ManagedIdentityCredential: Authentication failed. Message Attempted to use the IMDS endpoint, but it is not available.",
  );
  const chainOf = (...errors) => new AggregateAuthenticationError(errors, "ChainedTokenCredential failed");
  const noneInChain = chainOf(unreachable);
  const required = (message) => new AuthenticationRequiredError({ scopes: [], message });
  const passing = { code: "STORAGE_UNAVAILABLE", retryable: true };
  const final = { code: "ACCESS_DENIED", retryable: false };
  const openWith = async (getToken) =>
    open({ endpoint: `${(await deadOrigin()).replace("http", "https")}/account`, credential: { getToken } });

  test.each([
    ["a 503 from the issuer", new AuthenticationError(503, { error: "unknown" }), passing],
    ["throttling", new AuthenticationError(429, { error: "unknown" }), passing],
    ["no way to the issuer", required("network_error: Network request failed"), passing],
    ["no way to a managed identity", unreachable, passing],
    ["a silent managed identity", silent, passing],
    [
      "a tool that timed out in a chain",
      chainOf(silent, new CredentialUnavailableError("Read timed out")),
      passing,
    ],
    ["silence where no identity is expected", chainOf(silent), final],
    ["a wrong secret", required("invalid_client: AADSTS7000215"), final],
    ["no identity at all", noneInChain, final],
  ])("%s", async (_, error, expected) => {
    await expectEveryCallToFail(await openWith(() => Promise.reject(error)), expected);
  });

  test("is expected on a machine that has Azure's asset tag", () => {
    const file = join(temporaryDirectory(), "tag");
    expect(isAzureMachine(file)).toBe(false);
    writeFileSync(file, "Default string\n");
    expect(isAzureMachine(file)).toBe(false);
    writeFileSync(file, "7783-7084-3265-9085-8269-3286-77\n");
    expect(isAzureMachine(file)).toBe(true);
  });

  test("from a chain that has given one before is an outage", async () => {
    let calls = 0;
    const storage = await openWith(async () => {
      if (calls++ > 0) throw noneInChain;
      return { token: "token", expiresOnTimestamp: Date.now() };
    });
    await expect(storage.stat("chunk")).rejects.toThrow("cannot be reached");
    await expect(storage.stat("chunk")).rejects.toMatchObject({
      ...passing,
      message: expect.stringContaining("issues Azure tokens"),
    });
  });
});

test("the review warns of soft delete, versions and immutability, and says what it may not read", async () => {
  const proxy = await startProxy(azurite.origin);
  onTestFinished(() => proxy.stop());
  const options = { container, connectionString: azurite.connectionStringVia(proxy.url) };
  await (await open(options)).create(uniqueName(), data);
  expect(await reviewSettings(binding, options)).toEqual({ warnings: [], unread: ["lifecycle rules"] });
  const limited = await reviewSettings(binding, { container, endpoint, sasToken: await sasToken("rl") });
  expect(limited.unread).toContain("soft delete");

  // Azurite has neither versions nor immutability, and other tests share its account.
  const xml = (body) => ({ status: 200, headers: { "content-type": "application/xml" }, body });
  proxy.inject(
    xml(
      "<StorageServiceProperties><DeleteRetentionPolicy><Enabled>true</Enabled></DeleteRetentionPolicy></StorageServiceProperties>",
    ),
  );
  proxy.inject({ status: 200, headers: { "x-ms-has-legal-hold": "true" } });
  proxy.inject(
    xml(
      "<EnumerationResults><Blobs><Blob><Name>a</Name><VersionId>1</VersionId><Properties/></Blob></Blobs></EnumerationResults>",
    ),
  );
  expect((await reviewSettings(binding, options)).warnings).toEqual(
    ["Soft delete", "have versions", "legal hold"].map((words) => expect.stringContaining(words)),
  );
});
