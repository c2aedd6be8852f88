export type * from "./contract.js";
export type { FileOperations } from "./file-operations.js";
export { FilesystemChunkStorage, type FilesystemOptions } from "./filesystem.js";
export { MemoryChunkStorage } from "./memory.js";
