export { auditStore } from "./audit-store.js";
export type { Authenticator, Caller } from "./caller.js";
export type { Grants, Right } from "./grants.js";
export { guardStore } from "./guard-store.js";
export { type Deed, type Identity, Permit } from "./permit.js";
export type { Listener, ListenerCluster, ListenerHost, RunningListener } from "./listener.js";
