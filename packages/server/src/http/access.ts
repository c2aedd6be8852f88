import { type Context, type TierlineStore, TierlineError } from "@tierline/core";
import {
  auditStore,
  type Caller,
  guardStore,
  type Identity,
  invariant,
  messageOf,
  Permit,
} from "@tierline/core/internal";
import { type System, systemOf } from "@tierline/core/light";
import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import type { Keyring } from "../credentials/credentials.js";
import { Recent } from "../recent.js";
import { checkLocalHost, checkSameOrigin, inviteOrigins } from "./origins.js";
import type { Services } from "./services.js";

declare module "fastify" {
  interface FastifyContextConfig {
    /** The route gives away nothing of the store, so it is open to all. */
    public?: boolean;
    /** It changes nothing, though its arguments come in a body. */
    onlyReads?: boolean;
  }
}

/** Tells a shard's owner whose request a node passes on. It is believed only from a node. */
export const CALLER_HEADER = "tierline-caller";
const REMEMBERED_CALLERS = 1000;
const ACCESS = Symbol("access");

/** The store as one request may use it. */
export interface Access {
  store: TierlineStore;
  system: System;
  /** For what a route answers without asking the store. Absent where nothing is guarded. */
  permit?: Permit;
  /** Logs what a route removes without asking the store. Absent for the server's own work. */
  auditor?: Pick<Permit, "audit">;
  /** Absent too for a request that another node has passed on, since that node watches its credential. */
  caller?: Caller;
  /** The value of `CALLER_HEADER`. */
  introduction?: string;
}

type Admitted = FastifyRequest & { [ACCESS]?: Access | null };

export function isRead({ method, routeOptions }: FastifyRequest): boolean {
  return method === "GET" || method === "HEAD" || routeOptions.config.onlyReads === true;
}

export function accessOf(request: Admitted): Access {
  const access = request[ACCESS];
  invariant(access, "a public route does not use the store");
  return access;
}

export function callerOf(request: Admitted): Caller | undefined {
  return request[ACCESS]?.caller;
}

/** Finds who is calling, before any body is read. What they may do is the guarded store's to decide. */
export function guardAccess(app: FastifyInstance, services: Services): void {
  const { settings, placement, unguarded, context, readers } = services;
  const keyring = settings.credentials;
  const isInvited = inviteOrigins(app, settings.allowedOrigins);
  const anonymous = audit(unguarded, context);
  const byCaller = new WeakMap<Caller, Access>();
  const byIntroduction = new Recent<Access>(REMEMBERED_CALLERS);

  function admitPeer(request: Admitted): void {
    const introduction = request.headers[CALLER_HEADER];
    if (typeof introduction !== "string")
      return void (request[ACCESS] = keyring.isRequired ? unguarded : anonymous);
    const identity = (): Identity => JSON.parse(Buffer.from(introduction, "base64").toString());
    request[ACCESS] =
      byIntroduction.get(introduction) ??
      byIntroduction.keep(introduction, guard(unguarded, identity(), context));
  }

  function admit(request: Admitted, reply: FastifyReply, caller: Caller): void {
    let access = byCaller.get(caller);
    if (!access) byCaller.set(caller, (access = { ...guard(unguarded, caller, context), caller }));
    const waitMs = caller.admit();
    if (waitMs > 0) throw rateLimited(reply, waitMs);
    if (access.permit?.changesNothing && !isRead(request)) access.permit.refuse("change anything");
    request[ACCESS] = access;
  }

  /** Gives a promise only if it has to wait. */
  function identify(request: Admitted, reply: FastifyReply): Promise<void> | void {
    const bearer = /^bearer +(\S+)$/i.exec(request.headers.authorization ?? "")?.[1];
    const known = bearer === undefined ? undefined : keyring.recall(bearer);
    if (known) return admit(request, reply, known);
    const { access_token: inQuery } = request.query as Record<string, unknown>;
    const isInQuery = bearer === undefined && request.method === "GET" && typeof inQuery === "string";
    return authenticate(keyring, isInQuery ? inQuery : (bearer ?? ""), isInQuery).then(
      (caller) => admit(request, reply, caller),
      (error: TierlineError) => {
        // Neither the URL nor the headers, which may hold a credential.
        const fields = { audit: "unauthenticated", address: request.ip, route: request.routeOptions.url };
        context.logger.warn({ ...fields, reason: messageOf(error.cause ?? error) }, "Refused a request");
        throw error;
      },
    );
  }

  app.decorateRequest(ACCESS, null);
  app.addHook("onRequest", (request: Admitted, reply, done) => {
    const invited = isInvited(request, reply);
    if (request.routeOptions.config.public) return done();
    if (placement?.isPeer(request)) return (admitPeer(request), done());
    if (!invited) checkSameOrigin(request);
    if (keyring.isRequired) {
      const identifying = identify(request, reply);
      return identifying ? void identifying.then(() => done(), done) : done();
    }
    if (!settings.allowUnauthenticated) checkLocalHost(request);
    request[ACCESS] = anonymous;
    done();
  });

  let wasRequired = keyring.isRequired;
  const stopWatching = keyring.onChange(() => {
    // Whoever came while the server was open has no credential to be judged by.
    readers.end((caller) => (caller ? !caller.isValid() : keyring.isRequired && !wasRequired));
    wasRequired = keyring.isRequired;
  });
  app.addHook("onClose", async () => stopWatching());
}

/** An `EventSource` cannot send a header. URLs end up in logs, so only a token that expires is taken from one. */
async function authenticate(keyring: Keyring, token: string, isInQuery: boolean): Promise<Caller> {
  const caller = await keyring.authenticate(token);
  if (!isInQuery || caller.expiresAt !== undefined) return caller;
  const message =
    'Only a JWT may be sent as access_token. Make one with "tierline token", or send the header.';
  throw new TierlineError("UNAUTHORIZED", message);
}

function guard(unguarded: Access, { name, grants }: Identity, context: Context): Access {
  const permit = new Permit({ name, grants }, context.logger);
  const store = guardStore(unguarded.store, permit, context, unguarded.system);
  const introduction = Buffer.from(JSON.stringify(permit.identity)).toString("base64");
  return { store, system: systemOf(store), permit, auditor: permit, introduction };
}

function audit(unguarded: Access, context: Context): Access {
  const auditor = new Permit({ name: "anonymous", grants: { admin: [""] } }, context.logger);
  const store = auditStore(unguarded.store, auditor, context, unguarded.system);
  return { store, system: systemOf(store), auditor };
}

function rateLimited(reply: FastifyReply, waitMs: number): TierlineError {
  reply.header("retry-after", Math.ceil(waitMs / 1000));
  const message = "This credential has passed its rate limit, and nothing was done. Wait, and try again.";
  return new TierlineError("RATE_LIMITED", message, { retryable: true });
}
