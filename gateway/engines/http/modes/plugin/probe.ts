import { randomUUID } from "node:crypto";
import { freshText } from "../../../../../proto/support/filler-text.ts";
import type { PublicPrompt } from "../../../../isolation/public-prompts.ts";
import { reasonOf } from "../../wire/client/engine-errors.ts";
import { conversation, STAND_IN_PROMPT } from "../../wire/request/own-requests.ts";
import type { TemplateRules } from "../../wire/request/template-rules.ts";
import type { Examiner } from "../base/examiner.ts";
import type { Result } from "../base/trust.ts";
import { probeByCounters, type Send } from "../probes/cache-probe.ts";
import type { PluginClient } from "./client.ts";

/** The plugin reserves room for this account, which holds a prompt of this length. */
const PROBE_ACCOUNT = { id: "probe", capTokens: 0 };
const MIN_PROBE_WORDS = 64;
const MIN_PROBE_BLOCKS = 2;

export interface PluginProbe {
  readonly client: PluginClient;
  readonly examiner: Examiner;
  readonly rules: TemplateRules;
  readonly blockTokens: number;
  /** One that is pinned, so that the probe crosses from a public part to a private one. */
  readonly prompt: PublicPrompt | undefined;
  readonly hasLeaked: boolean;
}

/**
 * Shows that a domain hits its own blocks, that another hits only the public part, and that the
 * plugin is what keeps them. A proxy that dropped the terms would pass all but the last.
 */
export async function probePlugin(probe: PluginProbe, signal: AbortSignal): Promise<Result> {
  const { client, examiner, rules, blockTokens, prompt, hasLeaked } = probe;
  const purgeTags = [randomUUID()];
  const owner = { party: PROBE_ACCOUNT.id, accounts: [PROBE_ACCOUNT], purgeTags, revision: 0 };
  const terms = JSON.stringify({ owner, partition: prompt?.partition });
  const send: Send = (domainName, text) => {
    const input = conversation((prompt ?? STAND_IN_PROMPT).text, text);
    return examiner.sendWithTerms(input, { domainName, terms, rules }, signal);
  };
  try {
    const text = freshText(Math.max(MIN_PROBE_WORDS, MIN_PROBE_BLOCKS * blockTokens));
    const finding = await probeByCounters(send, text, hasLeaked);
    const freedBlocks = await client.purge(purgeTags, 1, signal);
    if (finding.outcome !== "isolated" || freedBlocks > 0) return finding;
    return { outcome: "failed", reason: "it kept nothing; a proxy may be dropping vllm_xargs." };
  } catch (error) {
    signal.throwIfAborted();
    return { outcome: "failed", reason: reasonOf(error) };
  }
}
