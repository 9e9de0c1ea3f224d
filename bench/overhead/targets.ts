import type { Target } from "./burst.ts";
import type { MockSettings } from "./mock/settings.ts";
import {
  BARE_PROXY,
  DIRECT,
  GATEWAY,
  PLUGIN_GATEWAY,
  SALTED_GATEWAY,
  UNFILLED_GATEWAY,
} from "./names.ts";
import type { Checkout } from "./peers.ts";
import type { GatewayVariant, Rig } from "./rig.ts";
import { type KeyEntry, userKeys } from "./workload.ts";

const USER_COUNT = 8;
const TENANT_COUNT = 4;

export interface TargetFlags {
  readonly targets: readonly string[];
  readonly replicas: number;
  readonly mockPort?: number;
  readonly profile?: string;
}

/** Starts the mocks and the chosen targets. New ones come last, to keep each one's index in the JSON. */
export async function startTargets(
  rig: Rig,
  mockSettings: MockSettings,
  { peers, checkouts }: { peers: readonly Target[]; checkouts: readonly Checkout[] },
  flags: TargetFlags,
): Promise<Target[]> {
  const mock = await rig.startMock({ ...mockSettings, port: flags.mockPort });
  const urls = [mock.url];
  while (urls.length < flags.replicas) {
    const port = flags.mockPort && flags.mockPort + urls.length;
    urls.push((await rig.startMock({ ...mockSettings, port })).url);
  }

  const keys = userKeys(USER_COUNT, TENANT_COUNT);
  const headerSets = headerSetsOf(keys);
  const isChosen = (name: string): boolean => flags.targets.includes(name);
  const start = async (name: string, variant: GatewayVariant, config = {}): Promise<Target> => {
    const file = [`--cpu-prof-dir=${flags.profile}`, `--cpu-prof-name=${name}.cpuprofile`];
    const nodeFlags = flags.profile ? ["--cpu-prof", ...file] : [];
    const { url, pid } = await rig.startGateway(
      mock,
      { keys, ...config },
      { nodeFlags, urls, ...variant },
    );
    const publicUse = variant.publicMode === "copy" ? "copy" : "shared";
    return { name, url, pid, headerSets, publicUse };
  };

  const targets: Target[] = [];
  if (isChosen(DIRECT)) targets.push({ name: DIRECT, url: mock.url, headerSets });
  if (isChosen(BARE_PROXY)) {
    const { url, pid } = await rig.startBareProxy(mock);
    targets.push({ name: BARE_PROXY, url, pid, headerSets });
  }
  if (isChosen(GATEWAY)) targets.push(await start(GATEWAY, { plugin: "off" }));
  targets.push(...peers);
  if (isChosen(SALTED_GATEWAY) || isChosen(UNFILLED_GATEWAY)) {
    const unfilledKeys = userKeys(USER_COUNT, TENANT_COUNT).map((key) => ({
      ...key,
      policy: "unfilled",
    }));
    const salted = await start(
      SALTED_GATEWAY,
      { plugin: "off", publicMode: "copy" },
      { keys: [...keys, ...unfilledKeys], policies: { unfilled: { obfuscation: false } } },
    );
    const unfilled = { ...salted, name: UNFILLED_GATEWAY, headerSets: headerSetsOf(unfilledKeys) };
    targets.push(...[salted, unfilled].filter(({ name }) => isChosen(name)));
  }
  // Where the plugin is required, no request can take another path unnoticed.
  if (isChosen(PLUGIN_GATEWAY)) targets.push(await start(PLUGIN_GATEWAY, { plugin: "required" }));
  for (const { name, cli } of checkouts) {
    targets.push(await start(name, { plugin: "required", cli }));
  }
  return targets;
}

function headerSetsOf(keys: readonly KeyEntry[]): Target["headerSets"] {
  return keys.map(({ key }) => ({ authorization: `Bearer ${key}` }));
}
