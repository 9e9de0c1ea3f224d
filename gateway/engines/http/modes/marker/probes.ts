import { randomUUID } from "node:crypto";
import { GatewayError } from "../../../../core/errors.ts";
import { conversation, STAND_IN_PROMPT, withTextInTool } from "../../wire/request/own-requests.ts";
import type { Sealed } from "../../wire/request/sealed.ts";
import { type ModeParts, type Seal, shareablePrompts } from "../base/mode.ts";
import { ownUnsealed, probeOptionsOf } from "../base/probing.ts";
import { sealOwn } from "../base/sealer.ts";
import { runProbe, type Verdict } from "../probes/cache-probe.ts";
import { hasToolsPosition, type Openings, takesPrivateTools } from "./openings.ts";
import type { ChatPrefix } from "./positions.ts";
import { findPrefixOpenings } from "./prefix-openings.ts";
import { marked } from "./proof.ts";

const NO_TOOLS_VERDICT: Verdict = { outcome: "isolated", evidence: "counters" };

const STAND_IN_PREFIX: ChatPrefix = {
  id: STAND_IN_PROMPT.name,
  name: STAND_IN_PROMPT.name,
  input: {
    kind: "chat",
    messages: [{ role: "system", content: STAND_IN_PROMPT.text }],
    tools: [
      { name: "search", description: "A tool.", parameters: { type: "object", properties: {} } },
    ],
  },
  audience: { id: STAND_IN_PROMPT.name, kind: "everyone" },
  within: [],
};

/** Private text after a marker, in a namespace that is shared as a public prompt's is. */
export function probePublic(
  parts: ModeParts,
  signal: AbortSignal,
  standing?: Verdict,
): Promise<Verdict> {
  const secret = randomUUID();
  const marking = { position: "afterPublic", prompt: STAND_IN_PROMPT } as const;
  const sealText = (domainName: string, text: string): Sealed => {
    const input = conversation(STAND_IN_PROMPT.text, text);
    return sealOwn({ input, secret, domainName }, (own) => marked(parts, own, marking));
  };
  return runProbe(parts.traffic.senderOf(sealText, signal), probeOptionsOf(parts, standing));
}

/** Private tools after a public prompt, through the very proof and namespace that callers get. */
export async function probePublicTools(
  parts: ModeParts,
  { openings, hasPrefixes }: { readonly openings: Openings; readonly hasPrefixes: boolean },
  seal: Seal,
  signal: AbortSignal,
  standing?: Verdict,
): Promise<Verdict> {
  if (![...openings.byPartition.values()].some(hasToolsPosition)) {
    // No caller's tools then ever come near a marker that follows registered text.
    if (!hasPrefixes && !takesPrivateTools(openings)) return NO_TOOLS_VERDICT;
    return probeToolsAfterPrefix(parts, signal, standing);
  }
  const [publicPrompt] = shareablePrompts(parts)
    .filter(({ partition }) => hasToolsPosition(openings.byPartition.get(partition)))
    .sort((left, right) => left.text.length - right.text.length);
  if (!publicPrompt) return { outcome: "failed", reason: "its prompts have just changed." };

  const sealText = async (domainName: string, text: string): Promise<Sealed> => {
    const input = withTextInTool(publicPrompt.text, text);
    const request = ownUnsealed(input, parts.context.secret, domainName);
    const sealed = await seal({ ...request, publicPrompt, probe: "publicTools" }, signal);
    if (sealed.opening?.prompt) return sealed;
    throw new GatewayError("isolation_unproven", "its own request did not pass the proof.");
  };
  return runProbe(parts.traffic.senderOf(sealText, signal), probeOptionsOf(parts, standing));
}

/** Private tools after a stand-in's, since an application's prefix may be gone at any time. */
async function probeToolsAfterPrefix(
  parts: ModeParts,
  signal: AbortSignal,
  standing?: Verdict,
): Promise<Verdict> {
  const candidates = await findPrefixOpenings(parts, STAND_IN_PREFIX, () => [], signal);
  // Where the render route leaves tools out, the second is all that is found.
  const marking =
    candidates.find(({ position }) => position === "toolName") ??
    candidates.find(({ position }) => position === "afterPrefix");
  if (marking === undefined) return NO_TOOLS_VERDICT;

  const secret = randomUUID();
  const sealText = (domainName: string, text: string): Sealed => {
    const request = withTextInTool(STAND_IN_PROMPT.text, text);
    const input = { ...request, tools: [...STAND_IN_PREFIX.input.tools, ...request.tools] };
    return sealOwn({ input, secret, domainName }, (own) => marked(parts, own, marking));
  };
  return runProbe(parts.traffic.senderOf(sealText, signal), probeOptionsOf(parts, standing));
}
