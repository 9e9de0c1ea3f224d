import type { Priority } from "../../../proto/config/policies.ts";
import type { GatewayError } from "../../core/errors.ts";
import type { FinishEvent, GenerationEvent, Usage } from "../../core/events.ts";
import type { Renderer } from "../api.ts";
import { BlockSequencer, type BlockStep } from "../block-sequencer.ts";
import { freshId } from "../ids.ts";
import { namedFrame } from "../named-frame.ts";
import {
  base64RoomOf,
  FIELDS_BYTES,
  type Filler,
  fillingField,
  NAME_BYTES,
} from "../obfuscation.ts";
import { opaqueReasoning } from "../replayed-reasoning.ts";
import { ANTHROPIC_TIERS } from "../service-tier.ts";
import { contentDelta, emptyBlock, inputOf, wholeBlock } from "./content-blocks.ts";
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
  #hasStarted = false;

  constructor(model: string, stopSequences: readonly string[]) {
    this.#model = model;
    this.#stopSequences = stopSequences;
  }

  frames(event: GenerationEvent, filler?: Filler): string {
    let frames = this.#hasStarted ? "" : this.#opening(event);
    this.#hasStarted = true;
    for (const step of this.#sequencer.push(event)) frames += framesOf(step, filler);
    if (event.kind !== "finish") return frames;
    const ending = { delta: this.#stopOf(event), usage: usageBody(event.usage) };
    const obfuscation = filler?.forValue(ending, FIELDS_BYTES);
    frames += namedFrame({ type: "message_delta", ...ending, kvfence: event.flow, obfuscation });
    return frames + namedFrame({ type: "message_stop" });
  }

  errorFrame(error: GatewayError, filler?: Filler): string {
    const body = anthropicErrorBody(error);
    return namedFrame({ ...body, obfuscation: filler?.forValue(body, FIELDS_BYTES) });
  }

  whole(events: readonly GenerationEvent[]): string {
    const finish = events.at(-1);
    if (finish?.kind !== "finish") throw new Error("a whole reply ends with its finish");
    const content: string[] = [];
    for (const event of events) {
      for (const step of this.#sequencer.push(event)) {
        if (step.kind === "close") content.push(wholeBlock(step.block, step.isCutOff));
      }
    }
    const message = { ...this.#message(this.#stopOf(finish), finish.usage), kvfence: finish.flow };
    return `${JSON.stringify(message).slice(0, -1)},"content":[${content.join()}]}`;
  }

  #opening(first: GenerationEvent): string {
    const { promptTokens = 0 } = first.kind === "finish" ? (first.usage ?? {}) : first;
    const message = this.#message(stopFor(null), { promptTokens, outputTokens: 0 });
    return namedFrame({ type: "message_start", message: { ...message, content: [] } });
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

function framesOf(step: BlockStep, filler?: Filler): string {
  const { block, index } = step;
  if (step.kind === "delta") {
    const filling = filler?.forText(step.text, step.pieceCount);
    return deltaFrame(index, contentDelta(block, step.text), filling);
  }
  if (step.kind === "open") {
    const obfuscation = block.name && filler?.forValue(block.name, NAME_BYTES);
    const content_block = emptyBlock(block);
    return namedFrame({ type: "content_block_start", index, content_block, obfuscation });
  }
  // It throws for a call whose arguments are broken, which must not be shown as whole.
  if (block.kind === "toolCall") inputOf(block.text, step.isCutOff);
  const stop = namedFrame({ type: "content_block_stop", index });
  if (block.kind !== "reasoning") return stop;
  const signature = opaqueReasoning(block.text);
  const roomBytes = EMPTY_SIGNATURE_BYTES + base64RoomOf(block.pieceCount);
  const delta = JSON.stringify({ type: "signature_delta", signature });
  return deltaFrame(index, delta, filler?.forValue(signature, roomBytes)) + stop;
}

/** One goes with every token, so it is written out and not serialised. */
function deltaFrame(index: number, deltaJson: string, filling: string | undefined): string {
  const opening = 'event: content_block_delta\ndata: {"type":"content_block_delta","index":';
  return `${opening}${index},"delta":${deltaJson}${fillingField(filling)}}\n\n`;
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
