import { randomUUID } from "node:crypto";
import type { PublicPrompt } from "../../../../isolation/public-prompts.ts";
import { conversation, STAND_IN_PROMPT } from "../../wire/request/own-requests.ts";
import type { Sealed } from "../../wire/request/sealed.ts";
import type { ModeParts } from "../base/mode.ts";
import { probeOptionsOf } from "../base/probing.ts";
import { sealOwn } from "../base/sealer.ts";
import { probeByCounters, type Verdict } from "../probes/cache-probe.ts";
import type { PluginLink } from "./link.ts";
import { withTerms } from "./terms.ts";

/** The plugin reserves room for one account on the GPU, and for the other only in host memory. */
export const GPU_ACCOUNT = "probe";
const TIER_ACCOUNT = "tier-probe";
/** That room holds a prompt of this length. */
const MIN_PROBE_WORDS = 64;
const MIN_PROBE_BLOCKS = 2;

/** In words or tokens. */
export function probeLengthOf(blockTokens: number): number {
  return Math.max(MIN_PROBE_WORDS, MIN_PROBE_BLOCKS * blockTokens);
}

interface Subject {
  readonly link: PluginLink;
  /** One that is pinned, so that the probe crosses from a public part to a private one. */
  readonly prompt: PublicPrompt | undefined;
}

export async function probePlugin(
  parts: ModeParts,
  subject: Subject,
  signal: AbortSignal,
  standing?: Verdict,
): Promise<Verdict> {
  const { blockTokens = 0, tier } = subject.link.status ?? {};
  const gpu = { id: GPU_ACCOUNT, blockTokens };
  const onGpu = await probeStore(parts, subject, gpu, signal, standing);
  if (onGpu.outcome !== "isolated" || tier === undefined) return onGpu;

  const store = { id: TIER_ACCOUNT, blockTokens: tier.chunkTokens };
  const inTier = await probeStore(parts, subject, store, signal, standing);
  if (inTier.outcome !== "noCache") return inTier;
  return { outcome: "failed", reason: "its host-memory tier gave no hit." };
}

/**
 * Shows that a domain hits its own blocks, that another hits only the public part, and that the
 * plugin is what keeps them. A proxy that dropped the terms would pass all but the last.
 */
async function probeStore(
  parts: ModeParts,
  { link, prompt }: Subject,
  { id, blockTokens }: { readonly id: string; readonly blockTokens: number },
  signal: AbortSignal,
  standing: Verdict | undefined,
): Promise<Verdict> {
  const purgeTags = [randomUUID()];
  const owner = { party: id, accounts: [{ id, capTokens: 0 }], purgeTags, revision: 0 };
  const terms = JSON.stringify({ owner, partition: prompt?.audience.id });
  const sealText = (domainName: string, text: string): Sealed => {
    const input = conversation((prompt ?? STAND_IN_PROMPT).text, text);
    const { secret } = parts.context;
    return sealOwn({ input, secret, domainName }, (own) => withTerms(parts, own, terms));
  };

  const wordCount = probeLengthOf(blockTokens);
  const send = parts.traffic.senderOf(sealText, signal);
  // Each store's room holds a text of its own length, and no longer one.
  const fitted = standing?.outcome === "isolated" ? { ...standing, wordCount } : undefined;
  const verdict = await probeByCounters(send, wordCount, probeOptionsOf(parts, fitted));
  const freedBlocks = await link.client.purge(purgeTags, 1, signal);
  if (verdict.outcome !== "isolated" || freedBlocks > 0) return verdict;
  const reason = `it kept nothing; a proxy may be dropping ${link.dialect.termsField}.`;
  return { outcome: "failed", reason };
}
