import { isText, RawText, TextHolder } from "../../core/raw-text.ts";
import type { TextInput } from "../../core/request.ts";
import { invalid, isTokenIds } from "../fields.ts";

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
  if (!isTokenIds(prompt)) throw invalid(param, "expected some text, or a list of token ids");
  return { kind: "text", text: prompt.join(), tokenIds: prompt };
}
