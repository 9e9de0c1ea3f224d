// What `doctor` says of the plugin, on a replica whose checks and warm-ups have just run.

import { randomUUID } from "node:crypto";
import type { HttpModel } from "../../../../../proto/config/models.ts";
import { floorShortage } from "../../../../isolation/budgets.ts";
import type { PublicPrompt } from "../../../../isolation/public-prompts.ts";
import {
  type Assessment,
  type Finding,
  fails,
  holds,
  NO_PUBLIC_PROMPTS,
  type PromptShare,
  type ShapeOutcome,
} from "../../../diagnosis.ts";
import type { Verifier } from "../../verifier.ts";
import { exampleRequests } from "../base/example-requests.ts";
import { measureShares } from "../base/prompt-shares.ts";
import type { SharingDiagnosis } from "../marker/sharing.ts";

const INSTALL_FIX =
  "Install the plugin in vLLM, and start it with VLLM_PLUGINS=kvfence, --enable-prompt-tokens-details " +
  "and --scheduler-cls kvfence_vllm.scheduler.FencedScheduler.";
const REPAIR_FIX =
  "Start vLLM with --enable-prompt-tokens-details, let vllm_xargs reach it, and keep the reserves " +
  "within KVFENCE_KEPT_SHARE.";

/** P3. */
export function assessEviction(
  verifier: Verifier,
  { budgets }: HttpModel,
  pool: string | undefined,
): Assessment {
  const { status } = verifier.plugin;
  const isPromised = verifier.needsPlugin;
  if (verifier.usesPlugin && status && !status.hasExternalTier) {
    const shortage = floorShortage(verifier.plugin.floors);
    const fix = "Raise KVFENCE_KEPT_SHARE.";
    return {
      verdict: holds(`budgets, in the plugin's ${status.keptTokens} tokens`),
      findings: shortage ? [{ severity: "note", problem: `${shortage}.`, fix }] : [],
    };
  }

  const findings: Finding[] = [];
  if (verifier.usesPlugin) {
    findings.push({
      severity: budgets.length > 0 ? "error" : "note",
      problem: "An external cache tier stands beside the plugin. No budget or purge reaches it.",
      fix: "Drop --kv-transfer-config and --kv-offloading-size where eviction must be fenced.",
    });
  } else if (status !== undefined || isPromised) {
    const consequence = isPromised ? "gets no traffic" : "is served as a stock engine";
    findings.push({
      severity: isPromised ? "error" : "note",
      problem: `The replica ${consequence}: ${verifier.pluginObstacle}`,
      fix: status === undefined ? INSTALL_FIX : REPAIR_FIX,
    });
  }
  if (pool !== undefined) {
    return { verdict: holds(`between tenants: the replica is dedicated to ${pool}`), findings };
  }
  const remedy = verifier.plugin.isWanted ? "run the plugin in it, or give" : "give";
  const how = verifier.usesPlugin
    ? "the external cache tier evicts for all alike"
    : `the engine has one cache for all; ${remedy} a tenant its own replicas with pool`;
  return { verdict: fails(how), findings };
}

/** P2, where the plugin is in use. Each share is what a new caller really hit. */
export async function examinePluginSharing(
  verifier: Verifier,
  hasPrompts: boolean,
  signal: AbortSignal,
): Promise<SharingDiagnosis> {
  const { prompts, plugin } = verifier;
  const example = prompts.find(({ toolSets }) => toolSets.length > 0) ?? prompts[0];
  if (example === undefined) {
    const verdict = hasPrompts ? fails("publicMode: copy") : NO_PUBLIC_PROMPTS;
    return { verdict, shapes: [], shares: [], findings: [] };
  }

  const shapes = Array.from(
    exampleRequests(example),
    ([shape, input]): ShapeOutcome => ({
      shape,
      outcome: plugin.shares(example, input) ? "shared" : "copy",
    }),
  );
  const findings = prompts.flatMap((prompt) => findingsOn(prompt, verifier));
  const shares: PromptShare[] = [];
  for (const prompt of prompts) {
    if (plugin.openingsOf(prompt).some((opening) => plugin.isWhole(opening))) {
      shares.push(...(await sharesOf(prompt, verifier, signal)));
    }
  }
  const verdict = findings.some(({ severity }) => severity === "error")
    ? fails("a prompt cannot be shared")
    : holds("the plugin's public partition, with the prompt unchanged");
  return { verdict, shapes, shares, findings };
}

function findingsOn(prompt: PublicPrompt, { plugin }: Verifier): Finding[] {
  const openings = plugin.openingsOf(prompt);
  if (openings.length === 0) {
    const problem = `No whole block of the public prompt ${prompt.name} comes before private text.`;
    const fix = `A block holds ${plugin.status?.blockTokens} tokens. Otherwise, let the gateway reach /tokenize, and use a template that writes the system text first.`;
    return [{ severity: "note", problem, fix }];
  }
  if (openings.every((opening) => plugin.isWhole(opening))) return [];
  const problem = `The public prompt ${prompt.name} does not fit.`;
  const fix =
    "Shorten it, or raise KVFENCE_KEPT_SHARE. If vLLM's log says that it kept less, lower --max-model-len.";
  return [{ severity: "error", problem, fix }];
}

function sharesOf(
  prompt: PublicPrompt,
  { examiner, survey: { rules } }: Verifier,
  signal: AbortSignal,
): Promise<PromptShare[]> {
  const terms = JSON.stringify({ partition: prompt.partition });
  return measureShares(prompt, async (input) => {
    const sample = await examiner
      .sendWithTerms(input, { domainName: randomUUID(), terms, rules }, signal)
      .catch(() => undefined);
    return { sharedTokens: sample?.cachedTokens ?? 0, promptTokens: sample?.promptTokens };
  });
}
