import type { ChatInput } from "../../../../core/request.ts";
import type { PublicPrompt } from "../../../../isolation/public-prompts.ts";
import type { PromptShare } from "../../../assessment.ts";
import { ownRequest } from "../../wire/request/own-requests.ts";

type Measure = (input: ChatInput) => Promise<Pick<PromptShare, "sharedTokens" | "promptTokens">>;

/** For `doctor`: measures a first turn on a prompt, with each list of tools and at each effort. */
export async function measureShares(
  prompt: PublicPrompt,
  measure: Measure,
): Promise<PromptShare[]> {
  const shares: PromptShare[] = [];
  for (const tools of [[], ...prompt.toolSets]) {
    for (const effort of new Set([undefined, ...prompt.efforts])) {
      const outline = { publicText: prompt.text, hasPrivateSystem: false, tools, effort };
      shares.push({
        prompt: prompt.name,
        tenant: prompt.tenant,
        toolCount: tools.length,
        effort,
        ...(await measure(ownRequest({ ...outline, stage: "firstTurn" }))),
      });
    }
  }
  return shares;
}
