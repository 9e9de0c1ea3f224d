import { GatewayError } from "../core/errors.ts";
import type { EventStream } from "../core/events.ts";
import { imagesIn, withoutImages } from "../core/images.ts";
import { type ChatInput, type Dropped, hasImages, type InferenceRequest } from "../core/request.ts";
import type { Lacks } from "../engines/replica.ts";
import type { Job } from "../isolation/placement.ts";

type Send = (job: Job) => Promise<EventStream>;

/** Leaves out what the engine cannot do, and names it. A refusal would repeat on each later turn. */
export function degrade(given: InferenceRequest, lacks: Lacks, dropped: Dropped): InferenceRequest {
  let request = given;
  if (lacks.logprobs && request.topLogprobs !== undefined) {
    dropped.add("logprobs");
    request = { ...request, topLogprobs: undefined };
  }
  const input =
    given.input.kind === "chat" ? degradeChat(given.input, lacks, dropped) : given.input;
  return input === given.input ? request : { ...request, input };
}

function degradeChat(given: ChatInput, lacks: Lacks, dropped: Dropped): ChatInput {
  let input = given;
  if (lacks.reasoning && (input.reasoningEffort ?? "none") !== "none") {
    dropped.add("reasoning_effort");
    input = { ...input, reasoningEffort: undefined };
  }
  if (lacks.continuation && input.continuesLast) {
    dropped.add("prefill");
    input = { ...input, continuesLast: undefined };
  }
  if (!hasImages(input)) return input;

  // An engine would fetch any other URL from inside the operator's network, and cache it.
  const fitted = withoutImages(
    input,
    ({ url }, { role }) =>
      !lacks.images && role !== "system" && role !== "assistant" && url.startsWith("data:image/"),
  );
  if (imagesIn(fitted).length < imagesIn(input).length) dropped.add("images");
  return fitted;
}

/** Only an engine can say that its model reads no images, or not so many, or not this one. */
export function withImageFallback(send: Send, dropped: Dropped): Send {
  return (job) => {
    const { input } = job.request;
    if (input.kind !== "chat" || !hasImages(input)) return send(job);
    const attempt = async (): Promise<EventStream> => send(job);
    return attempt().catch((error) => {
      if (!(error instanceof GatewayError && error.param === "image_url")) throw error;
      dropped.add("images");
      return send(job.withInput(withoutImages(input)));
    });
  };
}
