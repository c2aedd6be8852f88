// Preloaded, this kills a process at its thirteenth chunk in the folder KILL_IN. A kill from outside could come too late.
import { FilesystemChunkStorage } from "@tierline/core";

const { prototype } = FilesystemChunkStorage;
const create = Reflect.get(prototype, "create");
let created = 0;
prototype.create = async function (name, ...rest) {
  await create.call(this, name, ...rest);
  if (name.includes(process.env.KILL_IN) && ++created > 12) process.kill(process.pid, "SIGKILL");
};
