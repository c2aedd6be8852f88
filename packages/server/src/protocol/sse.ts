import type { ServerResponse } from "node:http";
import { hasCode } from "@tierline/core";
import type { FastifyReply } from "fastify";
import { beginStreaming, write } from "../http/readers.js";
import type { Services } from "../http/services.js";
import type { HttpStream } from "./attributes.js";
import { nextCursor } from "./cursor.js";
import { isJson, mediaTypeOf } from "./headers.js";
import { formatOffset } from "./offsets.js";
import { type Page, type Position, readPage, type Tails } from "./pages.js";

/** The protocol asks for this, so that caches can gather the clients that reconnect. */
const LIFETIME_MS = 60_000;
/** The client reconnects, and is then told what is wrong. A shard that has moved is logged by its node. */
const QUIET_ENDINGS = [
  "STREAM_NOT_FOUND",
  "STREAM_DELETED",
  "STREAM_TRUNCATED",
  "SERVER_BUSY",
  "STORE_CLOSED",
  "NOT_PRIMARY",
  "SERVER_UNAVAILABLE",
];

/** A page that many readers share is encoded once. */
const dataEvents = new WeakMap<Page, Buffer>();

/** Sends each page as a data event and a control event, until the stream or the response's time ends. */
export async function sendEvents(
  { context, readers, outbox, placement }: Services,
  request: { tails: Tails; stream: HttpStream; position: Position; cursor: string | undefined },
  reply: FastifyReply,
): Promise<void> {
  const { tails, stream } = request;
  const text = isJson(stream.contentType) || mediaTypeOf(stream.contentType).startsWith("text/");
  const cursor = nextCursor(request.cursor, context);
  let { position } = request;
  let tail: number | undefined;
  let response: ServerResponse | undefined;

  /** Resolves to whether more may follow. A call for each page, so that a reader who waits keeps none in memory. */
  async function sendPage(signal: AbortSignal): Promise<boolean> {
    const page = await (tail === undefined ? readPage(stream, position) : tails.next(stream, tail, signal));
    if (!page) return false;
    if (page.upToDate) await placement?.confirm(reply.request);
    const data = page.next > page.from ? dataEvent(page, text) : undefined;
    const release = outbox.hold(reply.raw, data ? [page.body, data] : []);
    response ??= beginStreaming(reply, {
      "content-type": "text/event-stream",
      "cache-control": "no-cache",
      ...(!text && { "stream-sse-data-encoding": "base64" }),
    });
    response.cork();
    if (data) response.write(data);
    const written = write(response, controlEvent(page, cursor), signal);
    response.uncork();
    await written;
    release();
    position = page.next;
    tail = page.upToDate ? page.next : undefined;
    return !page.closed && !signal.aborted;
  }

  try {
    await readers.run(reply, LIFETIME_MS, async (signal) => {
      for (let hasMore = true; hasMore; ) hasMore = await sendPage(signal);
    });
  } catch (err) {
    if (!response) throw err;
    if (!hasCode(err, ...QUIET_ENDINGS)) context.logger.warn({ err }, "A live read failed");
  } finally {
    response?.end();
  }
}

function dataEvent(page: Page, text: boolean): Buffer {
  let event = dataEvents.get(page);
  if (!event) {
    // Every line is marked, so no content can pose as an event. A reader drops one space after the mark.
    const lines = text
      ? page.body
          .toString()
          .replace(/\r\n?/g, "\n")
          .replace(/(^|\n) /g, "$1  ")
          .replaceAll("\n", "\ndata:")
      : page.body.toString("base64");
    event = Buffer.from(`event: data\ndata:${lines}\n\n`);
    dataEvents.set(page, event);
  }
  return event;
}

function controlEvent({ next, upToDate, closed }: Page, cursor: string): Buffer {
  const control = {
    streamNextOffset: formatOffset(next),
    streamCursor: closed ? undefined : cursor,
    upToDate: upToDate || undefined,
    streamClosed: closed || undefined,
  };
  return Buffer.from(`event: control\ndata:${JSON.stringify(control)}\n\n`);
}
