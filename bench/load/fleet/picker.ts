import { writeFile } from "node:fs/promises";
import { networkInterfaces } from "node:os";
import { join, resolve } from "node:path";
import { InputError } from "../../../proto/input/input-error.ts";
import { withScratchFolder } from "../../../proto/support/scratch-folder.ts";
import type { Rig } from "../../overhead/rig.ts";
import { connectTo, freePort, LOOPBACK, startServerProgram } from "../../server-program.ts";
import { PREFILL_TOKENS_PER_SECOND, reportedTokens } from "./hardware.ts";

/** Runs llm-d's endpoint picker over these replicas, and gives its URL. */
export async function startPicker(
  rig: Rig,
  program: string,
  urls: readonly string[],
): Promise<string> {
  const addresses = Object.values(networkInterfaces()).flat();
  if (addresses.some((address) => !address?.internal)) {
    throw new InputError(
      "--picker: the picker listens on every interface, so run this in a network namespace with only loopback",
    );
  }
  const port = await freePort();
  await withScratchFolder("picker", async (folder) => {
    const path = join(folder, "endpoints.json");
    const endpoints = urls.map((url, index) => ({
      name: `replica-${index}`,
      address: LOOPBACK,
      port: new URL(url).port,
    }));
    await writeFile(path, JSON.stringify({ endpoints }));
    const flags = {
      "config-text": JSON.stringify(configOf(path)),
      "pool-name": "fleet",
      "grpc-port": port,
      "grpc-health-port": await freePort(),
      "metrics-port": await freePort(),
      "secure-serving": false,
      "metrics-endpoint-auth": false,
      tracing: false,
      // Its scorers here read only the cache's size from the metrics.
      "refresh-metrics-interval": "1s",
    };
    const server = await startServerProgram({
      program: resolve(program),
      args: Object.entries(flags).map(([name, value]) => `--${name}=${value}`),
      env: {},
      purpose: "pick endpoints",
      greet: () => connectTo(port),
    });
    rig.own(server);
  });
  return `grpc://${LOOPBACK}:${port}`;
}

/** What llm-d recommends for work that prefill bounds, told the modelled replicas' speed. */
function configOf(endpointsPath: string): object {
  const peakPrefillThroughput = reportedTokens(PREFILL_TOKENS_PER_SECOND);
  const scheduling = [
    { type: "prefix-cache-affinity-filter", parameters: { peakPrefillThroughput } },
    { type: "token-load-scorer" },
    { type: "max-score-picker" },
  ];
  return {
    apiVersion: "llm-d.ai/v1alpha1",
    kind: "EndpointPickerConfig",
    plugins: [
      { type: "file-discovery", parameters: { path: endpointsPath } },
      { type: "approx-prefix-cache-producer" },
      { type: "inflight-load-producer" },
      ...scheduling,
    ],
    dataLayer: { discovery: { endpoints: { pluginRef: "file-discovery" } } },
    schedulingProfiles: [
      { name: "default", plugins: scheduling.map(({ type }) => ({ pluginRef: type })) },
    ],
  };
}
