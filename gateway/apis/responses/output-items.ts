import type { TypedEvent } from "../named-frame.ts";
import { opaqueReasoning } from "../replayed-reasoning.ts";

/** How one block is written as an output item, and the events between its `added` and `done`. */
export interface OutputItem {
  readonly idPrefix: string;
  /** The item's own fields: empty with no `text`, else whole. */
  fields(text?: string): object;
  opening(): TypedEvent[];
  delta(text: string): TypedEvent[];
  closing(text: string): TypedEvent[];
}

/** For each kind of block but a call. */
export const TEXT_ITEMS = { text: messageItem, reasoning: reasoningItem, refusal: refusalItem };

function messageFields(content: readonly object[]): object {
  return { type: "message", role: "assistant", content };
}

function messageItem(): OutputItem {
  const place = { content_index: 0 };
  const part = (text: string): object => ({
    type: "output_text",
    text,
    annotations: [],
    logprobs: [],
  });
  return {
    idPrefix: "msg",
    fields: (text) => messageFields(text === undefined ? [] : [part(text)]),
    opening: () => [{ type: "response.content_part.added", ...place, part: part("") }],
    delta: (delta) => [{ type: "response.output_text.delta", ...place, delta, logprobs: [] }],
    closing: (text) => [
      { type: "response.output_text.done", ...place, text, logprobs: [] },
      { type: "response.content_part.done", ...place, part: part(text) },
    ],
  };
}

function refusalItem(): OutputItem {
  const place = { content_index: 0 };
  const part = (refusal: string): object => ({ type: "refusal", refusal });
  return {
    idPrefix: "msg",
    fields: (text) => messageFields(text === undefined ? [] : [part(text)]),
    opening: () => [{ type: "response.content_part.added", ...place, part: part("") }],
    delta: (delta) => [{ type: "response.refusal.delta", ...place, delta }],
    closing: (refusal) => [
      { type: "response.refusal.done", ...place, refusal },
      { type: "response.content_part.done", ...place, part: part(refusal) },
    ],
  };
}

/** The whole reasoning goes in the summary, which is the only part that the AI SDK reads. */
function reasoningItem(): OutputItem {
  const place = { summary_index: 0 };
  const part = (text: string): object => ({ type: "summary_text", text });
  return {
    idPrefix: "rs",
    fields: (text) => ({
      type: "reasoning",
      summary: text === undefined ? [] : [part(text)],
      encrypted_content: opaqueReasoning(text ?? ""),
    }),
    opening: () => [{ type: "response.reasoning_summary_part.added", ...place, part: part("") }],
    delta: (delta) => [{ type: "response.reasoning_summary_text.delta", ...place, delta }],
    closing: (text) => [
      { type: "response.reasoning_summary_text.done", ...place, text },
      { type: "response.reasoning_summary_part.done", ...place, part: part(text) },
    ],
  };
}
