import { isText, RawText, TextHolder } from "../../core/raw-text.ts";
import type { TextInput } from "../../core/request.ts";
import { invalid } from "../fields.ts";

/** Engines keep ids in 32 bits, and might wrap a larger one round to a valid one. */
const MAX_TOKEN_ID = 2 ** 31 - 1;

/** A completion's `prompt`: a text, a list of token ids, or a list of either. */
export function promptsOf(prompt: unknown, maxCount: number): [TextInput, ...TextInput[]] {
  if (prompt === undefined) throw invalid("prompt", "this field is required");
  if (!Array.isArray(prompt) || typeof prompt[0] === "number") return [inputOf(prompt, "prompt")];
  if (prompt.length > maxCount) {
    throw invalid("prompt", `expected at most ${maxCount} prompts (limits.maxChoices)`);
  }
  const [first, ...rest] = prompt.map((each, index) => inputOf(each, `prompt[${index}]`));
  if (first === undefined) throw invalid("prompt", "expected at least one prompt");
  if (rest.some(({ tokenIds }) => !tokenIds !== !first.tokenIds)) {
    throw invalid("prompt", "expected texts or lists of token ids, and not both");
  }
  return [first, ...rest];
}

function inputOf(prompt: unknown, param: string): TextInput {
  if (isText(prompt)) {
    if (prompt.length === 0) throw invalid(param, "expected some text");
    return prompt instanceof RawText
      ? TextHolder.of({ kind: "text" }, "text", prompt)
      : { kind: "text", text: prompt };
  }
  if (!Array.isArray(prompt) || prompt.length === 0 || !prompt.every(isTokenId)) {
    throw invalid(param, "expected some text, or a list of token ids");
  }
  return { kind: "text", text: prompt.join(), tokenIds: prompt };
}

function isTokenId(id: unknown): id is number {
  return typeof id === "number" && Number.isInteger(id) && id >= 0 && id <= MAX_TOKEN_ID;
}
