import { type Caller, domainSpecOf } from "../../../identity/caller.ts";
import type { Mechanism } from "../../../isolation/server-history.ts";
import { needsNoIsolation } from "../../../isolation/unisolated.ts";
import type { ReplicaContext } from "../../context.ts";
import {
  type Assessment,
  type Diagnosis,
  type Finding,
  fails,
  holds,
  NO_PUBLIC_PROMPTS,
  type Promises,
  paddingVerdict,
  unreachable,
  type Verdict,
} from "../../diagnosis.ts";
import { explain } from "../modes/base/trust.ts";
import { SharingExamination } from "../modes/marker/sharing.ts";
import { assessEviction, examinePluginSharing } from "../modes/plugin/assessment.ts";
import { REOPENING_ADVICE, Verifier } from "../verifier.ts";
import { Adapter } from "../wire/generation/adapter.ts";
import { HealthChecker } from "../wire/server/health.ts";
import { assessLanes } from "./lanes.ts";
import { findingsBeside, probeEveryCarrier } from "./side-caches.ts";

const LEAKING_PARTS: Partial<Record<Mechanism, string>> = { system: "system text", tools: "tools" };

/** A replica whose survey, probes and warm-up have just run. */
interface Examined {
  readonly adapter: Adapter;
  readonly verifier: Verifier;
}

export async function diagnoseHttp(
  inService: Adapter,
  context: ReplicaContext,
  signal: AbortSignal,
): Promise<{ readonly diagnosis: Diagnosis; readonly rankCount?: number }> {
  // Probed even under `verify: false`, which is how an operator learns whether that is safe.
  const adapter = new Adapter({ ...inService.entry, verify: true }, inService.client);
  const health = await new HealthChecker(adapter, () => false).check(signal);
  if (health.state !== "up") {
    const fix = "Start the engine, or correct urls or apiKey.";
    return { diagnosis: unreachable(`The replica is down: ${health.reason}.`, fix) };
  }
  adapter.slots.slotCount = health.fingerprint.slotCount ?? 1;
  const verifier = new Verifier(adapter, context, "doctor");
  await verifier.runWhatIsDue();
  await probeEveryCarrier(verifier, context);

  const isolation = assessIsolation({ adapter, verifier }, context);
  const eviction = assessEviction(verifier, adapter.entry, context.pool);
  const hasPrompts = context.prompts.length > 0;
  const sharing = await (verifier.usesPlugin
    ? examinePluginSharing(verifier, hasPrompts, signal)
    : new SharingExamination(adapter, verifier, signal).run(hasPrompts, isolation.verdict.holds));
  const lanes = assessLanes(adapter, context.callers);
  const verdicts = { P1: isolation.verdict, P2: sharing.verdict, P3: eviction.verdict };
  const promises = stockPromises(verdicts, inService, verifier.signOfSeveral, context.callers);
  const diagnosis = {
    reachable: true,
    version: health.fingerprint.version,
    promises: { ...promises, P7: lanes.verdict },
    shapes: sharing.shapes,
    shares: sharing.shares,
    findings: [
      ...isolation.findings,
      ...findingsBeside(adapter, verifier),
      ...eviction.findings,
      ...sharing.findings,
      ...lanes.findings,
    ],
  };
  return { diagnosis, rankCount: verifier.rankCount };
}

/** From what the running gateway's own checks have shown. */
export function promisesInService(examined: Examined, context: ReplicaContext): Promises {
  const { adapter, verifier } = examined;
  const isSharing = verifier.usesPlugin || verifier.evidence().canSharePublic;
  const sharing = isSharing
    ? holds(verifier.usesPlugin ? "the plugin" : "a marker")
    : fails("each caller has a copy");
  const verdicts = {
    P1: assessIsolation(examined, context).verdict,
    P2: context.prompts.length === 0 ? NO_PUBLIC_PROMPTS : sharing,
    P3: assessEviction(verifier, adapter.entry, context.pool).verdict,
  };
  return stockPromises(verdicts, adapter, verifier.signOfSeveral, context.callers);
}

/** Adds those that follow alike on every stock engine. */
export function stockPromises(
  verdicts: Pick<Promises, "P1" | "P2" | "P3">,
  adapter: Adapter,
  signOfSeveral: string | undefined,
  callers: readonly Caller[],
): Promises {
  return {
    ...verdicts,
    P4: verdicts.P1.holds
      ? holds("replies are rebuilt from an allowlist")
      : fails("it rests on P1"),
    P5: paddingVerdict(callers),
    P6: assessFailingClosed(adapter, signOfSeveral),
    P7: assessLanes(adapter, callers).verdict,
  };
}

function assessFailingClosed(
  { entry, dialect }: Adapter,
  signOfSeveral: string | undefined,
): Verdict {
  if (!entry.verify) return fails("verify: false turns the probe off");
  if (signOfSeveral) return fails("servers that were not probed get traffic");
  return holds(`${dialect.title} is probed before it gets traffic, and again on a schedule`);
}

function assessIsolation({ adapter, verifier }: Examined, { callers }: ReplicaContext): Assessment {
  const { dialect, entry } = adapter;
  const { trust } = verifier;
  const means = dialect.hasSalt ? "salt" : "marker";
  const { openCache } = verifier.settings ?? {};
  const severityOfLeak = (): Finding["severity"] =>
    callers.some((caller) => !needsNoIsolation(domainSpecOf(caller), callers)) ? "error" : "note";
  if (openCache !== undefined) {
    return {
      verdict: fails("all callers share a cache; the replica serves scope shared only"),
      findings: [{ severity: severityOfLeak(), ...openCache }],
    };
  }
  if (trust.leaks) {
    const route = trust.privateLeak === "text" ? "text" : "chat";
    const part = LEAKING_PARTS[trust.privateLeak ?? "chat"] ?? "prompt";
    const problem = `One domain hit another's ${part} in spite of its ${means}, on ${route} completions.`;
    return {
      verdict: fails(`the probe found a leak; the replica serves scope shared only`),
      findings: [
        {
          severity: severityOfLeak(),
          problem,
          fix: `${dialect.leakFix} ${REOPENING_ADVICE}`,
        },
      ],
    };
  }

  if (verifier.signOfSeveral !== undefined) {
    const problem = `The URL leads to several servers, and the probe reached only some: ${verifier.signOfSeveral}.`;
    const fix =
      "List each server's own URL, or a name that resolves to all of them with dns: true.";
    return {
      verdict: fails("not claimed for servers that were not probed"),
      findings: [{ severity: "error", problem, fix }],
    };
  }

  const findings: Finding[] = [];
  for (const route of ["chat", "system", "text"] as const) {
    if (route === "text" && verifier.marksEveryRequest) continue;
    const isSameDoubt = route === "system" && findings.length > 0;
    if (isSameDoubt || trust.holds(route, verifier.evidence().nowMs)) continue;
    const requests = route === "system" ? "chats with system text" : `${route} completions`;
    const result = trust.resultOf(route);
    findings.push({
      severity: route === "text" ? "note" : "error",
      problem: `Isolation of ${requests} is unproven, so they are refused: ${explain(result)}`,
      fix:
        result?.outcome === "noCache"
          ? `${dialect.cacheFix} If it has data-parallel ranks, set dataParallel. If it is meant to have no cache, set cache: none.`
          : "Check urls, apiKey and upstreamModel, or run again when the engine is less busy.",
    });
  }
  const chat = trust.resultOf("chat");
  if (chat?.outcome === "isolated") {
    if (entry.cache === "none") {
      const problem = "The config says cache: none, but the probe saw a domain hit its own prompt.";
      findings.push({ severity: "note", problem, fix: "Take cache: none out." });
    }
    return { verdict: holds(`${means}, shown by ${chat.evidence}`), findings };
  }
  const hasNoCache = chat?.outcome === "noCache" && entry.cache === "none";
  return {
    verdict: hasNoCache ? holds("cache: none, and no repeat of many was a hit") : fails("unproven"),
    findings,
  };
}
