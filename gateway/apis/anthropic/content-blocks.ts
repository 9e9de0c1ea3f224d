import { isJsonObject, parseJson } from "../../../proto/support/json.ts";
import { GatewayError } from "../../core/errors.ts";
import type { JsonObject } from "../../core/request.ts";
import type { Block } from "../block-sequencer.ts";
import { freshId } from "../ids.ts";

/** A block with this much of its text. */
export function contentBlock(block: Block, text: string, isCutOff = false): object {
  switch (block.kind) {
    case "text":
    case "refusal":
      return { type: "text", text, citations: null };
    case "reasoning":
      // Clients require a signature. None is checked when the block comes back.
      return { type: "thinking", thinking: text, signature: "" };
    case "toolCall":
      block.callId ??= freshId("toolu_");
      return {
        type: "tool_use",
        id: block.callId,
        name: block.name ?? "",
        input: inputOf(text, isCutOff),
      };
  }
}

export function contentDelta({ kind }: Block, text: string): object {
  switch (kind) {
    case "text":
    case "refusal":
      return { type: "text_delta", text };
    case "reasoning":
      return { type: "thinking_delta", thinking: text };
    case "toolCall":
      return { type: "input_json_delta", partial_json: text };
  }
}

/** This API has no way to pass on broken arguments, and a tool must not run on made-up ones. */
function inputOf(text: string, isCutOff: boolean): JsonObject {
  const input = text.trim() === "" ? {} : parseJson(text);
  if (isJsonObject(input)) return input;
  if (isCutOff) return {};
  throw new GatewayError("engine_failed", "The model's tool arguments are not a JSON object.");
}
