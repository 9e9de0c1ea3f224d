import type { WorkerSettings } from "../../proto/worker/settings.ts";
import { ChatEndpoint } from "../chat-endpoint.ts";
import { embeddedModel, randomKey, startGatewayProcess } from "../gateway-process.ts";

export interface RigSettings
  extends Pick<WorkerSettings, "source">,
    Partial<Pick<WorkerSettings, "weights" | "threads" | "laneSlotMs" | "contextTokens">> {
  readonly tenantCount: number;
  /** The most requests that one tenant runs together. */
  readonly streamCount: number;
}

/** A gateway with an embedded worker, and a key for each tenant. */
export interface Rig {
  readonly endpoint: ChatEndpoint;
  readonly keys: readonly string[];
  overruns(): Promise<number>;
}

/** Either way, every request finds a place at once. So without lanes, all tenants share one batch. */
export async function withRig<Result>(
  { source, tenantCount, streamCount, laneSlotMs, ...settings }: RigSettings,
  hasLanes: boolean,
  use: (rig: Rig) => Promise<Result>,
): Promise<Result> {
  const tenants = Array.from({ length: tenantCount }, (_, index) => `tenant-${index + 1}`);
  const keys = tenants.map((tenant) => ({ key: randomKey(), tenant, user: "bench" }));
  const model = embeddedModel(source, {
    ...settings,
    ...(hasLanes && { lanes: tenants, laneSlotMs }),
    maxRunningRequests: 2 * streamCount * (hasLanes ? 1 : tenantCount),
  });
  const gateway = await startGatewayProcess({ models: { model }, keys });
  const endpoint = new ChatEndpoint(gateway.url, "model");
  try {
    return await use({
      endpoint,
      keys: keys.map(({ key }) => key),
      overruns: () => gateway.metric("lane_overruns_total", ""),
    });
  } finally {
    await endpoint.close();
    await gateway.stop();
  }
}
