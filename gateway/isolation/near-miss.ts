import { type ChatInput, systemTextOf } from "../core/request.ts";
import type { Job } from "./job.ts";
import type { Prefix } from "./prefixes/prefix.ts";
import type { PrefixBook } from "./prefixes/prefix-book.ts";
import { canCutAt } from "./private-tail.ts";
import {
  hasPrivateEnd,
  type PublicPrompt,
  type PublicPrompts,
  textOfTools,
  toolSetIndexOf,
} from "./public-prompts.ts";
import type { Resemblance } from "./resemblance.ts";

/** It holds nothing of a caller's text, and so may be logged. */
export interface NearMiss {
  readonly prompt: PublicPrompt;
  readonly reason:
    | "whitespace"
    | "text_before"
    | "text_differs"
    | "tools_differ"
    | "private_tail"
    | "mid_sentence";
}

export interface PrefixMiss {
  readonly prefix: Prefix;
  readonly reason: "text_differs" | "tools_differ";
}

/** Enough that no two unrelated prompts share it, as they may share "You are a helpful". */
const MIN_COMMON_LENGTH = 40;

/** Why a job shares less of a public prompt than its caller probably meant it to. */
export function nearMissOf(job: Job, prompts: PublicPrompts): NearMiss | undefined {
  const { input } = job.request;
  if (input.kind !== "chat") return undefined;
  if (job.publicPrompt) return missOfMatch(input, job.publicPrompt);
  const { tenant } = job.spec.identity;
  const text = prompts.comparedTextOf(tenant, input);
  const resemblance = prompts.closestTo(tenant, text);
  return resemblance && missOfResemblance(resemblance, text ?? "");
}

/** A prefix that a job follows for a good way beyond what it matched, and then parts from. */
export function prefixMissOf(job: Job, book: PrefixBook): PrefixMiss | undefined {
  const closest = book.closestTo(job.request, job.readable.audiences);
  if (closest === undefined) return undefined;
  const { prefix, commonLength, matchedLength, isInTools } = closest;
  const { publicPrompt } = job;
  const toolsLength =
    prefix.input.kind === "chat" && publicPrompt ? textOfTools(prefix.input.tools).length : 0;
  const publicLength = isInTools ? 0 : toolsLength + (publicPrompt?.text.length ?? 0);
  if (commonLength < Math.max(matchedLength, publicLength) + MIN_COMMON_LENGTH) return undefined;
  return { prefix, reason: isInTools ? "tools_differ" : "text_differs" };
}

function missOfMatch(input: ChatInput, prompt: PublicPrompt): NearMiss | undefined {
  if (!canCutAt(systemTextOf(input) ?? "", prompt.text.length))
    return { prompt, reason: "mid_sentence" };
  if (prompt.toolSets.length === 0 || input.tools.length === 0) return undefined;
  if (toolSetIndexOf(prompt, input.tools) === undefined) return { prompt, reason: "tools_differ" };
  return hasPrivateEnd(systemTextOf(input), prompt)
    ? { prompt, reason: "private_tail" }
    : undefined;
}

function missOfResemblance(
  { prompt, start, commonLength, isWhole }: Resemblance<PublicPrompt>,
  systemText: string,
): NearMiss | undefined {
  const isNear =
    isWhole ||
    commonLength >= MIN_COMMON_LENGTH ||
    systemText.includes(prompt.text.slice(-MIN_COMMON_LENGTH));
  if (!isNear) return undefined;
  if (isWhole) return { prompt, reason: start > 0 ? "text_before" : "whitespace" };
  const startsLater =
    (start > 0 && commonLength >= MIN_COMMON_LENGTH) || systemText.includes(prompt.text);
  return { prompt, reason: startsLater ? "text_before" : "text_differs" };
}
