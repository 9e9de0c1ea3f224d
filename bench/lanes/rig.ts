import type { LanePacing } from "../../proto/config/padding.ts";
import type { WorkerSettings } from "../../proto/worker/settings.ts";
import type { ChatEndpoint } from "../chat-endpoint.ts";
import { embeddedModel, randomKey, withGateway } from "../gateway-process.ts";

export interface RigSettings
  extends Pick<WorkerSettings, "source">,
    Partial<Pick<WorkerSettings, "weights" | "threads" | "laneSlotMs" | "contextTokens">> {
  readonly tenantCount: number;
  /** The most requests that one tenant runs together. */
  readonly streamCount: number;
  /** In place of the worker: a model entry for a running engine, and the terms of its lanes. */
  readonly engine?: { readonly entry: object; readonly lanePacing: Partial<LanePacing> };
}

/** A gateway in front of one engine, and a key for each tenant. */
export interface Rig {
  readonly endpoint: ChatEndpoint;
  readonly keys: readonly string[];
  overruns(): Promise<number>;
}

/** Either way, every request finds a place at once. So without lanes, all tenants share one batch. */
export function withRig<Result>(
  { source, tenantCount, streamCount, laneSlotMs, engine, ...settings }: RigSettings,
  hasLanes: boolean,
  use: (rig: Rig) => Promise<Result>,
): Promise<Result> {
  const tenants = Array.from({ length: tenantCount }, (_, index) => `tenant-${index + 1}`);
  const keys = tenants.map((tenant) => ({ key: randomKey(), tenant, user: "bench" }));
  const lanes = hasLanes ? tenants : [];
  const model = engine
    ? {
        ...engine.entry,
        lanes,
        lanePacing: { ...engine.lanePacing, maxRunningRequests: streamCount },
      }
    : embeddedModel(source, {
        ...settings,
        ...(hasLanes && { lanes, laneSlotMs }),
        maxRunningRequests: 2 * streamCount * (hasLanes ? 1 : tenantCount),
      });
  return withGateway({ models: { model }, keys }, ({ endpoint, metric }) =>
    use({
      endpoint,
      keys: keys.map(({ key }) => key),
      overruns: () => metric("lane_overruns_total", ""),
    }),
  );
}
