import type { GatewayError } from "../../core/errors.ts";
import type { FinishEvent, GenerationEvent, Usage } from "../../core/events.ts";
import type { Renderer } from "../api.ts";
import { BlockSequencer, type BlockStep } from "../block-sequencer.ts";
import { freshId } from "../ids.ts";
import { namedFrame, type TypedEvent } from "../named-frame.ts";
import { contentBlock, contentDelta } from "./content-blocks.ts";
import { anthropicErrorBody } from "./errors.ts";

/** Clients require numbers, and an engine gives its counts only at the end, if at all. */
const NO_USAGE: Usage = { promptTokens: 0, outputTokens: 0 };

interface Stop {
  readonly stop_reason: string | null;
  readonly stop_sequence: string | null;
}

export class MessagesRenderer implements Renderer {
  readonly #id = freshId("msg_");
  readonly #model: string;
  readonly #stopSequences: readonly string[];
  readonly #sequencer = new BlockSequencer();
  readonly #content: object[] = [];
  #hasStarted = false;
  #hasCalledTool = false;

  constructor(model: string, stopSequences: readonly string[]) {
    this.#model = model;
    this.#stopSequences = stopSequences;
  }

  frames(event: GenerationEvent): string {
    const events = [...this.#opening(), ...this.#advance(event)];
    if (event.kind === "finish") {
      events.push(
        {
          type: "message_delta",
          delta: this.#stopOf(event),
          usage: usageBody(event.usage),
          kvfence: event.flow,
        },
        { type: "message_stop" },
      );
    }
    return events.map(namedFrame).join("");
  }

  errorFrame(error: GatewayError): string {
    return namedFrame(anthropicErrorBody(error));
  }

  whole(events: readonly GenerationEvent[]): object {
    const finish = events.at(-1);
    if (finish?.kind !== "finish") throw new Error("a whole reply ends with its finish");
    for (const event of events) this.#advance(event);
    return this.#message(finish);
  }

  #opening(): TypedEvent[] {
    if (this.#hasStarted) return [];
    this.#hasStarted = true;
    return [{ type: "message_start", message: this.#message() }];
  }

  /** Adds the event to the content, and returns the stream events that say so. */
  #advance(event: GenerationEvent): TypedEvent[] {
    if (event.kind === "toolCall") this.#hasCalledTool = true;
    return this.#sequencer.push(event).map((step) => this.#eventOf(step));
  }

  #eventOf(step: BlockStep): TypedEvent {
    const { block, index } = step;
    switch (step.kind) {
      case "open":
        return { type: "content_block_start", index, content_block: contentBlock(block, "") };
      case "delta":
        return { type: "content_block_delta", index, delta: contentDelta(block, step.text) };
      case "close":
        this.#content.push(contentBlock(block, block.text, step.isCutOff));
        return { type: "content_block_stop", index };
    }
  }

  #message(finish?: FinishEvent): object {
    return {
      id: this.#id,
      type: "message",
      role: "assistant",
      model: this.#model,
      content: [...this.#content],
      ...(finish ? this.#stopOf(finish) : stopFor(null)),
      usage: usageBody(finish?.usage),
      kvfence: finish?.flow,
    };
  }

  #stopOf({ reason, stopText }: FinishEvent): Stop {
    if (reason === "length") return stopFor("max_tokens");
    if (reason === "content_filter") return stopFor("refusal");
    // vLLM ends a call that tool_choice named with a plain `stop`.
    if (this.#hasCalledTool) return stopFor("tool_use");
    // An engine may also report a stop string of its template's.
    if (stopText !== undefined && this.#stopSequences.includes(stopText)) {
      return { stop_reason: "stop_sequence", stop_sequence: stopText };
    }
    return stopFor("end_turn");
  }
}

function stopFor(reason: string | null): Stop {
  return { stop_reason: reason, stop_sequence: null };
}

/** Where the cached count is unknown or withheld, `input_tokens` is the whole prompt. */
function usageBody({ promptTokens, outputTokens, cachedTokens }: Usage = NO_USAGE): object {
  return {
    input_tokens: promptTokens - (cachedTokens ?? 0),
    cache_read_input_tokens: cachedTokens ?? null,
    cache_creation_input_tokens: cachedTokens === undefined ? null : 0,
    output_tokens: outputTokens,
  };
}
