import { randomUUID } from "node:crypto";
import { GatewayError } from "../../../../core/errors.ts";
import { conversation, STAND_IN_PROMPT, withTextInTool } from "../../wire/request/own-requests.ts";
import type { Sealed } from "../../wire/request/sealed.ts";
import { type ModeParts, type Seal, shareablePrompts } from "../base/mode.ts";
import { ownUnsealed, probeOptionsOf } from "../base/probing.ts";
import { sealOwn } from "../base/sealer.ts";
import { runProbe, type Verdict } from "../probes/cache-probe.ts";
import { hasToolsPosition, type Openings, takesPrivateTools } from "./openings.ts";
import { marked } from "./proof.ts";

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
  openings: Openings,
  seal: Seal,
  signal: AbortSignal,
  standing?: Verdict,
): Promise<Verdict> {
  // No caller's tools then ever come near a public prompt's marker.
  if (!takesPrivateTools(openings)) return { outcome: "isolated", evidence: "counters" };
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
