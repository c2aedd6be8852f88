import {
  chunkNotFound,
  codeOf,
  messageOf,
  remoteError,
  TierlineError,
  uploadLost,
} from "@tierline/core/binding";

/** S3 sends these as 307, 400, 403 or 409, or inside a 200, although another try may succeed. */
const PASSING = [
  "ConditionalRequestConflict",
  "OperationAborted",
  "RequestTimeout",
  "IncompleteBody",
  "XAmzContentSHA256Mismatch",
  "SlowDown",
  "InternalError",
  "Throttling",
  "ThrottlingException",
  "KMS.ThrottlingException",
  // A new bucket, until its name has spread.
  "TemporaryRedirect",
  // STS could not reach the provider of a web identity.
  "IDPCommunicationError",
  "IDPCommunicationErrorException",
];
const FULL = ["XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded"];
const BAD_CREDENTIALS = ["ExpiredToken", "InvalidToken", "InvalidTokenId", "TokenRefreshRequired"];
const WRONG_REGION = [
  "PermanentRedirect",
  "AuthorizationHeaderMalformed",
  "IllegalLocationConstraintException",
];
/** Of a failure to reach single sign-on, the SDK keeps only the words. */
const SILENCE = /timed out|TimeoutError|ETIMEDOUT|ECONNRE(SET|FUSED)|EAI_AGAIN/i;

interface SdkError {
  name?: string;
  $fault?: string;
  $metadata?: { httpStatusCode?: number; clockSkewCorrected?: boolean };
}

/**
 * Only the service's own error name shows that a chunk is missing: a bare 404 may come from anything in the way.
 * `hasIssuer` says that a service is known to hand out the credentials.
 */
export function translate(error: unknown, where: string, name: string, hasIssuer: boolean): unknown {
  if (error instanceof TierlineError) return error;
  const { name: kind = "", $fault, $metadata } = error as SdkError;
  const status = $metadata?.httpStatusCode;
  const code = $fault ? kind : codeOf(error);
  const details = { status, backendCode: code };
  if (kind === "NoSuchKey") return chunkNotFound(name);
  if (kind === "NoSuchUpload") return uploadLost(name);
  if (kind === "NoSuchBucket") {
    const message = `${where} does not exist. Create it, or correct s3.bucket.`;
    return new TierlineError("STORAGE_NOT_FOUND", message, { details });
  }
  // The SDK's chain gives the same error for an issuer that is down as for having none.
  const isOutage = kind === "CredentialsProviderError" && (hasIssuer || SILENCE.test(messageOf(error)));
  if (isOutage || (hasIssuer && kind === "ExpiredToken")) {
    const message = `No fresh credentials could be had for ${where}. Try again later, and check the service that issues them and this machine's role.`;
    return new TierlineError("STORAGE_UNAVAILABLE", message, { details, retryable: true });
  }
  if (kind === "CredentialsProviderError") {
    const message = `No credentials were found for ${where}. Set s3.accessKeyId and s3.secretAccessKey, or AWS's own variables, profile or role.`;
    return new TierlineError("ACCESS_DENIED", message);
  }
  if (WRONG_REGION.includes(kind)) {
    const message = `${where} belongs to another region (${kind}). Correct s3.region.`;
    return new TierlineError("STORAGE_ERROR", message, { details });
  }
  if (FULL.includes(kind) || status === 507) {
    const message = `${where} has no room left (${kind}). Free some space or raise the quota.`;
    return new TierlineError("STORAGE_FULL", message, { details });
  }
  // The SDK has taken the server's time from this refusal, and signs the next try with it.
  if (PASSING.includes(kind) || $metadata?.clockSkewCorrected) {
    const message = `${where} could not take a request just now (${kind}). Try again later.`;
    return new TierlineError("STORAGE_UNAVAILABLE", message, { details, retryable: true });
  }
  const failure = { where, code, reason: messageOf(error) };
  return remoteError({ ...failure, status: BAD_CREDENTIALS.includes(kind) ? 403 : status });
}

/** Whether a translated error is that answer from the server. */
export function answered(error: unknown, statusOrCode: number | string): boolean {
  const details = error instanceof TierlineError ? error.details : {};
  return details.status === statusOrCode || details.backendCode === statusOrCode;
}
