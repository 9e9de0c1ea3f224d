import { z } from "zod";
import { isJsonObject } from "../../../proto/support/json.ts";
import { unsupported } from "../../core/errors.ts";
import type { ContentPart, Message } from "../../core/request.ts";
import { AssistantTurn, joinParts } from "../conversation.ts";
import { listOf, optional, textOrListOf } from "../fields.ts";

const partSchema = z.discriminatedUnion(
  "type",
  [
    z.object({ type: z.literal(["input_text", "output_text"]), text: z.string() }),
    z.object({ type: z.literal("refusal"), refusal: z.string() }),
    z.object({
      type: z.literal("input_image"),
      image_url: z.string("expected a data URL, since the gateway stores no files"),
      detail: optional(z.enum(["auto", "low", "high"])),
    }),
  ],
  "expected input_text, output_text, refusal or input_image",
);

const contentSchema = textOrListOf(partSchema, (text) => ({ type: "input_text", text }));
const reasoningParts = optional(listOf(z.object({ text: z.string() })));

const itemSchema = z.discriminatedUnion(
  "type",
  [
    z.object({
      type: z.literal("message"),
      role: z.enum(["system", "developer", "user", "assistant"]),
      content: contentSchema,
    }),
    z.object({
      type: z.literal("function_call"),
      call_id: z.string(),
      name: z.string(),
      arguments: optional(z.string()),
    }),
    z.object({
      type: z.literal("function_call_output"),
      call_id: z.string(),
      output: contentSchema,
    }),
    z.object({ type: z.literal("reasoning"), summary: reasoningParts, content: reasoningParts }),
    z.object({ type: z.literal("item_reference") }),
  ],
  "expected message, function_call, function_call_output or reasoning",
);

export const inputSchema = textOrListOf(z.preprocess(withType, itemSchema), (content) => ({
  role: "user",
  content,
}));

type Item = z.output<typeof itemSchema>;
type Part = z.output<typeof partSchema>;

/** Messages and references may leave their type out. */
function withType(item: unknown): unknown {
  if (!isJsonObject(item) || item.type) return item;
  return { ...item, type: item.id && !item.role ? "item_reference" : "message" };
}

/** The items of one reply become one assistant message again, as chat would have it. */
export function messagesOf(items: readonly Item[]): Message[] {
  const messages: Message[] = [];

  function currentTurn(): AssistantTurn {
    const last = messages.at(-1);
    return last instanceof AssistantTurn ? last : newTurn();
  }

  function newTurn(): AssistantTurn {
    const turn = new AssistantTurn();
    messages.push(turn);
    return turn;
  }

  for (const [index, item] of items.entries()) {
    const param = `input[${index}]`;
    switch (item.type) {
      case "message":
        if (item.role === "assistant") {
          // No reply has two messages side by side, so these are two turns.
          const turn = items[index - 1]?.type === "message" ? newTurn() : currentTurn();
          turn.content += textOnly(item.content, `${param}.content`);
        } else if (item.role === "user") {
          messages.push({ role: "user", content: joinParts(item.content.map(partOf)) });
        } else {
          messages.push({ role: "system", content: textOnly(item.content, `${param}.content`) });
        }
        break;
      case "reasoning": {
        const parts = item.content?.length ? item.content : (item.summary ?? []);
        const reasoning = parts.map(({ text }) => text).join("");
        if (reasoning !== "") currentTurn().reasoning += reasoning;
        break;
      }
      case "function_call": {
        const call = { id: item.call_id, name: item.name, arguments: item.arguments ?? "" };
        currentTurn().toolCalls.push(call);
        break;
      }
      case "function_call_output": {
        const content = textOnly(item.output, `${param}.output`);
        messages.push({ role: "tool", content, toolCallId: item.call_id });
        break;
      }
      case "item_reference":
        throw unsupported(
          param,
          "is an item_reference, and the gateway stores nothing. Send the item itself. With the " +
            "AI SDK, set providerOptions: { openai: { store: false } }",
        );
    }
  }
  return messages;
}

function textOnly(parts: readonly Part[], param: string): string {
  const content = joinParts(parts.map(partOf));
  if (typeof content === "string") return content;
  throw unsupported(param, "holds an image, which belongs in a user message");
}

function partOf(part: Part): ContentPart {
  if (part.type === "input_image") {
    return { kind: "image", url: part.image_url, detail: part.detail };
  }
  return { kind: "text", text: part.type === "refusal" ? part.refusal : part.text };
}
