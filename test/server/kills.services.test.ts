import { DurableStream, IdempotentProducer } from "@durable-streams/client";
import { connect } from "@tierline/client";
import { collect, retry } from "@tierline/core/internal";
import { expect, test } from "vitest";
import { freePort, temporaryDirectory } from "../support/index.js";
import { serve } from "./serve.js";

test("both clients write through repeated SIGKILLs with no loss and no duplicate", async () => {
  const cwd = temporaryDirectory();
  const args = ["--port", String(await freePort()), "--flush-interval-ms", "20"];
  let server = await serve(args, { cwd });
  const client = await connect(server.url);
  const native = await client.createStream("native");
  const stream = await DurableStream.create({
    url: `${server.url}/v1/stream/protocol`,
    contentType: "application/json",
  });

  let interrupted = 0;
  const failures: unknown[] = [];
  // The producer leaves network errors to its `fetch`.
  const persistentFetch: typeof fetch = (...request) =>
    retry({ attempts: Infinity, maxDelayMs: 50, shouldRetry: () => true, onRetry: () => interrupted++ }, () =>
      fetch(...request),
    );
  const producer = new IdempotentProducer(stream, "p", {
    fetch: persistentFetch,
    maxBatchBytes: 16,
    onError: (error) => failures.push(error),
  });

  let writing = true;
  const written = { protocol: 0, native: 0 };
  async function writeProtocol() {
    while (writing) {
      for (let count = 0; count < 20; count++) producer.append(String(written.protocol++));
      await producer.flush();
    }
  }
  async function writeNative() {
    while (writing) {
      const number = written.native++;
      expect((await native.append(String(number))).sequenceNumber).toBe(number);
    }
  }
  const followed = collect(native.read({ follow: true }));
  const writers = Promise.all([writeProtocol(), writeNative(), writeNative()]);
  for (let kill = 0; kill < Number(process.env.KILLS ?? 4); kill++) {
    const before = { ...written };
    await expect
      .poll(() => Math.min(written.protocol - before.protocol, written.native - before.native), {
        timeout: 30_000,
        interval: 7,
      })
      .toBeGreaterThan(60);
    await server.stop("SIGKILL");
    server = await serve(args, { cwd });
  }
  writing = false;
  await writers;
  await native.seal();

  const upTo = (count: number) => Array.from({ length: count }, (_, index) => index);
  expect(failures).toEqual([]);
  expect(interrupted).toBeGreaterThan(0);
  expect(await (await stream.stream({ live: false })).json()).toEqual(upTo(written.protocol));
  expect((await followed).map(({ value }) => Number(Buffer.from(value)))).toEqual(upTo(written.native));
  await client.close();
});
