import type { ReasoningEffort } from "../../../proto/config/reasoning-efforts.ts";
import type { Place } from "../../core/history.ts";
import { imagePart, joinParts, omissionNote } from "../../core/images.ts";
import { joinTexts, type Text } from "../../core/raw-text.ts";
import {
  type DraftMessage,
  type DraftPart,
  FAILED_RESULT,
  type JsonObject,
} from "../../core/request.ts";
import { AssistantTurn, userTurn } from "../conversation.ts";
import type { Omissions } from "../omissions.ts";
import { replayedReasoning } from "../replayed-reasoning.ts";
import type { ToolCatalog } from "../tool-catalog.ts";
import type { ContentBlock, ToolChange, WireMessage } from "./blocks.ts";
import type { ToolInputs } from "./tool-inputs.ts";
import { addTool } from "./tools.ts";

type MessageOf<Role> = Extract<WireMessage, { role: Role }>;

const RUNNING_RESULT = "[The tool is still running.]\n";

const text = (content: Text): DraftPart => ({ kind: "text", text: content });

/** Reads a conversation in order, with the changes that it makes to the tools and the effort. */
export class MessagesReader {
  readonly messages: DraftMessage[] = [];
  /** The latest that a system message has set. */
  effort: ReasoningEffort | undefined;
  readonly #catalog: ToolCatalog;
  readonly #inputs: ToolInputs;
  readonly #omissions: Omissions;
  /** Of the message that is being built. */
  #role: Place["role"] = "user";

  constructor(catalog: ToolCatalog, inputs: ToolInputs, omissions: Omissions) {
    this.#catalog = catalog;
    this.#inputs = inputs;
    this.#omissions = omissions;
  }

  /** `sent` is what `messages` were parsed from. */
  read(messages: readonly WireMessage[], sent: readonly unknown[]): void {
    const lastUser = messages.findLastIndex(({ role }) => role === "user");
    for (const [index, message] of messages.entries()) {
      this.#role = message.role;
      this.#addUnread(message, sent[index]);
      if (message.role === "user") this.#readUser(message);
      else if (message.role === "assistant") this.#readAssistant(message);
      else this.#readSystem(message, index < lastUser);
    }
  }

  get #place(): Place {
    return { role: this.#role, index: this.messages.length };
  }

  /** A user's message holds tools' results too, which become history sooner than its own words. */
  #addUnread(message: WireMessage, sent: unknown): void {
    const { content } = sent as JsonObject;
    if (message.role !== "user" || !Array.isArray(content)) {
      this.#omissions.addUnread("messages", sent, message, this.#place);
      return;
    }
    this.#omissions.addUnread("messages", sent, { ...message, content }, this.#place);
    for (const [index, block] of message.content.entries()) {
      const role = block.type === "tool_result" ? "tool" : "user";
      const place = { role, index: this.messages.length } as const;
      this.#omissions.addUnread("messages.content", content[index], block, place);
    }
  }

  /** Each tool result is a message of its own. They come first, next to the calls that they answer. */
  #readUser({ content: blocks }: MessageOf<"user">): void {
    const others = blocks.filter((block) => block.type !== "tool_result");
    this.#role = "tool";
    for (const block of blocks) {
      if (block.type !== "tool_result") continue;
      const warning = block.status === "running" ? [text(RUNNING_RESULT)] : [];
      if (block.is_error || block.status === "failed") warning.unshift(text(FAILED_RESULT));
      const content = joinParts([...warning, ...this.#partsOf(block.content ?? [])]);
      this.messages.push({ role: "tool", content, toolCallId: block.tool_use_id });
    }
    this.#role = "user";
    if (others.length > 0 || blocks.length === 0) {
      this.messages.push(userTurn(joinParts(this.#partsOf(others)), others, "text"));
    }
  }

  #readAssistant({ content: blocks }: MessageOf<"assistant">): void {
    const turn = new AssistantTurn();
    for (const block of blocks) {
      if (block.type === "text") {
        turn.texts.push(block.text);
      } else if (block.type === "compaction") {
        turn.texts.push(block.content ?? "");
        for (const change of block.tool_changes ?? []) this.#changeTools(change);
      } else if (block.type === "thinking") {
        turn.reasoning += replayedReasoning(block.thinking, block.signature);
      } else if (block.type === "tool_use") {
        const { id, name, input } = block;
        this.#catalog.load(name);
        turn.toolCalls.push({ id, name, arguments: this.#inputs.textOf(input) });
      } else if (block.type === "other") {
        this.#omissions.add(`content.${block.sentType}`, this.#place);
      }
    }
    this.messages.push(turn);
  }

  #readSystem(
    { content: blocks = [], output_config, clear_at }: MessageOf<"system">,
    precedesUser: boolean,
  ): void {
    this.effort = output_config?.effort ?? this.effort;
    let content = "";
    for (const block of blocks) {
      if (block.type === "text") {
        content += block.text.toString();
      } else if (block.type === "other") {
        this.#omissions.add(`content.${block.sentType}`);
      } else {
        this.#changeTools(block);
      }
    }
    const isCleared = clear_at === "next_user_message" && precedesUser;
    if (content !== "" && !isCleared) this.messages.push({ role: "system", content });
  }

  #changeTools({ type, tool }: ToolChange): void {
    if (tool.type === "other") this.#catalog.addHosted(tool.sentType);
    else if (tool.type === "tool_definition") addTool(tool.definition, this.#catalog);
    else if (type === "tool_addition") this.#catalog.load(tool.name);
    else this.#catalog.withdraw(tool.name);
  }

  #partsOf(blocks: readonly ContentBlock[]): DraftPart[] {
    return blocks.flatMap((block) => this.#partsIn(block));
  }

  #partsIn(block: ContentBlock): DraftPart[] {
    switch (block.type) {
      case "text":
        return [text(block.text)];
      case "image": {
        const { source } = block;
        if (source.type === "other") return this.#omitted("images", "An image");
        if (source.type === "url") return [imagePart(source.url)];
        return [imagePart(joinTexts([`data:${source.media_type};base64,`, source.data]))];
      }
      case "document": {
        const { title, context, source } = block;
        if (source.type === "other") return this.#omitted("content.document", "A document");
        const body = source.type === "text" ? [text(source.data)] : this.#partsOf(source.content);
        return documentParts([title, context], body);
      }
      case "search_result":
        return documentParts([block.title, block.source], this.#partsOf(block.content));
      case "tool_reference":
        this.#catalog.load(block.tool_name);
        return [text(`The tool ${block.tool_name} is now available.\n`)];
      case "other":
        return this.#omitted(`content.${block.sentType}`, "An attachment");
    }
  }

  #omitted(name: string, what: string): DraftPart[] {
    this.#omissions.add(name, this.#place);
    return [omissionNote(what)];
  }
}

function documentParts(
  headings: readonly (string | undefined)[],
  body: readonly DraftPart[],
): DraftPart[] {
  const opening = ["<document>", ...headings.filter(Boolean), ""].join("\n");
  return [text(opening), ...body, text("\n</document>\n")];
}
