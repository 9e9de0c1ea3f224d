import type { ReasoningEffort } from "../../../proto/config/reasoning-efforts.ts";
import { unsupported } from "../../core/errors.ts";
import { joinParts, omissionNote } from "../../core/images.ts";
import type { ContentPart, Dropped, Message } from "../../core/request.ts";
import { AssistantTurn, userTurn } from "../conversation.ts";
import { replayedReasoning } from "../replayed-reasoning.ts";
import { customArguments, flatNameOf, type ToolCatalog } from "../tool-catalog.ts";
import type { Item, Part } from "./items.ts";
import { addTools, SEARCH_TOOL } from "./tools.ts";

type ItemOf<Type> = Extract<Item, { type: Type }>;

/** Reads input items in order. Those of one reply become one assistant message again, as in chat. */
export class InputReader {
  readonly messages: Message[] = [];
  /** The latest that an item has set. */
  effort: ReasoningEffort | undefined;
  readonly #catalog: ToolCatalog;
  readonly #dropped: Dropped;

  constructor(items: readonly Item[], catalog: ToolCatalog, dropped: Dropped) {
    this.#catalog = catalog;
    this.#dropped = dropped;
    for (const [index, item] of items.entries()) {
      if (item.type === "item_reference") throw referenceRefusal(index);
      if (item.type === "message") this.#readMessage(item, items[index - 1]?.type === "message");
      else this.#read(item);
    }
  }

  #readMessage({ role, content }: ItemOf<"message">, followsMessage: boolean): void {
    if (role === "user") {
      this.messages.push(userTurn(this.#contentOf(content), content, "input_text"));
    } else if (role === "assistant") {
      // No reply has two messages side by side, so these are two turns.
      const turn = followsMessage ? this.#newTurn() : this.#currentTurn();
      turn.content += this.#contentOf(content, false);
    } else {
      this.messages.push({ role: "system", content: this.#contentOf(content) });
    }
  }

  #read(item: Exclude<Item, { type: "message" | "item_reference" }>): void {
    switch (item.type) {
      case "reasoning":
        this.#readReasoning(item);
        break;
      case "agent_message": {
        const content = this.#contentOf(item.content);
        this.messages.push({ role: "user", content, relayedFrom: "agent" });
        break;
      }
      case "function_call":
        this.#addCall(item.call_id, flatNameOf(item), item.arguments ?? "");
        break;
      case "custom_tool_call":
        this.#addCall(item.call_id, flatNameOf(item), customArguments(item.input));
        break;
      case "function_call_output":
      case "custom_tool_call_output":
        this.#addResult(item.call_id, this.#contentOf(item.output));
        break;
      case "tool_search_call":
        if (item.call_id)
          this.#addCall(item.call_id, SEARCH_TOOL, JSON.stringify(item.arguments ?? {}));
        break;
      case "tool_search_output": {
        const names = addTools(item.tools, this.#catalog);
        for (const name of names) this.#catalog.load(name);
        if (item.call_id) this.#addResult(item.call_id, JSON.stringify({ loaded_tools: names }));
        break;
      }
      case "additional_tools":
        addTools(item.tools, this.#catalog);
        break;
      case "configuration_update":
        this.effort = item.reasoning?.effort ?? this.effort;
        if (item.text) this.#dropped.add("input.configuration_update.text");
        break;
      case "current_time_reminder":
        this.messages.push({ role: "system", content: `The time is ${item.current_time}.` });
        break;
      case "other":
        this.#dropped.add(`input.${item.sentType}`);
    }
  }

  #readReasoning({ content, summary = [], encrypted_content }: ItemOf<"reasoning">): void {
    const visible = (content?.length ? content : summary).map(({ text }) => text).join("");
    const reasoning = replayedReasoning(visible, encrypted_content);
    if (reasoning !== "") this.#currentTurn().reasoning += reasoning;
  }

  #addCall(id: string, name: string, text: string): void {
    this.#catalog.load(name);
    this.#currentTurn().toolCalls.push({ id, name, arguments: text });
  }

  /** An output that answers no call is news from outside, and templates refuse it as a result. */
  #addResult(toolCallId: string | undefined, content: Message["content"]): void {
    if (toolCallId === undefined)
      this.messages.push({ role: "user", content, relayedFrom: "tool" });
    else this.messages.push({ role: "tool", content, toolCallId });
  }

  #contentOf(parts: readonly Part[], takesImages = true): Message["content"] {
    return joinParts(parts.map((part) => this.#partOf(part, takesImages)));
  }

  #partOf(part: Part, takesImages: boolean): ContentPart {
    switch (part.type) {
      case "refusal":
        return { kind: "text", text: part.refusal };
      case "encrypted_content":
        return { kind: "text", text: part.encrypted_content };
      case "input_image":
        if (takesImages && part.image_url) {
          return { kind: "image", url: part.image_url, detail: part.detail };
        }
        this.#dropped.add("images");
        return omissionNote("An image");
      case "other":
        this.#dropped.add(`content.${part.sentType}`);
        return omissionNote("An attachment");
      default:
        return { kind: "text", text: part.text };
    }
  }

  #currentTurn(): AssistantTurn {
    const last = this.messages.at(-1);
    return last instanceof AssistantTurn ? last : this.#newTurn();
  }

  #newTurn(): AssistantTurn {
    const turn = new AssistantTurn();
    this.messages.push(turn);
    return turn;
  }
}

function referenceRefusal(index: number): Error {
  return unsupported(
    `input[${index}]`,
    "is an item_reference, and the gateway stores nothing. Send the item itself. With the " +
      "AI SDK, set providerOptions: { openai: { store: false } }",
  );
}
