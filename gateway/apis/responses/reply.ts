import type { GatewayError } from "../../core/errors.ts";
import { type FinishEvent, type GenerationEvent, isCutOff, type Usage } from "../../core/events.ts";
import type { Renderer } from "../api.ts";
import { type Block, BlockSequencer, type BlockStep } from "../block-sequencer.ts";
import { freshId } from "../ids.ts";
import { namedFrame, type TypedEvent } from "../named-frame.ts";
import { errorBody } from "../openai/reply.ts";
import type { ClientTools } from "../tool-catalog.ts";
import { callItemOf } from "./call-items.ts";
import { type OutputItem, TEXT_ITEMS } from "./output-items.ts";

export class ResponsesRenderer implements Renderer {
  readonly #id = freshId("resp_");
  readonly #createdAt = Math.floor(Date.now() / 1000);
  readonly #echo: object;
  readonly #clientTools: ClientTools;
  readonly #sequencer = new BlockSequencer();
  readonly #items = new Map<Block, OutputItem>();
  readonly #output: object[] = [];
  #sequenceNumber = 0;

  /** `echo` holds the request's settings, which every response object repeats. */
  constructor(echo: object, clientTools: ClientTools) {
    this.#echo = echo;
    this.#clientTools = clientTools;
  }

  frames(event: GenerationEvent): string {
    const events = [...this.#opening(), ...this.#advance(event)];
    if (event.kind === "finish") {
      events.push({ type: `response.${statusOf(event)}`, response: this.#response(event) });
    }
    return events.map((each) => this.#frame(each)).join("");
  }

  /** The API documents the flat fields, but OpenAI's clients raise only for a nested `error`. Codex reads neither. */
  errorFrame(error: GatewayError): string {
    const { code, message, param = null } = error;
    const failure = { code: failureCodeOf(error), message };
    const events = [
      ...this.#opening(),
      { type: "error", code, message, param, ...errorBody(error) },
      {
        type: "response.failed",
        response: { ...this.#response(), status: "failed", error: failure },
      },
    ];
    return events.map((each) => this.#frame(each)).join("");
  }

  whole(events: readonly GenerationEvent[]): string {
    const finish = events.at(-1);
    if (finish?.kind !== "finish") throw new Error("a whole reply ends with its finish");
    for (const event of events) this.#advance(event);
    return JSON.stringify(this.#response(finish));
  }

  #opening(): TypedEvent[] {
    if (this.#sequenceNumber > 0) return [];
    const response = this.#response();
    return [
      { type: "response.created", response },
      { type: "response.in_progress", response },
    ];
  }

  /** Adds the event to the output, and returns the stream events that say so. */
  #advance(event: GenerationEvent): TypedEvent[] {
    return this.#sequencer.push(event).flatMap((step) => this.#eventsOf(step));
  }

  #eventsOf(step: BlockStep): TypedEvent[] {
    const { block, index } = step;
    const item = this.#items.get(block) ?? this.#itemOf(block);
    this.#items.set(block, item);
    const placed = (event: TypedEvent): TypedEvent => ({
      ...event,
      item_id: item.id,
      output_index: index,
    });

    if (step.kind === "delta") return item.delta(step.text).map(placed);
    if (step.kind === "open") {
      const empty = { id: item.id, ...item.fields(), status: "in_progress" };
      return [
        { type: "response.output_item.added", output_index: index, item: empty },
        ...item.opening().map(placed),
      ];
    }
    const status = step.isCutOff ? "incomplete" : "completed";
    const whole = { id: item.id, ...item.fields(block.text), status };
    this.#output.push(whole);
    return [
      ...item.closing(block.text).map(placed),
      { type: "response.output_item.done", output_index: index, item: whole },
    ];
  }

  #itemOf(block: Block): OutputItem {
    const { kind } = block;
    return kind === "toolCall" ? callItemOf(block, this.#clientTools) : TEXT_ITEMS[kind]();
  }

  #response(finish?: FinishEvent): object {
    return {
      id: this.#id,
      object: "response",
      created_at: this.#createdAt,
      status: finish ? statusOf(finish) : "in_progress",
      error: null,
      incomplete_details: finish ? incompleteDetails(finish) : null,
      ...this.#echo,
      store: false,
      metadata: null,
      access_programs: null,
      output: [...this.#output],
      usage: finish?.usage ? usageBody(finish.usage) : null,
      kvfence: finish?.flow,
    };
  }

  #frame(event: TypedEvent): string {
    return namedFrame({ ...event, sequence_number: this.#sequenceNumber++ });
  }
}

function statusOf(finish: FinishEvent): string {
  return isCutOff(finish) ? "incomplete" : "completed";
}

function incompleteDetails(finish: FinishEvent): object | null {
  if (!isCutOff(finish)) return null;
  return { reason: finish.reason === "length" ? "max_output_tokens" : "content_filter" };
}

/** A failed response takes only OpenAI's own codes. The `error` event before it has ours. */
function failureCodeOf({ code, status }: GatewayError): string {
  if (code === "context_length_exceeded") return code;
  if (status === 429) return "rate_limit_exceeded";
  return status < 500 ? "invalid_prompt" : "server_error";
}

/** This API requires every count, so one that is unknown or withheld is zero. */
function usageBody(usage: Usage): object {
  const { promptTokens, outputTokens, cachedTokens = 0, reasoningTokens = 0 } = usage;
  return {
    input_tokens: promptTokens,
    input_tokens_details: { cached_tokens: cachedTokens, cache_write_tokens: 0 },
    output_tokens: outputTokens,
    output_tokens_details: { reasoning_tokens: reasoningTokens },
    total_tokens: promptTokens + outputTokens,
  };
}
