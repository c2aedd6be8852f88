import { hash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { type Clock, type Grants, TierlineError } from "@tierline/core";
import { type Authenticator, type Caller, parseOptions, systemClock } from "@tierline/core/internal";
import { z } from "zod";
import { JwtVerifier } from "./jwt.js";
import {
  type CredentialOptions,
  type CredentialSettings,
  credentialsShape,
  hasCredentials,
} from "./options.js";
import { limitRate } from "./rate-limit.js";

const JWT_SHAPE = /^[\w-]+\.[\w-]+\.[\w-]*$/;
const schema = z.strictObject(credentialsShape);

/** A set of credentials that can be replaced while servers use it. Give it to them as `credentials`. */
export interface Credentials extends Authenticator {
  /**
   * Replaces them all, or throws and keeps them all. Live reads of those that were removed or changed end. Once there
   * has been any credential, an empty set lets nobody in.
   */
  update(options: CredentialOptions): void;
}

/** Makes credentials that can be replaced while a server runs. */
export function createCredentials(options: CredentialOptions = {}): Credentials {
  return new Keyring(options, systemClock);
}

interface Terms {
  name: string;
  grants: Grants;
  rateLimit: number;
}

export class Keyring implements Credentials {
  isRequired = false;
  /** By the token's hash, so the time of a lookup tells nothing of any token. */
  #static = new Map<string, { terms: Terms; caller: Caller }>();
  #jwt: JwtVerifier | undefined;
  readonly #listeners = new Set<() => void>();

  constructor(
    options: CredentialOptions,
    private readonly clock: Clock,
  ) {
    this.update(options);
  }

  update(options: CredentialOptions): void {
    const settings = parseOptions(schema, options, "server options");
    const entries = [...termsByDigest(settings)].map(([digest, terms]) => {
      const known = this.#static.get(digest);
      return [
        digest,
        known && isDeepStrictEqual(known.terms, terms) ? known : this.#enter(digest, terms),
      ] as const;
    });
    this.#static = new Map(entries);
    const jwt = settings.jwt && { ...settings.jwt, rateLimit: settings.rateLimit };
    if (!isDeepStrictEqual(jwt, this.#jwt?.settings)) {
      this.#jwt?.revokeAll();
      this.#jwt = jwt && new JwtVerifier(jwt, this.clock);
    }
    this.isRequired ||= hasCredentials(settings);
    for (const listener of this.#listeners) listener();
  }

  /** Most requests need no more than this, which does not wait. */
  recall(token: string): Caller | undefined {
    const digest = hash("sha256", token);
    return this.#static.get(digest)?.caller ?? this.#jwt?.recall(digest);
  }

  async authenticate(token: string): Promise<Caller> {
    const caller = this.recall(token);
    if (caller) return caller;
    if (this.#jwt && JWT_SHAPE.test(token)) return this.#jwt.verify(token, hash("sha256", token));
    throw new TierlineError(
      "UNAUTHORIZED",
      "The token is missing or wrong. Send one of the server's tokens as `Authorization: Bearer TOKEN`, or give a command TIERLINE_CLIENT_TOKEN.",
    );
  }

  onChange(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  #enter(digest: string, terms: Terms): { terms: Terms; caller: Caller } {
    const caller: Caller = {
      name: terms.name,
      grants: terms.grants,
      expiresAt: undefined,
      isValid: () => this.#static.get(digest)?.caller === caller,
      admit: limitRate(terms.rateLimit, this.clock),
    };
    return { terms, caller };
  }
}

function termsByDigest({
  tokens,
  readTokens,
  access = [],
  rateLimit,
}: CredentialSettings): Map<string, Terms> {
  const terms = new Map<string, Terms>();
  // A token in both lists writes.
  for (const [name, given, grants] of [
    ["read-token", readTokens, { read: [""], groups: [] }],
    ["token", tokens, { admin: [""] }],
  ] as const) {
    for (const [index, token] of given.entries())
      terms.set(hash("sha256", token), { name: `${name} ${index + 1}`, grants, rateLimit });
  }
  for (const { name, token, tokenHash, rateLimit: own = rateLimit, ...grants } of access) {
    const digest = tokenHash ?? hash("sha256", token!);
    const problem = terms.has(digest)
      ? `has the same token as ${JSON.stringify(terms.get(digest)?.name)}`
      : digest === hash("sha256", "") && "has the hash of an empty token";
    if (problem)
      throw new TierlineError(
        "INVALID_CONFIG",
        `The credential ${JSON.stringify(name)} ${problem}. Give it its own.`,
      );
    terms.set(digest, { name, grants, rateLimit: own });
  }
  return terms;
}
