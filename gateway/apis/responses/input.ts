import type { ReasoningEffort } from "../../../proto/config/reasoning-efforts.ts";
import type { Place } from "../../core/history.ts";
import { imagePart, joinParts, omissionNote } from "../../core/images.ts";
import type { Text } from "../../core/raw-text.ts";
import type { DraftMessage, DraftPart } from "../../core/request.ts";
import { AssistantTurn, userTurn } from "../conversation.ts";
import type { Omissions } from "../omissions.ts";
import { replayedReasoning } from "../replayed-reasoning.ts";
import { customArguments, flatNameOf, type ToolCatalog } from "../tool-catalog.ts";
import type { Format, Item, Part } from "./items.ts";
import { notStored } from "./references.ts";
import { addTools, SEARCH_TOOL, updateTools } from "./tools.ts";

type ItemOf<Type> = Extract<Item, { type: Type }>;

/** Items that a model or a tool wrote, and that their client can only send back. */
const RECORD_TYPE =
  /_call$|_output$|^(compaction|mcp_approval_request|mcp_list_tools|program|reasoning)$/;
const REPLY_TYPE = /_call$|^reasoning$/;
/** Items that stay in force however old they are. */
const SETTING_TYPES = new Set(["additional_tools", "configuration_update"]);

/** Reads input items in order. Those of one reply become one assistant message again, as in chat. */
export class InputReader {
  readonly messages: DraftMessage[] = [];
  /** The latest that an item has set. */
  effort: ReasoningEffort | undefined;
  format: Format | undefined;
  readonly #catalog: ToolCatalog;
  readonly #omissions: Omissions;
  /** Of the item that is being read. */
  #place: Place | undefined;

  /** `sent` is what `items` were parsed from. */
  constructor(items: readonly Item[], sent: unknown, catalog: ToolCatalog, omissions: Omissions) {
    this.#catalog = catalog;
    this.#omissions = omissions;
    for (const [index, item] of items.entries()) {
      if (item.type === "item_reference") throw notStored(`input[${index}]`);
      this.#place = this.#placeOf(item);
      if (Array.isArray(sent)) omissions.addUnread("input", sent[index], item, this.#place);
      if (item.type === "message") this.#readMessage(item, items[index - 1]?.type === "message");
      else this.#read(item);
    }
  }

  /** All the items of one reply have the place of the one message that they become. */
  #placeOf(item: Item): Place {
    const role = roleOf(item);
    const isOfReply = role === "assistant" || REPLY_TYPE.test(typeOf(item));
    const joinsLast = isOfReply && this.messages.at(-1) instanceof AssistantTurn;
    return { role, index: this.messages.length - (joinsLast ? 1 : 0) };
  }

  #readMessage({ role, content }: ItemOf<"message">, followsMessage: boolean): void {
    if (role === "user") {
      this.messages.push(userTurn(this.#contentOf(content), content, "input_text"));
    } else if (role === "assistant") {
      // No reply has two messages side by side, so these are two turns.
      const turn = followsMessage ? this.#newTurn() : this.#currentTurn();
      turn.texts.push(this.#contentOf(content, false) as Text);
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
        const names = [
          item.author && `From ${item.author}`,
          item.recipient && `To ${item.recipient}`,
        ];
        const heading = names.flatMap((name) => (name ? [textPart(`[${name}]\n`)] : []));
        const content = this.#contentOf([...heading, ...item.content]);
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
        if (!item.call_id) this.#omissions.add("input.tool_search_call", this.#place);
        else this.#addCall(item.call_id, SEARCH_TOOL, JSON.stringify(item.arguments ?? {}));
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
        this.format = item.text?.format ?? this.format;
        if (item.tools) updateTools(item.tools, this.#catalog);
        break;
      case "current_time_reminder":
        this.messages.push({ role: "system", content: `The time is ${item.current_time}.` });
        break;
      case "other":
        this.#omissions.add(`input.${item.sentType}`, this.#place);
    }
  }

  #readReasoning({ content, summary = [], encrypted_content }: ItemOf<"reasoning">): void {
    const visible = (content?.length ? content : summary).map(({ text }) => text).join("");
    const reasoning = replayedReasoning(visible, encrypted_content);
    if (reasoning !== "") this.#currentTurn().reasoning += reasoning;
  }

  #addCall(id: string, name: string, text: Text): void {
    this.#catalog.load(name);
    this.#currentTurn().toolCalls.push({ id, name, arguments: text });
  }

  /** An output that answers no call is news from outside, and templates refuse it as a result. */
  #addResult(toolCallId: string | undefined, content: DraftMessage["content"]): void {
    if (toolCallId === undefined)
      this.messages.push({ role: "user", content, relayedFrom: "tool" });
    else this.messages.push({ role: "tool", content, toolCallId });
  }

  #contentOf(parts: readonly Part[], takesImages = true): DraftMessage["content"] {
    return joinParts(parts.map((part) => this.#partOf(part, takesImages)));
  }

  #partOf(part: Part, takesImages: boolean): DraftPart {
    switch (part.type) {
      case "refusal":
        return { kind: "text", text: part.refusal };
      case "encrypted_content":
        return { kind: "text", text: part.encrypted_content };
      case "input_image":
        if (takesImages && part.image_url) {
          return imagePart(part.image_url, { detail: part.detail });
        }
        this.#omissions.add("images", this.#place);
        return omissionNote("An image");
      case "other":
        this.#omissions.add(`content.${part.sentType}`, this.#place);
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

function roleOf(item: Item): Place["role"] {
  if (item.type === "message") return item.role === "developer" ? "system" : item.role;
  const type = typeOf(item);
  if (SETTING_TYPES.has(type)) return "system";
  return RECORD_TYPE.test(type) ? "tool" : "user";
}

function typeOf(item: Item): string {
  return item.type === "other" ? item.sentType : item.type;
}

function textPart(text: string): Part {
  return { type: "input_text", text };
}
