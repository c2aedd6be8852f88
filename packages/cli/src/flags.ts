import { describeStoreOptions } from "@tierline/core/internal";
import type { Options } from "yargs";
import { textFlag } from "./command.js";
import { kebabCase } from "./format.js";

export type Flags = Record<string, Options>;

/** Short for `--client.url` and `--client.token`. */
export const CLIENT_FLAGS: Flags = {
  url: textFlag("Use the store of the server at this URL"),
  token: textFlag("Its token. Safer in TIERLINE_CLIENT_TOKEN"),
};

export const GENERAL_FLAGS: Flags = {
  config: textFlag("A JSON, YAML or .properties file of options"),
  ...CLIENT_FLAGS,
  json: { type: "boolean", describe: "Print JSON" },
  help: { type: "boolean", alias: "h", describe: "Show help" },
  version: { type: "boolean", describe: "Show the version" },
};

export const STORE_FLAGS: Flags = Object.fromEntries(
  describeStoreOptions().map(({ key, description, default: fallback }): [string, Options] => {
    const type = typeof fallback === "boolean" ? "boolean" : "string";
    const describe = fallback ? `${description} [${fallback as string}]` : description;
    return [kebabCase(key), { type, describe }];
  }),
);
