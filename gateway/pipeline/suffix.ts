import { invalid } from "../apis/fields.ts";
import { unsupported } from "../core/errors.ts";
import type { InferenceRequest } from "../core/request.ts";
import type { Leeway } from "./degrade.ts";

/**
 * Writes a text completion's `suffix` into its prompt, which is then isolated, probed and billed like
 * any other. No engine is left to do that: most drop the field without a word.
 */
export function withSuffix<Request extends InferenceRequest>(
  request: Request,
  template: string | undefined,
  { ignorable }: Leeway,
): Request {
  const { input } = request;
  if (!hasSuffix(request) || input.kind !== "text") return request;
  if (template === undefined) {
    if (ignorable.includes("suffix")) return request;
    throw unsupported(
      "suffix",
      "needs this model's tokens for filling in the middle. The operator can give them in the " +
        "model's fimTemplate, or have it dropped with the policy's ignoreFields",
    );
  }
  const { suffix, ...extraFields } = request.extraFields;
  if (typeof suffix !== "string") throw invalid("suffix", "expected some text");
  if (input.tokenIds || request.echoes || request.promptLogprobs !== undefined) {
    throw unsupported("suffix", "needs a prompt that is text, and is not scored");
  }
  // One pass, so that neither text can stand in for the other's place.
  const text = template.replace(/\{prompt\}|\{suffix\}/g, (place) =>
    place === "{prompt}" ? input.text : suffix,
  );
  return { ...request, input: { kind: "text", text }, extraFields };
}

/** An empty one asks for a plain completion, as on SGLang. */
export function hasSuffix({ extraFields }: InferenceRequest): boolean {
  return (extraFields.suffix ?? "") !== "";
}
