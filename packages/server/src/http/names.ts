import { TierlineError } from "@tierline/core";
import type { FastifyRequest } from "fastify";

export const STREAM_ROOT = "/v1/stream/";

/**
 * The stream that a request is about, if it is about one. Known before the body is read: the protocol has it in
 * the path, and every other route in the `stream` parameter, where no proxy tidies `..` or `//` away.
 *
 * It is no way to limit access. It does not see the other stream of a fork or a concat, what a listing shows, topics,
 * feeds, or the streams that the body of a call from `connect` names. Grants see them all.
 */
export function streamNameOf({ url, query }: FastifyRequest): string | undefined {
  const { stream } = query as Record<string, unknown>;
  return streamNameInPath(url) ?? (typeof stream === "string" ? stream : undefined);
}

function streamNameInPath(path: string): string | undefined {
  if (!path.startsWith(STREAM_ROOT)) return undefined;
  const queryStart = path.indexOf("?");
  try {
    return decodeURIComponent(path.slice(STREAM_ROOT.length, queryStart < 0 ? undefined : queryStart));
  } catch {
    throw malformedPath();
  }
}

/** A client behind a proxy knows its streams by paths that start with the proxy's prefix. */
export function streamNameInPublicPath(path: string): string | undefined {
  return path.startsWith("/")
    ? streamNameInPath(path.slice(Math.max(path.indexOf(STREAM_ROOT), 0)))
    : undefined;
}

/** Behind a proxy the scheme, host and prefix are not ours to know, so there it is relative to the request's URL. */
export function locationOf({ url, headers, protocol, host }: FastifyRequest): string {
  const path = url.split("?", 1)[0]!;
  const isProxied = Object.keys(headers).some((name) => /^(x-forwarded-|forwarded$|via$)/.test(name));
  return isProxied ? `.${path.slice(path.lastIndexOf("/"))}` : `${protocol}://${host}${path}`;
}

export function requireStreamName(request: FastifyRequest): string {
  const name = streamNameOf(request);
  if (name === undefined) throw new TierlineError("INVALID_NAME", "The request names no stream. Name one.");
  return name;
}

export function malformedPath(): TierlineError {
  return new TierlineError("INVALID_NAME", "The path is not percent-encoded UTF-8. Write a % as %25.");
}
