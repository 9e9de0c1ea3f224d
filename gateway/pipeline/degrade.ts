import { GatewayError, unsupported } from "../core/errors.ts";
import type { EventStream } from "../core/events.ts";
import { historyOf } from "../core/history.ts";
import { imagesIn, withoutImages } from "../core/images.ts";
import {
  type ChatInput,
  type Dropped,
  hasImages,
  type InferenceRequest,
  scoresPerTokenOf,
} from "../core/request.ts";
import type { Lacks } from "../engines/replica.ts";
import type { Send } from "../fleet/route.ts";

/** What a policy lets a request lose besides its history, and what it has lost so far. */
export interface Leeway {
  readonly ignorable: readonly string[];
  readonly dropped: Dropped;
}

/** By the first word of a name. */
const REASONS = new Map([
  [
    "images",
    "in the newest turn cannot reach this model. They must be data: URLs in a user's message or a " +
      "tool's result, for a vLLM model with images on, and with no padding or lanes",
  ],
  ["content", "in the newest turn cannot reach this model. Send its text instead"],
  ["tools", "cannot be offered to this model, which calls only tools that its client defines"],
  ["prefill", "is beyond this model, which cannot continue a final assistant message"],
  [
    "chat_template_kwargs",
    "can only set thinking and its effort. Others belong in the model's templateArguments",
  ],
]);

/** Refuses a request that would lose `name`, unless its policy allows that. */
export function leaveOut(name: string, { ignorable, dropped }: Leeway): void {
  if (!ignorable.includes(name)) throw refusal(name);
  dropped.add(name);
}

function refusal(name: string, reason = REASONS.get(name.split(".", 1)[0] ?? "")): GatewayError {
  const problem = reason ?? "would not reach this model, and could change the answer";
  const remedy = "The operator can have this dropped with the policy's ignoreFields";
  return unsupported(name, `${problem}. ${remedy}`);
}

/** A reply without these would be no answer, so no policy can have them dropped. */
export function checkPromptFields(
  request: InferenceRequest,
  lacks: Lacks,
  isPadded: boolean,
): void {
  const { input, echoes, promptLogprobs } = request;
  if (input.kind === "chat") return;
  if (input.tokenIds && lacks.tokenIds) {
    throw unsupported("prompt", "must be text. Token ids need vLLM, SGLang or llama.cpp");
  }
  const param = promptLogprobs === undefined ? "echo" : "prompt_logprobs";
  if ((echoes || promptLogprobs !== undefined) && lacks.echo) {
    const uses = param === "echo" ? "with logprobs, token ids or max_tokens: 0 " : "";
    throw unsupported(param, `${uses}needs a vLLM model without lanes or split prefill`);
  }
  if (isPadded && scoresPerTokenOf(request) > 0) {
    throw unsupported(
      param,
      "cannot score a prompt under padding, whose deadline it would overrun",
    );
  }
}

/** Fits a request to what its engine can do, or refuses it. */
export function degrade(given: InferenceRequest, lacks: Lacks, leeway: Leeway): InferenceRequest {
  let request = given;
  if (lacks.logprobs && request.topLogprobs !== undefined) {
    leeway.dropped.add("logprobs");
    request = { ...request, topLogprobs: undefined };
  }
  const input = given.input.kind === "chat" ? degradeChat(given.input, lacks, leeway) : given.input;
  return input === given.input ? request : { ...request, input };
}

function degradeChat(given: ChatInput, lacks: Lacks, leeway: Leeway): ChatInput {
  let input = given;
  // A model with one effort has it as the nearest to any other.
  if (lacks.reasoning && (input.reasoningEffort ?? "none") !== "none") {
    leeway.dropped.add("reasoning_effort");
    input = { ...input, reasoningEffort: undefined };
  }
  if (lacks.continuation && input.continuesLast) {
    leaveOut("prefill", leeway);
    input = { ...input, continuesLast: undefined };
  }
  if (lacks.bareEnding && input.opensNoTurn) {
    leaveOut("add_generation_prompt", leeway);
    input = { ...input, opensNoTurn: undefined };
  }
  if (!hasImages(input)) return input;

  const isHistory = historyOf(input.messages);
  return withoutImages(input, ({ url }, position) => {
    const isShown = !lacks.images && (position.role === "user" || position.role === "tool");
    // An engine would fetch any other URL from inside the operator's network, and cache it.
    if (isShown && url.startsWith("data:image/")) return true;
    if (isHistory(position)) leeway.dropped.add("images");
    else leaveOut("images", leeway);
    return false;
  });
}

/** Only an engine can say that its model reads no images, or not so many, or not this one. */
export function withImageFallback(dropped: Dropped, send: Send): Send {
  return (job) => {
    const { input, mayLoseImages } = job.request;
    if (input.kind !== "chat" || !hasImages(input)) return send(job);
    const isHistory = historyOf(input.messages);
    const newestOnly = withoutImages(input, (_image, position) => !isHistory(position));

    const attempt = async (tried: ChatInput): Promise<EventStream> => {
      try {
        return await send(tried === input ? job : job.withInput(tried));
      } catch (error) {
        const isBlamed = error instanceof GatewayError && error.param === "image_url";
        if (!isBlamed || !hasImages(tried)) throw error;
        const hasOlder = imagesIn(newestOnly).length < imagesIn(tried).length;
        if (!hasOlder && !mayLoseImages) {
          throw refusal("images", "in the newest turn were refused by this model's server");
        }
        dropped.add("images");
        return attempt(hasOlder ? newestOnly : withoutImages(input));
      }
    };
    return attempt(input);
  };
}
