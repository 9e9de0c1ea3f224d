import { MODEL } from "../../overhead/mock/settings.ts";
import type { Rig } from "../../overhead/rig.ts";
import { type Baseline, leastRequests, openingHash } from "./baselines.ts";
import { REPLICA_COUNT } from "./hardware.ts";
import { startPicker } from "./picker.ts";
import { type ModelledReplica, startReplica } from "./replica.ts";

export const PICKER = "picker";
/** On a busy machine a late answer should cost time, and not hand the choice to the gateway. */
const PICKER_TIMEOUT_MS = 10_000;
/** A model with one replica has no choice to make, and frequent checks cost as much as its load. */
const LONE_HEALTH_INTERVAL_MS = 30_000;

/** One way to route, with replicas of its own. */
export interface Contender {
  readonly name: string;
  readonly replicas: readonly ModelledReplica[];
  /** The gateways' entries: one for all the replicas, or with a baseline one for each. */
  readonly models: Readonly<Record<string, object>>;
  readonly baseline?: Baseline;
}

/** The gateway's own routing comes first. */
export async function startContenders(rig: Rig, pickerProgram?: string): Promise<Contender[]> {
  const contenders = [await routedByGateway(rig, "kvfence")];
  if (pickerProgram !== undefined)
    contenders.push(await routedByGateway(rig, PICKER, pickerProgram));
  contenders.push(await routedByClient(rig, "opening-hash", openingHash));
  contenders.push(await routedByClient(rig, "least-requests", leastRequests));
  return contenders;
}

async function routedByGateway(rig: Rig, name: string, pickerProgram?: string): Promise<Contender> {
  const replicas = await startReplicas(rig);
  const urls = replicas.map(({ url }) => url);
  const picker = pickerProgram !== undefined && {
    picker: await startPicker(rig, pickerProgram, urls),
    pickerTimeoutMs: PICKER_TIMEOUT_MS,
  };
  return { name, replicas, models: { [name]: { ...entryOf(urls), ...picker } } };
}

async function routedByClient(rig: Rig, name: string, baseline: Baseline): Promise<Contender> {
  const replicas = await startReplicas(rig);
  const entries = replicas.map(({ url }, index) => [
    `${name}-${index}`,
    { ...entryOf([url]), healthIntervalMs: LONE_HEALTH_INTERVAL_MS },
  ]);
  return { name, replicas, models: Object.fromEntries(entries), baseline };
}

function startReplicas(rig: Rig): Promise<ModelledReplica[]> {
  const start = async (): Promise<ModelledReplica> => rig.own(await startReplica());
  return Promise.all(Array.from({ length: REPLICA_COUNT }, start));
}

/** Probes have no part in routing, and would take CPU time from it. */
function entryOf(urls: readonly string[]): object {
  return { engine: "vllm", upstreamModel: MODEL, urls, verify: false };
}
