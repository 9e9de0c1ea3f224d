import { endpointOf } from "../../gateway/fleet/picker/endpoint.ts";
import { delta, modelsAt, sse, startFakeEngine } from "../engines/fake-engine.ts";
import { gatewayForTest } from "../gateway.ts";

/** A pod answers a request that holds this with its own number. */
export const CUE = "acallerswords";

/** Doubles for engines, each at a loopback address of its own unless its settings give a `host`. */
export function startPods(settings) {
  return Promise.all(
    settings.map(async ({ host, ...own }, index) => {
      const pod = await startFakeEngine(own, 0, host ?? `127.0.0.${index + 2}`);
      pod.script(CUE, (response) => response.end(sse(delta({ content: `${index}` }, "stop"))));
      return Object.assign(pod, { endpoint: endpointOf(pod.url) });
    }),
  );
}

/** A gateway in front of new pods, with the picker that `startPicker` makes for them. */
export async function fleetWith(startPicker, settings, model = {}, config = {}) {
  const pods = await startPods(settings);
  const picker = await startPicker(pods.map(({ endpoint }) => endpoint));
  const urls = pods.map(({ url }, index) => ({ url, pool: settings[index].pool }));
  // No busy machine may pass for a picker that is slow, or for a pod that is down.
  const patience = { pickerTimeoutMs: 60_000, healthIntervalMs: 60_000 };
  const models = modelsAt("vllm", urls, { picker: picker.url, ...patience, ...model });
  const gateway = await gatewayForTest({ models, ...config });
  const picks = (outcome) => gateway.metric("picks_total", `outcome="${outcome}"`);
  return { pods, picker, gateway, picks };
}
