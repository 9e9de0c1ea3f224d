// What `doctor` says of the plugin, on a replica whose checks and warm-ups have just run.

import type { HttpModel } from "../../../../../proto/config/models.ts";
import { floorShortage } from "../../../../isolation/budgets.ts";
import type { PublicPrompt } from "../../../../isolation/public-prompts.ts";
import {
  type Assessment,
  type Finding,
  fails,
  holds,
  type PromptShare,
  type ShapeOutcome,
} from "../../../assessment.ts";
import { exampleRequests } from "../base/example-requests.ts";
import { type ModeParts, type SharingReport, shareablePrompts } from "../base/mode.ts";
import { measureShares } from "../base/prompt-shares.ts";
import { sealOwn } from "../base/sealer.ts";
import { explain, REOPENING_ADVICE } from "../base/trust.ts";
import type { PluginLink } from "./link.ts";
import type { PromptPins } from "./prompt-pins.ts";
import { roomSettingOf } from "./reserves.ts";
import { withTerms } from "./terms.ts";

interface PluginUse {
  readonly link: PluginLink;
  readonly pins: PromptPins;
  readonly isInUse: boolean;
  readonly isRequired: boolean;
  readonly obstacle: string;
}

/** P3. */
export function assessEviction(
  { link: { status, reserves, dialect }, isInUse, isRequired, obstacle }: PluginUse,
  { budgets }: HttpModel,
): Assessment {
  if (isInUse && status && !status.hasExternalTier) {
    const shortage = floorShortage(reserves.floors);
    const fix = `Raise ${roomSettingOf(status)}.`;
    const place = status.tier ? ", on the GPU and in host memory" : "";
    return {
      claim: holds(`budgets, in the plugin's ${status.keptTokens} tokens${place}`),
      findings: shortage ? [{ severity: "note", problem: `${shortage}.`, fix }] : [],
    };
  }

  const findings: Finding[] = [];
  if (isInUse) {
    const name = status?.externalTier ? ` (${status.externalTier})` : "";
    findings.push({
      severity: budgets.length > 0 ? "error" : "note",
      problem: `An external cache tier${name} stands beside the plugin. No budget or purge reaches it.`,
      fix: "Where eviction must be fenced, offload only to host memory, with --kv-offloading-size and its default back end.",
    });
  } else if (status !== undefined || isRequired) {
    const consequence = isRequired ? "gets no traffic" : "is served as a stock engine";
    findings.push({
      severity: isRequired ? "error" : "note",
      problem: `The replica ${consequence}: ${obstacle}`,
      fix: status === undefined ? dialect.installFix : dialect.repairFix,
    });
  }
  const how = isInUse
    ? "the external cache tier evicts for all alike"
    : "the engine has one cache for all; run the plugin in it, or give a tenant its own replicas with pool";
  return { claim: fails(how), findings };
}

/** Nothing unless the probe of prefixes has run, and not passed. */
export function findingsOnPrefixes({ evidence }: ModeParts): Finding[] {
  const verdict = evidence.trust.verdictOf("pluginPrefixes");
  if (verdict === undefined || evidence.holds("pluginPrefixes")) return [];
  if (evidence.trust.hasLeaked("pluginPrefixes")) {
    const problem = "The plugin let one audience hit another's prefix, so it is given no prefixes.";
    const fix = `Install the plugin of this release, unchanged. ${REOPENING_ADVICE}`;
    return [{ severity: "error", problem, fix }];
  }
  const problem = `Applications cannot register prefixes, since their probe did not pass: ${explain(verdict)}`;
  return [{ severity: "note", problem, fix: "Run again when the engine is less busy." }];
}

/** P2, where the plugin is in use. Each share is what a new caller really hit. */
export async function measurePluginSharing(
  parts: ModeParts,
  plugin: PluginUse,
  signal: AbortSignal,
): Promise<SharingReport> {
  const prompts = shareablePrompts(parts);
  const example = prompts.find(({ toolSets }) => toolSets.length > 0) ?? prompts[0];
  if (example === undefined) return { shapes: [], shares: [], findings: [] };

  const shapes = Array.from(
    exampleRequests(example),
    ([shape, input]): ShapeOutcome => ({
      shape,
      outcome: plugin.pins.shares(example, input) ? "shared" : "copy",
    }),
  );
  const findings = prompts.flatMap((prompt) => findingsOn(prompt, plugin));
  const shares: PromptShare[] = [];
  for (const prompt of prompts) {
    if (plugin.pins.openingsOf(prompt).some((opening) => plugin.pins.isWhole(opening))) {
      shares.push(...(await sharesOf(prompt, parts, signal)));
    }
  }
  const claim = findings.some(({ severity }) => severity === "error")
    ? fails("a prompt cannot be shared")
    : holds("the plugin's public partition, with the prompt unchanged");
  return { claim, shapes, shares, findings };
}

function findingsOn(prompt: PublicPrompt, { link, pins }: PluginUse): Finding[] {
  const openings = pins.openingsOf(prompt);
  if (openings.length === 0) {
    const problem = `No whole block of the public prompt ${prompt.name} comes before private text.`;
    const fix = `A block holds ${link.status?.blockTokens} tokens. Otherwise, let the gateway reach /tokenize, and use a template that writes the system text first.`;
    return [{ severity: "note", problem, fix }];
  }
  if (openings.every((opening) => pins.isWhole(opening))) return [];
  const problem = `The public prompt ${prompt.name} does not fit.`;
  const fix = `Shorten it, or raise KVFENCE_KEPT_SHARE. If the engine's log says that it kept less, lower ${link.dialect.contextFlag}.`;
  return [{ severity: "error", problem, fix }];
}

function sharesOf(
  prompt: PublicPrompt,
  parts: ModeParts,
  signal: AbortSignal,
): Promise<PromptShare[]> {
  const terms = JSON.stringify({ partition: prompt.audience.id });
  return measureShares(prompt, async (input) => {
    const { secret } = parts.context;
    const request = sealOwn({ input, secret }, (own) => withTerms(parts, own, terms));
    const sample = await parts.traffic.send(request, signal).catch(() => undefined);
    return { sharedTokens: sample?.cachedTokens ?? 0, promptTokens: sample?.promptTokens };
  });
}
