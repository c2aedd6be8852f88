import { onTestFinished } from "vitest";
import { startCli } from "../support/index.js";

export async function serve(args: string[], options) {
  const server = startCli(["serve", ...args], options);
  onTestFinished(async () => {
    await server.stop("SIGKILL");
  });
  const [, url] = await server.waitFor(/Serving at (https?:[^"]+)"/);
  return { ...server, url };
}
