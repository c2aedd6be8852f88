import { once } from "node:events";
import { startScaler } from "@tierline/scaler";
import { defineCommand } from "../command.js";
import { readTlsPair } from "../pem.js";
import { backendFlags, lagBackends, readScalerSettings } from "../scaling/backends.js";

export default defineCommand({
  flags: {
    host: { type: "string", describe: "The address to listen on (127.0.0.1)" },
    port: { type: "string", describe: "For KEDA's external trigger, over gRPC; 0 picks a free one (9090)" },
    httpPort: { type: "string", describe: "For KEDA's metrics-api trigger, as JSON (9091)" },
    tlsCert: { type: "string", describe: "A PEM file with the certificate chain, for both ports" },
    tlsKey: { type: "string", describe: "A PEM file with its private key" },
    ...backendFlags,
  },
  async run(_flags, cli) {
    const settings = await readScalerSettings(cli);
    const { host, port, httpPort, timeoutMs, tlsCert, tlsKey } = settings;
    const tls = await readTlsPair(tlsCert, tlsKey);
    const scaler = await startScaler(await lagBackends(cli, settings), {
      host,
      port,
      httpPort,
      timeoutMs,
      tls,
      logger: cli.logger,
    });
    const { address, url } = scaler;
    try {
      await cli.report(`Serving gRPC at ${address} and JSON at ${url}/v1/lag`, { address, url });
      if (!cli.signal.aborted) await once(cli.signal, "abort");
    } finally {
      await scaler.close();
    }
  },
});
