import type { Priority } from "../../../proto/config/policies.ts";
import type { GatewayError } from "../../core/errors.ts";
import { type FinishEvent, type GenerationEvent, isCutOff, type Usage } from "../../core/events.ts";
import type { Renderer } from "../api.ts";
import { type Block, BlockSequencer, type BlockStep } from "../block-sequencer.ts";
import { freshId } from "../ids.ts";
import { namedFrame, type TypedEvent } from "../named-frame.ts";
import { base64RoomOf, FIELDS_BYTES, type Filler, textRoomOf } from "../obfuscation.ts";
import { errorBody } from "../openai/reply.ts";
import { OPENAI_TIERS } from "../service-tier.ts";
import type { ClientTools } from "../tool-catalog.ts";
import { callItemOf } from "./call-items.ts";
import { type OutputItem, TEXT_ITEMS } from "./output-items.ts";

const SEQUENCE_DIGITS = 5;

export class ResponsesRenderer implements Renderer {
  priority?: Priority;
  readonly #id = freshId("resp_");
  readonly #createdAt = Math.floor(Date.now() / 1000);
  readonly #echo: object;
  readonly #clientTools: ClientTools;
  readonly #sequencer = new BlockSequencer();
  readonly #items = new Map<Block, OutputItem>();
  readonly #output: object[] = [];
  /** The room that a filler gives to all of that output. */
  #outputRoomBytes = 0;
  #sequenceNumber = 0;

  /** `echo` holds the request's settings, which every response object repeats. */
  constructor(echo: object, clientTools: ClientTools) {
    this.#echo = echo;
    this.#clientTools = clientTools;
  }

  frames(event: GenerationEvent, filler?: Filler): string {
    const events = [...this.#opening(), ...this.#advance(event, filler)];
    if (event.kind === "finish") {
      const type = `response.${statusOf(event)}`;
      const ending = [this.#output, event.usage && usageBody(event.usage)];
      const obfuscation = filler?.forValue(ending, FIELDS_BYTES + this.#outputRoomBytes);
      events.push({ type, response: this.#response(event), obfuscation });
    }
    return events.map((each) => this.#frame(each, filler)).join("");
  }

  /** The API documents the flat fields, but OpenAI's clients raise only for a nested `error`. Codex reads neither. */
  errorFrame(error: GatewayError, filler?: Filler): string {
    const { code, message, param = null } = error;
    const failure = { code: failureCodeOf(error), message };
    const report = { type: "error", code, message, param, ...errorBody(error) };
    const ending = [this.#output, failure];
    const events = [
      ...this.#opening(),
      { ...report, obfuscation: filler?.forValue(report, FIELDS_BYTES) },
      {
        type: "response.failed",
        response: { ...this.#response(), status: "failed", error: failure },
        obfuscation: filler?.forValue(ending, FIELDS_BYTES + this.#outputRoomBytes),
      },
    ];
    return events.map((each) => this.#frame(each, filler)).join("");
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
  #advance(event: GenerationEvent, filler?: Filler): TypedEvent[] {
    return this.#sequencer.push(event).flatMap((step) => this.#eventsOf(step, filler));
  }

  #eventsOf(step: BlockStep, filler?: Filler): TypedEvent[] {
    const { block, index } = step;
    const item = this.#items.get(block) ?? this.#itemOf(block);
    this.#items.set(block, item);
    const placed = (event: TypedEvent, obfuscation?: string): TypedEvent => ({
      ...event,
      item_id: item.id,
      output_index: index,
      obfuscation,
    });

    if (step.kind === "delta") {
      const { text, pieceCount } = step;
      return item.delta(text).map((event) => placed(event, filler?.forText(text, pieceCount)));
    }
    if (step.kind === "open") {
      const empty = { id: item.id, ...item.fields(), status: "in_progress" };
      const obfuscation = block.name && filler?.forValue(empty, FIELDS_BYTES);
      return [
        { type: "response.output_item.added", output_index: index, item: empty, obfuscation },
        ...item.opening().map((event) => placed(event)),
      ];
    }
    const status = step.isCutOff ? "incomplete" : "completed";
    const whole = { id: item.id, ...item.fields(block.text), status };
    this.#output.push(whole);
    const roomBytes = FIELDS_BYTES + textRoomOf(block.pieceCount);
    // A reasoning item holds its text a second time.
    const itemRoomBytes =
      roomBytes + (block.kind === "reasoning" ? base64RoomOf(block.pieceCount) : 0);
    this.#outputRoomBytes += itemRoomBytes;
    const obfuscation = filler?.forValue(whole, itemRoomBytes);
    return [
      ...item.closing(block.text).map((event) => placed(event, filler?.forValue(event, roomBytes))),
      { type: "response.output_item.done", output_index: index, item: whole, obfuscation },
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
      service_tier: this.priority && OPENAI_TIERS[this.priority],
      store: false,
      metadata: null,
      access_programs: null,
      output: [...this.#output],
      usage: finish?.usage ? usageBody(finish.usage) : null,
      kvfence: finish?.flow,
    };
  }

  #frame(event: TypedEvent, filler?: Filler): string {
    const number = this.#sequenceNumber++;
    // A number that gains a digit would set the reply's first tokens apart from the rest.
    const obfuscation =
      filler && `${event.obfuscation ?? ""}${filler.forValue(number, SEQUENCE_DIGITS)}`;
    return namedFrame({ ...event, obfuscation, sequence_number: number });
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
