import type { ReasoningEffort } from "../../../proto/config/reasoning-efforts.ts";
import { joinParts, omissionNote } from "../../core/images.ts";
import { type ContentPart, type Dropped, FAILED_RESULT, type Message } from "../../core/request.ts";
import { AssistantTurn, userTurn } from "../conversation.ts";
import { replayedReasoning } from "../replayed-reasoning.ts";
import type { ToolCatalog } from "../tool-catalog.ts";
import type { ContentBlock, WireMessage } from "./blocks.ts";
import type { ToolInputs } from "./tool-inputs.ts";
import { addTool } from "./tools.ts";

type MessageOf<Role> = Extract<WireMessage, { role: Role }>;

const text = (content: string): ContentPart => ({ kind: "text", text: content });

/** Reads a conversation in order, with the changes that it makes to the tools and the effort. */
export class MessagesReader {
  readonly messages: Message[] = [];
  /** The latest that a system message has set. */
  effort: ReasoningEffort | undefined;
  readonly #catalog: ToolCatalog;
  readonly #inputs: ToolInputs;
  readonly #dropped: Dropped;

  constructor(catalog: ToolCatalog, inputs: ToolInputs, dropped: Dropped) {
    this.#catalog = catalog;
    this.#inputs = inputs;
    this.#dropped = dropped;
  }

  read(message: WireMessage): void {
    if (message.role === "user") this.#readUser(message);
    else if (message.role === "assistant") this.#readAssistant(message);
    else this.#readSystem(message);
  }

  /** Each tool result is a message of its own. They come first, next to the calls that they answer. */
  #readUser({ content: blocks }: MessageOf<"user">): void {
    const others = blocks.filter((block) => block.type !== "tool_result");
    for (const block of blocks) {
      if (block.type !== "tool_result") continue;
      const warning = block.is_error ? [text(FAILED_RESULT)] : [];
      const content = joinParts([...warning, ...this.#partsOf(block.content ?? [])]);
      this.messages.push({ role: "tool", content, toolCallId: block.tool_use_id });
    }
    if (others.length > 0 || blocks.length === 0) {
      this.messages.push(userTurn(joinParts(this.#partsOf(others)), others, "text"));
    }
  }

  #readAssistant({ content: blocks }: MessageOf<"assistant">): void {
    const turn = new AssistantTurn();
    for (const block of blocks) {
      if (block.type === "text") {
        turn.content += block.text;
      } else if (block.type === "compaction") {
        turn.content += block.content ?? "";
      } else if (block.type === "thinking") {
        turn.reasoning += replayedReasoning(block.thinking, block.signature);
      } else if (block.type === "tool_use") {
        const { id, name, input } = block;
        this.#catalog.load(name);
        turn.toolCalls.push({ id, name, arguments: this.#inputs.textOf(input) });
      } else if (block.type === "other") {
        this.#dropped.add(`content.${block.sentType}`);
      }
    }
    this.messages.push(turn);
  }

  #readSystem({ content: blocks = [], output_config, clear_at }: MessageOf<"system">): void {
    this.effort = output_config?.effort ?? this.effort;
    if (clear_at === "next_user_message") this.#dropped.add("clear_at");
    let content = "";
    for (const block of blocks) {
      if (block.type === "text") {
        content += block.text;
      } else if (block.type === "other") {
        this.#dropped.add(`content.${block.sentType}`);
      } else if (block.tool.type === "other") {
        this.#catalog.addHosted(block.tool.sentType);
      } else if (block.tool.type === "tool_definition") {
        addTool(block.tool.definition, this.#catalog);
      } else if (block.type === "tool_addition") {
        this.#catalog.load(block.tool.name);
      } else {
        this.#catalog.withdraw(block.tool.name);
      }
    }
    if (content !== "") this.messages.push({ role: "system", content });
  }

  #partsOf(blocks: readonly ContentBlock[]): ContentPart[] {
    return blocks.flatMap((block) => this.#partsIn(block));
  }

  #partsIn(block: ContentBlock): ContentPart[] {
    switch (block.type) {
      case "text":
        return [text(block.text)];
      case "image": {
        const { source } = block;
        if (source.type === "other") return this.#omitted("images", "An image");
        const url =
          source.type === "url" ? source.url : `data:${source.media_type};base64,${source.data}`;
        return [{ kind: "image", url }];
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

  #omitted(name: string, what: string): ContentPart[] {
    this.#dropped.add(name);
    return [omissionNote(what)];
  }
}

function documentParts(
  headings: readonly (string | undefined)[],
  body: readonly ContentPart[],
): ContentPart[] {
  const opening = ["<document>", ...headings.filter(Boolean), ""].join("\n");
  return [text(opening), ...body, text("\n</document>\n")];
}
