import { readFileSync } from "node:fs";
import type { TokenCredential } from "@azure/identity";
import { codeOf, messageOf, TierlineError } from "@tierline/core/binding";

/** Each names a service that hands out tokens. */
const ISSUER_VARIABLES = [
  "IDENTITY_ENDPOINT",
  "MSI_ENDPOINT",
  "AZURE_POD_IDENTITY_AUTHORITY_HOST",
  "AZURE_FEDERATED_TOKEN_FILE",
];
/** The SDK wraps most causes in errors of a few classes, and keeps only their words. */
const REFUSAL = /invalid_(client|grant|request|scope|resource)|unauthorized_client|identity not found/i;
const OUTAGE =
  /network_error|temporarily_unavailable|server_error|endpoints_resolution_error|time(d )?out|ETIMEDOUT|IMDS endpoint/i;
const ASSET_TAG_FILE = "/sys/class/dmi/id/chassis_asset_tag";
const AZURE_ASSET_TAG = "7783-7084-3265-9085-8269-3286-77";

/** To the SDK, a virtual machine's silent metadata service looks just like a laptop's lack of one. */
export function isAzureMachine(assetTagFile = ASSET_TAG_FILE): boolean {
  try {
    return readFileSync(assetTagFile, "utf8").trim() === AZURE_ASSET_TAG;
  } catch {
    return false;
  }
}

/** The credential, with errors that tell an issuer's outage from a refusal. `isExpected` means that there should be one. */
export function classifying(credential: TokenCredential, isExpected: boolean): TokenCredential {
  let hasIssuer = isExpected || ISSUER_VARIABLES.some((name) => process.env[name]);
  return {
    async getToken(scopes, options) {
      try {
        const token = await credential.getToken(scopes, options);
        hasIssuer = true;
        return token;
      } catch (error) {
        const kind = error instanceof Error ? error.name : "unknown";
        if (mayPass(error, kind, hasIssuer)) {
          const message = `The service that issues Azure tokens gave none (${kind}). Try again later, and check that it can be reached.`;
          throw new TierlineError("STORAGE_UNAVAILABLE", message, { retryable: true });
        }
        const message = `No token could be had for Azure (${kind}). Sign in to Azure, or set azureblob.connectionString, accountKey or sasToken.`;
        throw new TierlineError("ACCESS_DENIED", message);
      }
    },
  };
}

function mayPass(error: unknown, kind: string, hasIssuer: boolean): boolean {
  const { statusCode = 0 } = Object(error) as { statusCode?: number };
  if (statusCode >= 500 || statusCode === 408 || statusCode === 429) return true;
  const words = `${codeOf(error)} ${messageOf(error)}`;
  if (statusCode === 401 || statusCode === 403 || REFUSAL.test(words)) return false;
  if (hasIssuer || !/Authentication|CredentialUnavailable/.test(kind)) return true;
  if (kind !== "AggregateAuthenticationError") return OUTAGE.test(words);
  // On a machine with no identity at all, the default chain's look for a managed one also meets silence.
  return words.split("\n").some((line) => OUTAGE.test(line) && !/ManagedIdentityCredential|IMDS/.test(line));
}
