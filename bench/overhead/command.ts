import { makeOutputFolder, type OutputFlags, publish, thisMachine } from "../report/output.ts";
import type { Target } from "./burst.ts";
import { type CaseFlags, mockSettingsFor, type Plan, plansOf, titleOf } from "./cases.ts";
import { comparisonsOf, figuresOf, obfuscationPriceOf, proofPriceOf } from "./figures.ts";
import { DIRECT, OWN_TARGETS, UNFILLED_GATEWAY } from "./names.ts";
import { awaitPeer, checkoutsOf, type PeerFlags, peersOf } from "./peers.ts";
import { Rig } from "./rig.ts";
import { runRounds, type Schedule } from "./rounds.ts";
import { type Case, summaryOf } from "./summary.ts";
import { startTargets, type TargetFlags } from "./targets.ts";

export interface OverheadFlags extends Schedule, CaseFlags, TargetFlags, PeerFlags, OutputFlags {}

/** `kvfence bench overhead`. It exits 1 if a request failed, unless that was a peer's doing. */
export async function runOverheadBench(flags: OverheadFlags): Promise<void> {
  const peers = peersOf(flags);
  const checkouts = checkoutsOf(flags, peers);
  if (flags.out !== undefined) makeOutputFolder(flags.out);

  const cases: Case[] = [];
  await Rig.run(async (rig) => {
    const targets = await startTargets(rig, mockSettingsFor(flags), { peers, checkouts }, flags);
    for (const peer of peers) await awaitPeer(peer);
    for (const plan of plansOf(flags)) cases.push(await measure(plan, targets, flags));
  });
  const { rounds, seconds, warmUp, connections, replyTokens, streams, streamTokens, replicas } =
    flags;
  const settings = {
    rounds,
    seconds,
    warmUp,
    connections,
    replyTokens,
    streams,
    streamTokens,
    replicas,
  };
  publish("overhead", { machine: thisMachine(), settings, cases }, summaryOf(cases), flags);

  const hasOwnFailure = cases
    .flatMap(({ targets }) => targets)
    .filter(({ target }) => OWN_TARGETS.includes(target))
    .some(({ failures }) => Object.keys(failures).length > 0);
  if (hasOwnFailure) process.exitCode = 1;
}

async function measure(plan: Plan, targets: readonly Target[], schedule: Schedule): Promise<Case> {
  console.error(titleOf(plan));
  const { exchange, connections, pacedTokens, ...name } = plan;
  const measured = targets.filter(({ name }) => exchange.isStreamed || name !== UNFILLED_GATEWAY);
  const timesLatency = pacedTokens === undefined && targets.some(({ name }) => name === DIRECT);
  const allSeries = await runRounds(measured, exchange, { ...schedule, connections }, timesLatency);
  return {
    ...name,
    targets: figuresOf(allSeries, pacedTokens),
    proof: proofPriceOf(allSeries),
    obfuscation: exchange.isStreamed ? obfuscationPriceOf(allSeries) : undefined,
    comparisons: comparisonsOf(allSeries),
  };
}
