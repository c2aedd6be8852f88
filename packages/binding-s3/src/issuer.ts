import { readFileSync } from "node:fs";
import type { S3Settings } from "./options.js";

/** Each names a service that the SDK's chain asks for credentials. */
const ISSUER_VARIABLES = [
  "AWS_CONTAINER_CREDENTIALS_FULL_URI",
  "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
  "AWS_EC2_METADATA_SERVICE_ENDPOINT",
];
const VENDOR_FILE = "/sys/class/dmi/id/sys_vendor";

/**
 * Whether a service is known to hand out the credentials, before any has been asked. To the SDK, an instance's silent
 * metadata service looks just like a laptop's lack of one, so the machine's maker has to tell them apart.
 */
export function expectsIssuer(
  { accessKeyId }: Pick<S3Settings, "accessKeyId">,
  env = process.env,
  vendorFile = VENDOR_FILE,
): boolean {
  if (accessKeyId !== undefined || env.AWS_ACCESS_KEY_ID) return false;
  if (ISSUER_VARIABLES.some((name) => env[name])) return true;
  if ((env.AWS_EC2_METADATA_DISABLED || "false") !== "false") return false;
  try {
    return readFileSync(vendorFile, "utf8").trim() === "Amazon EC2";
  } catch {
    return false;
  }
}
