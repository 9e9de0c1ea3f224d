// llm-d's endpoint picker listens on every interface and may contact other hosts, so it runs with only
// a loopback of its own. It cannot scrape the pods from there, and these scorers do not need it to.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { expect, onTestFinished } from "vitest";
import { SYSTEM_CLOCK } from "../../gateway/core/clock.ts";
import { PickerClient } from "../../gateway/fleet/picker/client.ts";
import { trialQuestion } from "../../gateway/fleet/picker/picker.ts";
import { needNamespaces, PATH, UNSHARED } from "../agents/sandbox.ts";
import { scratchFolder } from "../scratch.ts";

const INNER_PORT = "9002";
const SCHEDULING = ["prefix-cache-affinity-filter", "token-load-scorer", "max-score-picker"];
const PRODUCERS = ["approx-prefix-cache-producer", "inflight-load-producer"];

/** Nothing installs llm-d's programs, so even CI runs without them. */
export function needLlmD(context) {
  if (!process.env.KVFENCE_TEST_LLM_D) context.skip("KVFENCE_TEST_LLM_D is not set");
  needNamespaces(context);
}

export async function startRealPicker(endpoints) {
  const folder = scratchFolder();
  const socketPath = join(folder, "relay");
  const command = [
    ...[process.execPath, join(import.meta.dirname, "relay.mjs"), socketPath, INNER_PORT],
    join(process.env.KVFENCE_TEST_LLM_D, "epp"),
    ...["--config-file", writeConfig(folder, endpoints), "--pool-name", "pool"],
    ...["--grpc-port", INNER_PORT, "--refresh-metrics-interval", "1s"],
    ...["--secure-serving=false", "--tracing=false", "--metrics-endpoint-auth=false"],
  ];
  const child = spawn("unshare", [...UNSHARED, ...command], { env: { PATH }, stdio: "ignore" });

  const chunks = [];
  const relay = createServer({ noDelay: true }, (outer) => {
    pipeline(outer, connect(socketPath), outer, () => {});
    outer.on("data", (chunk) => chunks.push(chunk));
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");
  function stop() {
    child.kill("SIGKILL");
    relay.close();
  }
  onTestFinished(stop);

  const url = `grpc://127.0.0.1:${relay.address().port}`;
  await expect.poll(() => answerAt(url, endpoints), { interval: 200 }).toBe("named");
  chunks.length = 0;
  return { url, stop, receivedText: () => Buffer.concat(chunks).toString("latin1") };
}

function writeConfig(folder, endpoints) {
  const [path, configPath] = [join(folder, "endpoints.json"), join(folder, "picker.json")];
  const pods = endpoints.map((endpoint, index) => {
    const [address, port] = endpoint.split(":");
    return { name: `pod-${index}`, address, port };
  });
  writeFileSync(path, JSON.stringify({ endpoints: pods }));
  const config = {
    apiVersion: "llm-d.ai/v1alpha1",
    kind: "EndpointPickerConfig",
    plugins: [
      { type: "file-discovery", name: "file-discovery", parameters: { path } },
      ...[...PRODUCERS, ...SCHEDULING].map((type) => ({ type })),
    ],
    dataLayer: { discovery: { endpoints: { pluginRef: "file-discovery" } } },
    schedulingProfiles: [
      { name: "default", plugins: SCHEDULING.map((pluginRef) => ({ pluginRef })) },
    ],
  };
  writeFileSync(configPath, JSON.stringify(config));
  return configPath;
}

async function answerAt(url, endpoints) {
  const client = new PickerClient(url, undefined, SYSTEM_CLOCK);
  const exchange = client.ask(trialQuestion("m", endpoints));
  const answer = await exchange.answer.catch(() => undefined);
  exchange.end();
  client.disconnect();
  return answer?.kind;
}
