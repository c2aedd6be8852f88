import type { FastifyReply } from "fastify";
import type { Outbox } from "../http/outbox.js";
import { beginStreaming, write } from "../http/readers.js";
import { isJson, mediaTypeOf } from "./headers.js";
import { formatOffset } from "./offsets.js";
import type { Page } from "./pages.js";

/** A page that many readers share is encoded once. */
const dataEvents = new WeakMap<Page, Buffer>();

/** Sends each page as a data event and a control event, until the pages or the stream end. */
export async function sendEvents(
  reply: FastifyReply,
  first: Page,
  options: {
    contentType: string;
    cursor: string;
    pageAfter: (page: Page) => Promise<Page | undefined>;
    outbox: Outbox;
    signal: AbortSignal;
  },
): Promise<void> {
  const { contentType, cursor, pageAfter, outbox, signal } = options;
  const text = isJson(contentType) || mediaTypeOf(contentType).startsWith("text/");
  const response = beginStreaming(reply, {
    "content-type": "text/event-stream",
    "cache-control": "no-cache",
    ...(!text && { "stream-sse-data-encoding": "base64" }),
  });
  try {
    for (let page: Page | undefined = first; page; page = await pageAfter(page)) {
      const data = page.next > page.from ? dataEvent(page, text) : undefined;
      const release = outbox.hold(response, data ? [page.body, data] : []);
      response.cork();
      if (data) response.write(data);
      const written = write(response, controlEvent(page, cursor), signal);
      response.uncork();
      await written;
      release();
      if (page.closed || signal.aborted) return;
    }
  } finally {
    response.end();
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
