import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import binding from "@tierline/binding-s3";
import { afterAll, afterEach, expect, onTestFinished, test, vi } from "vitest";
import {
  deadOrigin,
  expectEveryCallToFail,
  guarded,
  openRaw,
  reviewSettings,
} from "../../../test/bindings/support.js";
import { startProxy, temporaryDirectory } from "../../../test/support/index.js";
import { translate } from "../src/errors.js";
import { expectsIssuer } from "../src/issuer.js";

// Nothing is behind this proxy: it plays the answers that MinIO cannot be made to give.
const nowhere = await deadOrigin();
const proxy = await startProxy(nowhere);
const credentials = { accessKeyId: "key", secretAccessKey: "hunter2" };
const open = (options) =>
  openRaw(binding, { bucket: "events", endpoint: proxy.url, ...credentials, ...options });

afterEach(() => {
  proxy.restore();
  vi.unstubAllEnvs();
});
afterAll(() => proxy.stop());

function withoutAwsSettings() {
  for (const name of Object.keys(process.env)) {
    if (name.startsWith("AWS_") && name !== "AWS_EC2_METADATA_DISABLED") vi.stubEnv(name, undefined);
  }
  for (const name of ["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"]) {
    vi.stubEnv(name, join(temporaryDirectory(), "none"));
  }
}

test.each([
  [409, "ConditionalRequestConflict", { code: "STORAGE_UNAVAILABLE", retryable: true }],
  [400, "RequestTimeout", { code: "STORAGE_UNAVAILABLE", retryable: true }],
  [400, "KMS.ThrottlingException", { code: "STORAGE_UNAVAILABLE", retryable: true }],
  [307, "TemporaryRedirect", { code: "STORAGE_UNAVAILABLE", retryable: true }],
  [503, "SlowDown", { code: "STORAGE_UNAVAILABLE", retryable: true }],
  [429, "TooManyRequests", { code: "STORAGE_UNAVAILABLE", retryable: true }],
  [507, "XMinioStorageFull", { code: "STORAGE_FULL", retryable: false }],
  [400, "ExpiredToken", { code: "ACCESS_DENIED", retryable: false }],
  [404, "NoSuchBucket", { code: "STORAGE_NOT_FOUND", retryable: false }],
  [301, "PermanentRedirect", { code: "STORAGE_ERROR", message: expect.stringContaining("s3.region") }],
  [501, "NotImplemented", { code: "STORAGE_ERROR", retryable: false }],
])("%i %s", async (status, code, expected) => {
  const rule = proxy.inject({ status, body: `<Error><Code>${code}</Code></Error>` }, { times: Infinity });
  await expectEveryCallToFail(await open(), expected);
  expect(rule.hits).toBe(5);
});

test("an unreachable endpoint is STORAGE_UNAVAILABLE, and is named", async () => {
  const expected = {
    code: "STORAGE_UNAVAILABLE",
    retryable: true,
    message: expect.stringContaining(nowhere),
  };
  await expectEveryCallToFail(await open({ endpoint: nowhere }), expected, ["hunter2"]);
});

test("no credentials at all is ACCESS_DENIED", async () => {
  withoutAwsSettings();
  const storage = await open({ accessKeyId: undefined, secretAccessKey: undefined });
  await expectEveryCallToFail(storage, {
    code: "ACCESS_DENIED",
    message: expect.stringContaining("No credentials"),
  });
});

async function serve(handler) {
  const server = createServer(handler).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => void server.close());
  return { server, url: `http://127.0.0.1:${server.address().port}` };
}

const refusal = (status, code, headers) => ({ status, headers, body: `<Error><Code>${code}</Code></Error>` });

test("an outage of the credential service passes", async () => {
  withoutAwsSettings();
  let isDown = true;
  const { url } = await serve((_, response) => {
    const Expiration = new Date(Date.now() + 3_600_000);
    if (isDown) response.writeHead(503).end();
    else response.end(JSON.stringify({ AccessKeyId: "a", SecretAccessKey: "b", Token: "c", Expiration }));
  });
  vi.stubEnv("AWS_CONTAINER_CREDENTIALS_FULL_URI", url);
  const storage = await open({ accessKeyId: undefined, secretAccessKey: undefined });
  const passing = { code: "STORAGE_UNAVAILABLE", retryable: true };
  await expect(storage.delete("chunk")).rejects.toMatchObject(passing);
  isDown = false;
  proxy.inject(refusal(400, "ExpiredToken"));
  await expect(storage.delete("chunk")).rejects.toMatchObject(passing);
  proxy.inject({ status: 204 });
  await storage.delete("chunk");
});

test.each(["AssumeRole", "AssumeRoleWithWebIdentity"])(
  "an STS that stays silent on %s is an outage, and is asked again",
  async (action) => {
    withoutAwsSettings();
    let isSilent = true;
    const { url } = await serve((_, response) => {
      if (isSilent) return;
      const keys =
        "<AccessKeyId>a</AccessKeyId><SecretAccessKey>b</SecretAccessKey><SessionToken>c</SessionToken>";
      const result = `<Credentials>${keys}<Expiration>2999-01-01T00:00:00Z</Expiration></Credentials>`;
      response.end(`<${action}Response><${action}Result>${result}</${action}Result></${action}Response>`);
    });
    const roleArn = "arn:aws:iam::123456789012:role/writer";
    const tokenFile = join(temporaryDirectory(), "token");
    writeFileSync(tokenFile, "token");
    vi.stubEnv("AWS_ENDPOINT_URL_STS", url);
    vi.stubEnv("AWS_WEB_IDENTITY_TOKEN_FILE", tokenFile);
    vi.stubEnv("AWS_ROLE_ARN", roleArn);
    const source =
      action === "AssumeRole"
        ? { roleArn, stsEndpoint: url }
        : { accessKeyId: undefined, secretAccessKey: undefined };
    const storage = await open({ ...source, connectTimeoutMs: 100 });
    await expect(storage.delete("chunk")).rejects.toMatchObject({
      code: "STORAGE_UNAVAILABLE",
      retryable: true,
    });
    isSilent = false;
    const accepted = proxy.inject({ status: 204 });
    await guarded(storage).delete("chunk");
    expect(accepted.hits).toBe(1);
  },
);

test.each([
  ["TimeoutError: a request has exceeded the configured requestTimeout", "STORAGE_UNAVAILABLE"],
  ["The SSO session associated with this profile has expired", "ACCESS_DENIED"],
])("single sign-on that fails with %s gives %s", (message, code) => {
  const error = Object.assign(new Error(message), { name: "CredentialsProviderError" });
  expect(translate(error, "S3", "chunk", false)).toMatchObject({ code });
});

test("an EC2 instance is expected to have a credential service, unless it has keys or has turned that off", () => {
  const vendor = join(temporaryDirectory(), "vendor");
  expect(expectsIssuer({}, {}, vendor)).toBe(false);
  writeFileSync(vendor, "LENOVO\n");
  expect(expectsIssuer({}, {}, vendor)).toBe(false);
  writeFileSync(vendor, "Amazon EC2\n");
  expect(expectsIssuer({}, {}, vendor)).toBe(true);
  expect(expectsIssuer(credentials, {}, vendor)).toBe(false);
  expect(expectsIssuer({}, { AWS_EC2_METADATA_DISABLED: "true" }, vendor)).toBe(false);
});

test("a refusal from which the SDK corrects its clock is tried again", async () => {
  proxy.inject(
    refusal(403, "RequestTimeTooSkewed", { date: new Date(Date.now() + 3_600_000).toUTCString() }),
  );
  const accepted = proxy.inject({ status: 204 });
  await guarded(await open()).delete("chunk");
  expect(accepted.hits).toBe(1);
});

test("large puts share a connection", async () => {
  const { server, url } = await serve((request, response) =>
    request.resume().once("end", () => response.writeHead(200, { etag: '"1"' }).end()),
  );
  let connections = 0;
  server.on("connection", () => connections++);
  const storage = await open({ endpoint: url });
  for (const name of "abc") await storage.create(name, Buffer.alloc(2 * 1024 * 1024));
  expect(connections).toBe(1);
});

test("the review names lifecycle rules that reach the store, and what it may not read", async () => {
  const rule = (id, filter, action, status = "Enabled") =>
    `<Rule><ID>${id}</ID><Status>${status}</Status><Filter>${filter}</Filter>${action}</Rule>`;
  const expiry = "<Expiration><Days>30</Days></Expiration>";
  const move = (to) => `<Transition><Days>30</Days><StorageClass>${to}</StorageClass></Transition>`;
  const rules = [
    rule("inside", "<Prefix>app/store/</Prefix>", expiry),
    rule("cold", "", move("DEEP_ARCHIVE")),
    rule("beside", "<Prefix>apple/</Prefix>", expiry),
    rule("off", "", expiry, "Disabled"),
    rule("tagged", "<Tag><Key>a</Key><Value>b</Value></Tag>", expiry),
    rule("warm", "", move("GLACIER_IR")),
    rule(
      "markers",
      "",
      "<Expiration><ExpiredObjectDeleteMarker>true</ExpiredObjectDeleteMarker></Expiration>",
    ),
  ];
  const body = `<LifecycleConfiguration>${rules.join("")}</LifecycleConfiguration>`;
  proxy.inject({ status: 200, body }, { when: ({ url }) => url.includes("lifecycle") });
  proxy.inject(refusal(403, "AccessDenied"), { times: 2 });
  const options = { bucket: "events", prefix: "app", endpoint: proxy.url, ...credentials };
  expect(await reviewSettings(binding, options)).toEqual({
    warnings: [expect.stringContaining('"inside" expires'), expect.stringContaining('"cold" moves')],
    unread: ["versioning", "Object Lock"],
  });
});

test("stat gives the size from a server that ignores ranges", async () => {
  proxy.inject({ status: 200, body: "0123456789", headers: { etag: '"1"', "content-length": "10" } });
  expect(await (await open()).stat("chunk")).toMatchObject({ size: 10 });
});

test.each([404, 200])("a bare %i to the HEAD of an empty object says nothing about it", async (status) => {
  proxy.inject({ status: 416, body: "<Error><Code>InvalidRange</Code></Error>" });
  proxy.inject({ status });
  await expect((await open()).stat("chunk")).rejects.toMatchObject({ retryable: true });
});

test("replace of a missing object, which AWS answers with a 404, is VERSION_MISMATCH", async () => {
  proxy.inject({ status: 404, body: "<Error><Code>NoSuchKey</Code></Error>" });
  const storage = await open({ conditionalReplace: "true" });
  await expect(storage.replace("chunk", Buffer.from("x"), '"1"')).rejects.toMatchObject({
    code: "VERSION_MISMATCH",
  });
  expect(proxy.requests.at(-1).headers["if-match"]).toBe('"1"');
});

test("replace is claimed on AWS alone, where a region is required", async () => {
  withoutAwsSettings();
  // Opening sends nothing.
  expect((await open({ endpoint: undefined, region: "eu-west-1" })).replace).toBeDefined();
  expect((await open()).replace).toBeUndefined();
  await expect(open({ endpoint: undefined })).rejects.toMatchObject({
    code: "INVALID_CONFIG",
    message: expect.stringContaining("s3.region"),
  });
});

test("an ECS address gives the endpoint and the credentials", () => {
  expect(
    binding.aliases.variables.EXTENDEDS3_CONFIGURI("http://ecs:9020?identity=me&secretKey=a+b%2Fc"),
  ).toEqual({
    endpoint: "http://ecs:9020",
    accessKeyId: "me",
    secretAccessKey: "a+b/c",
  });
});

test.each([
  [{ bucket: undefined }, "bucket is required"],
  [{ bucket: "s3://events" }, "with no s3://"],
  [{ endpoint: "localhost:9000" }, "endpoint must be an http"],
  [{ endpoint: "http://key:hunter2@localhost" }, "no credentials or query"],
  [{ accessKeyId: undefined }, "secretAccessKey needs accessKeyId"],
  [{ externalId: "hunter2" }, "externalId needs roleArn"],
  [{ kmsKeyId: "key" }, "kmsKeyId needs serverSideEncryption"],
  [{ storageClass: "glacier" }, "without a restore"],
  [{ partSizeBytes: "1MiB" }, "partSizeBytes must be at least"],
  [{ region: "not a region" }, "s3.region"],
  [{ bukcet: "events" }, "did you mean bucket?"],
])("bad options %j", async (options, words) => {
  const error = await open(options).catch((reason) => reason);
  expect(error).toMatchObject({ code: "INVALID_CONFIG", message: expect.stringContaining(words) });
  expect(error.message).not.toContain("hunter2");
});
