import { isJsonObject, parseJson } from "../../../proto/support/json.ts";
import { GatewayError } from "../../core/errors.ts";
import type { Block } from "../block-sequencer.ts";
import { freshId } from "../ids.ts";
import { opaqueReasoning } from "../replayed-reasoning.ts";

/** A block before any of its text. */
export function emptyBlock(block: Block): object {
  switch (block.kind) {
    case "text":
    case "refusal":
      return { type: "text", text: "", citations: null };
    case "reasoning":
      return { type: "thinking", thinking: "", signature: "" };
    case "toolCall":
      return { ...callHeading(block), input: {} };
  }
}

/** A whole block's JSON. Arguments go in as the model wrote them, since parsing rounds long numbers. */
export function wholeBlock(block: Block, isCutOff: boolean): string {
  const { kind, text } = block;
  if (kind === "toolCall") {
    return `${JSON.stringify(callHeading(block)).slice(0, -1)},"input":${inputOf(text, isCutOff)}}`;
  }
  const fields =
    kind === "reasoning" ? { thinking: text, signature: opaqueReasoning(text) } : { text };
  return JSON.stringify({ ...emptyBlock(block), ...fields });
}

function callHeading(block: Block): object {
  block.callId ??= freshId("toolu_");
  return { type: "tool_use", id: block.callId, name: block.name ?? "", caller: { type: "direct" } };
}

/** As JSON. */
export function contentDelta({ kind }: Block, text: string): string {
  const json = JSON.stringify(text);
  switch (kind) {
    case "text":
    case "refusal":
      return `{"type":"text_delta","text":${json}}`;
    case "reasoning":
      return `{"type":"thinking_delta","thinking":${json}}`;
    case "toolCall":
      return `{"type":"input_json_delta","partial_json":${json}}`;
  }
}

/** This API has no way to pass on broken arguments, and a tool must not run on made-up ones. */
export function inputOf(text: string, isCutOff: boolean): string {
  if (isJsonObject(parseJson(text))) return text;
  if (isCutOff || text.trim() === "") return "{}";
  throw new GatewayError("engine_failed", "The model's tool arguments are not a JSON object.");
}
