import type { Priority } from "../../../proto/config/policies.ts";
import type { GatewayError } from "../../core/errors.ts";
import type { FinishEvent, GenerationEvent, Usage } from "../../core/events.ts";
import type { Renderer } from "../api.ts";
import { BlockSequencer, type BlockStep } from "../block-sequencer.ts";
import { freshId } from "../ids.ts";
import { namedFrame, type TypedEvent } from "../named-frame.ts";
import { base64RoomOf, FIELDS_BYTES, type Filler, NAME_BYTES } from "../obfuscation.ts";
import { opaqueReasoning } from "../replayed-reasoning.ts";
import { ANTHROPIC_TIERS } from "../service-tier.ts";
import { contentDelta, emptyBlock, wholeBlock } from "./content-blocks.ts";
import { anthropicErrorBody } from "./errors.ts";

/** Clients require numbers, and some engines give their counts only at the end, or not at all. */
const NO_USAGE: Usage = { promptTokens: 0, outputTokens: 0 };

/** Required by the SDKs' types, for features that the gateway lacks. */
const UNUSED_USAGE_FIELDS = {
  cache_creation: null,
  inference_geo: null,
  speed: null,
};

const EMPTY_SIGNATURE_BYTES = JSON.stringify(opaqueReasoning("")).length;

export class MessagesRenderer implements Renderer {
  priority?: Priority;
  readonly #id = freshId("msg_");
  readonly #model: string;
  readonly #stopSequences: readonly string[];
  readonly #sequencer = new BlockSequencer();
  /** Each block's JSON. */
  readonly #content: string[] = [];
  #hasStarted = false;

  constructor(model: string, stopSequences: readonly string[]) {
    this.#model = model;
    this.#stopSequences = stopSequences;
  }

  frames(event: GenerationEvent, filler?: Filler): string {
    const events = [...this.#opening(event), ...this.#advance(event, filler)];
    if (event.kind === "finish") {
      const ending = { delta: this.#stopOf(event), usage: usageBody(event.usage) };
      const obfuscation = filler?.forValue(ending, FIELDS_BYTES);
      events.push(
        { type: "message_delta", ...ending, kvfence: event.flow, obfuscation },
        { type: "message_stop" },
      );
    }
    return events.map(namedFrame).join("");
  }

  errorFrame(error: GatewayError, filler?: Filler): string {
    const body = anthropicErrorBody(error);
    return namedFrame({ ...body, obfuscation: filler?.forValue(body, FIELDS_BYTES) });
  }

  whole(events: readonly GenerationEvent[]): string {
    const finish = events.at(-1);
    if (finish?.kind !== "finish") throw new Error("a whole reply ends with its finish");
    for (const event of events) this.#advance(event);
    const message = { ...this.#message(this.#stopOf(finish), finish.usage), kvfence: finish.flow };
    return `${JSON.stringify(message).slice(0, -1)},"content":[${this.#content.join()}]}`;
  }

  #opening(first: GenerationEvent): TypedEvent[] {
    if (this.#hasStarted) return [];
    this.#hasStarted = true;
    const { promptTokens = 0 } = first.kind === "finish" ? (first.usage ?? {}) : first;
    const message = this.#message(stopFor(null), { promptTokens, outputTokens: 0 });
    return [{ type: "message_start", message: { ...message, content: [] } }];
  }

  /** Adds the event to the content, and returns the stream events that say so. */
  #advance(event: GenerationEvent, filler?: Filler): TypedEvent[] {
    return this.#sequencer.push(event).flatMap((step) => this.#eventsOf(step, filler));
  }

  #eventsOf(step: BlockStep, filler?: Filler): TypedEvent[] {
    const { block, index } = step;
    const adding = (delta: object, obfuscation?: string): TypedEvent => {
      return { type: "content_block_delta", index, delta, obfuscation };
    };
    if (step.kind === "delta")
      return [adding(contentDelta(block, step.text), filler?.forText(step.text, step.pieceCount))];
    if (step.kind === "open") {
      const obfuscation = block.name && filler?.forValue(block.name, NAME_BYTES);
      return [
        { type: "content_block_start", index, content_block: emptyBlock(block), obfuscation },
      ];
    }
    this.#content.push(wholeBlock(block, step.isCutOff));
    const stop = { type: "content_block_stop", index };
    if (block.kind !== "reasoning") return [stop];
    const signature = opaqueReasoning(block.text);
    const roomBytes = EMPTY_SIGNATURE_BYTES + base64RoomOf(block.pieceCount);
    return [
      adding({ type: "signature_delta", signature }, filler?.forValue(signature, roomBytes)),
      stop,
    ];
  }

  /** All but its content. */
  #message(stop: object, usage: Usage | undefined): object {
    return {
      id: this.#id,
      type: "message",
      role: "assistant",
      model: this.#model,
      diagnostics: null,
      ...stop,
      usage: {
        ...usageBody(usage),
        ...UNUSED_USAGE_FIELDS,
        service_tier: this.priority ? ANTHROPIC_TIERS[this.priority] : null,
      },
    };
  }

  #stopOf({ reason, stopText }: FinishEvent): object {
    if (reason === "length") return stopFor("max_tokens");
    if (reason === "content_filter") return stopFor("refusal");
    if (reason === "tool_calls") return stopFor("tool_use");
    // An engine may also report a stop string of its template's.
    if (stopText !== undefined && this.#stopSequences.includes(stopText)) {
      return stopFor("stop_sequence", stopText);
    }
    return stopFor("end_turn");
  }
}

function stopFor(reason: string | null, sequence: string | null = null): object {
  return { stop_reason: reason, stop_sequence: sequence, stop_details: null, container: null };
}

/** Where the cached count is unknown or withheld, `input_tokens` is the whole prompt. */
function usageBody(usage: Usage = NO_USAGE): object {
  const { promptTokens, outputTokens, cachedTokens, reasoningTokens } = usage;
  return {
    input_tokens: promptTokens - (cachedTokens ?? 0),
    cache_read_input_tokens: cachedTokens ?? null,
    cache_creation_input_tokens: cachedTokens === undefined ? null : 0,
    output_tokens: outputTokens,
    output_tokens_details:
      reasoningTokens === undefined ? null : { thinking_tokens: reasoningTokens },
    server_tool_use: null,
  };
}
