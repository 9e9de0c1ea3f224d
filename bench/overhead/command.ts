import { makeOutputFolder, type OutputFlags, publish, thisMachine } from "../report/output.ts";
import type { Target } from "./burst.ts";
import {
  BARE_PROXY,
  DIRECT,
  figuresOf,
  GATEWAY,
  obfuscationPriceOf,
  proofPriceOf,
  SALTED_GATEWAY,
  UNFILLED_GATEWAY,
} from "./figures.ts";
import { replyText } from "./mock/reply.ts";
import { type PeerFlags, peersOf } from "./peers.ts";
import { Rig } from "./rig.ts";
import { runRounds, type Schedule } from "./rounds.ts";
import { type Case, summaryOf } from "./summary.ts";
import { chatBody, type KeyEntry, userKeys } from "./workload.ts";

const USER_COUNT = 8;
const TENANT_COUNT = 4;

export interface OverheadFlags extends Schedule, PeerFlags, OutputFlags {
  readonly sizes: readonly number[];
  readonly modes: readonly ("whole" | "streamed")[];
  readonly replyTokens: number;
  readonly profile?: string;
}

/** `kvfence bench overhead`. It exits 1 if a request failed, unless that was a peer's doing. */
export async function runOverheadBench(flags: OverheadFlags): Promise<void> {
  const peers = peersOf(flags);
  if (flags.out !== undefined) makeOutputFolder(flags.out);

  const cases = await Rig.run(async (rig) => {
    const ownTargets = await startTargets(rig, flags);
    // The salted and the unfilled gateway come last, so that each peer keeps its index in the JSON.
    return measureCases(ownTargets.toSpliced(-2, 0, ...peers), flags);
  });
  const { rounds, seconds, connections, replyTokens } = flags;
  const settings = { rounds, seconds, connections, replyTokens };
  publish("overhead", { machine: thisMachine(), settings, cases }, summaryOf(cases), flags);

  const hasOwnFailure = cases
    .flatMap(({ targets }) => targets)
    .filter(({ target }) => !peers.some(({ name }) => name === target))
    .some(({ failures }) => Object.keys(failures).length > 0);
  if (hasOwnFailure) process.exitCode = 1;
}

async function startTargets(rig: Rig, flags: OverheadFlags): Promise<Target[]> {
  const keys = userKeys(USER_COUNT, TENANT_COUNT);
  const unfilledKeys = userKeys(USER_COUNT, TENANT_COUNT).map((key) => ({
    ...key,
    policy: "unfilled",
  }));
  const headerSets = headerSetsOf(keys);
  const profiledAs = (name: string): { nodeFlags: string[] } => {
    const file = [`--cpu-prof-dir=${flags.profile}`, `--cpu-prof-name=${name}.cpuprofile`];
    return { nodeFlags: flags.profile ? ["--cpu-prof", ...file] : [] };
  };

  const mock = await rig.startMock({ port: flags.mockPort, replyTokens: flags.replyTokens });
  const bareProxy = await rig.startBareProxy(mock);
  const gateway = await rig.startGateway(mock, { keys }, profiledAs(GATEWAY));
  const salted = await rig.startGateway(
    mock,
    { keys: [...keys, ...unfilledKeys], policies: { unfilled: { obfuscation: false } } },
    { publicMode: "copy", ...profiledAs(SALTED_GATEWAY) },
  );
  const copying = { url: salted.url, pid: salted.pid, publicUse: "copy" } as const;
  return [
    { name: DIRECT, url: mock.url, headerSets },
    { name: BARE_PROXY, url: bareProxy.url, pid: bareProxy.pid, headerSets },
    { name: GATEWAY, url: gateway.url, pid: gateway.pid, headerSets, publicUse: "shared" },
    { name: SALTED_GATEWAY, ...copying, headerSets },
    { name: UNFILLED_GATEWAY, ...copying, headerSets: headerSetsOf(unfilledKeys) },
  ];
}

function headerSetsOf(keys: readonly KeyEntry[]): Target["headerSets"] {
  return keys.map(({ key }) => ({ authorization: `Bearer ${key}` }));
}

async function measureCases(targets: readonly Target[], flags: OverheadFlags): Promise<Case[]> {
  const cases: Case[] = [];
  for (const sizeKb of flags.sizes) {
    for (const mode of flags.modes) {
      console.error(`${sizeKb} KB, ${mode}`);
      const isStreamed = mode === "streamed";
      const body = chatBody({ sizeKb, isStreamed });
      const exchange = { body, isStreamed, replyText: replyText(flags.replyTokens) };
      const measured = targets.filter(({ name }) => isStreamed || name !== UNFILLED_GATEWAY);
      const allSeries = await runRounds(measured, exchange, flags);
      cases.push({
        sizeKb,
        mode,
        targets: figuresOf(allSeries),
        proof: proofPriceOf(allSeries),
        obfuscation: isStreamed ? obfuscationPriceOf(allSeries) : undefined,
      });
    }
  }
  return cases;
}
