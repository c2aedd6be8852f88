import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { mavenClasspath, SLF4J } from "./maven.js";
import { freePorts, startServer } from "./server.js";

export function installPravega() {
  // Left to itself, Maven picks Hadoop's protobuf, which is too old for Pravega.
  return mavenClasspath([
    "io.pravega:pravega-standalone:0.13.0",
    "com.google.protobuf:protobuf-java:3.21.7",
    ...SLF4J,
  ]);
}

/** One node of the caller's own, whose log is a bookie with a synced journal and whose tier 2 is a directory. */
export function startPravega() {
  return startServer("pravega", true, async (directory) => {
    const [controller, ...otherPorts] = await freePorts(4);
    const settings = {
      "java.io.tmpdir": directory,
      "java.net.preferIPv4Stack": true,
      "org.slf4j.simpleLogger.defaultLogLevel": "warn",
      "pravegaservice.service.listener.host.nameOrIp": "127.0.0.1",
      "pravegaservice.service.published.host.nameOrIp": "127.0.0.1",
      "pravegaservice.dataLog.impl.name": "BOOKKEEPER",
      "pravegaservice.storage.impl.name": "FILESYSTEM",
      "filesystem.root": join(directory, "tier2"),
      "bookkeeper.ledger.path": "/ledgers",
      "bookkeeper.ensemble.size": 1,
      "bookkeeper.write.quorum.size": 1,
      "bookkeeper.ack.quorum.size": 1,
      // The standalone's own values for these suit a demonstration. Checkpoints get those of a real deployment.
      "pravegaservice.cache.size.max": 256 * 2 ** 20,
      "durablelog.checkpoint.commit.count.min": 300,
      "durablelog.checkpoint.commit.threshold.count": 300,
      "durablelog.checkpoint.commit.length.total": 256 * 2 ** 20,
    };
    return {
      address: { controller: `tcp://127.0.0.1:${controller}`, directory },
      command: [
        "java",
        "-Xmx2g",
        ...["java.net", "java.io", "java.nio", "sun.nio.ch"].map(
          (name) => `--add-opens=java.base/${name}=ALL-UNNAMED`,
        ),
        ...Object.entries(settings).map(([name, value]) => `-D${name}=${value}`),
        "-cp",
        await installPravega(),
        fileURLToPath(new URL("Pravega.java", import.meta.url)),
        ...[controller, ...otherPorts].map(String),
      ],
      async probe() {
        const output = await readFile(join(directory, "output.log"), "utf8");
        if (!output.includes("Pravega has started")) throw new Error("Pravega is still starting.");
      },
    };
  });
}
