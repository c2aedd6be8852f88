export { type LoadConfigOptions, loadConfig } from "./load.js";
export { type OpenedStorage, openStorage } from "./open-storage.js";
export type { Duration, Size, StoreOptions } from "./options.js";
export type { ConfigSources } from "./sources.js";
