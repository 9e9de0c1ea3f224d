import { randomUUID } from "node:crypto";
import { GatewayError } from "../../../../core/errors.ts";
import type { ChatInput } from "../../../../core/request.ts";
import type { PublicPrompt } from "../../../../isolation/public-prompts.ts";
import { conversation, STAND_IN_PROMPT, withTextInTool } from "../../wire/request/own-requests.ts";
import type { Sealed } from "../../wire/request/sealed.ts";
import { type ModeParts, type Seal, shareablePrompts } from "../base/mode.ts";
import { ownUnsealed, probeOptionsOf } from "../base/probing.ts";
import { sealOwn } from "../base/sealer.ts";
import { runProbe, type Verdict } from "../probes/cache-probe.ts";
import { findStandInOpenings } from "./opening-finder.ts";
import { hasToolsPosition, type Openings, openingsIn, takesPrivateTools } from "./openings.ts";
import { firstProven, marked, markingsFor } from "./proof.ts";

const NO_TOOLS_VERDICT: Verdict = { outcome: "isolated", evidence: "counters" };

const STAND_IN_TOOLS = [
  { name: "search", description: "A tool.", parameters: { type: "object", properties: {} } },
];
const STAND_IN_WITH_TOOLS: PublicPrompt = {
  ...STAND_IN_PROMPT,
  toolSets: [STAND_IN_TOOLS],
  toolSetNames: [STAND_IN_PROMPT.name],
  passageLists: [],
  audience: { id: STAND_IN_PROMPT.name, kind: "everyone" },
  efforts: [],
  privateTail: "system",
  partition: STAND_IN_PROMPT.name,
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
    return probeToolsAfterStandIn(parts, signal, standing);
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
    throw failedProof();
  };
  return runProbe(parts.traffic.senderOf(sealText, signal), probeOptionsOf(parts, standing));
}

/** The same after a stand-in's text and tools, since an application's prefix may be gone at any time. */
async function probeToolsAfterStandIn(
  parts: ModeParts,
  signal: AbortSignal,
  standing?: Verdict,
): Promise<Verdict> {
  const inputOf = (text: string): ChatInput => {
    const request = withTextInTool(STAND_IN_PROMPT.text, text);
    return { ...request, tools: [...STAND_IN_TOOLS, ...request.tools] };
  };
  const set = await findStandInOpenings(parts, STAND_IN_WITH_TOOLS, signal);
  const markings = markingsFor(inputOf(""), STAND_IN_WITH_TOOLS, set);
  if (markings.length === 0) return NO_TOOLS_VERDICT;

  // The position that is furthest from the tools comes first, since it rests most on the render route.
  const candidates = markings.reverse().map((each) => ({ ...each, approved: openingsIn(set) }));
  const secret = randomUUID();
  const sealText = async (domainName: string, text: string): Promise<Sealed> => {
    const input = inputOf(text);
    const request = ownUnsealed(input, secret, domainName);
    const proven = await firstProven(parts, request, candidates, signal);
    if (proven === undefined) throw failedProof();
    return sealOwn({ input, secret }, () => proven);
  };
  return runProbe(parts.traffic.senderOf(sealText, signal), probeOptionsOf(parts, standing));
}

function failedProof(): GatewayError {
  return new GatewayError("isolation_unproven", "its own request did not pass the proof.");
}
