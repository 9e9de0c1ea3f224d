import type { Priority } from "../../../proto/config/policies.ts";
import type { GatewayError } from "../../core/errors.ts";
import { type FinishEvent, type GenerationEvent, isCutOff, type Usage } from "../../core/events.ts";
import type { Renderer } from "../api.ts";
import { BlockSequencer, type BlockStep } from "../block-sequencer.ts";
import { namedFrame, type TypedEvent } from "../named-frame.ts";
import {
  base64RoomOf,
  FIELDS_BYTES,
  type Filler,
  fillingField,
  textRoomOf,
} from "../obfuscation.ts";
import { errorBody } from "../openai/reply.ts";
import { OPENAI_TIERS } from "../service-tier.ts";
import type { Transcript } from "./transcript.ts";

const SEQUENCE_DIGITS = 5;

export class ResponsesRenderer implements Renderer {
  priority?: Priority;
  readonly #createdAt = Math.floor(Date.now() / 1000);
  readonly #echo: object;
  readonly #transcript: Transcript;
  readonly #sequencer = new BlockSequencer();
  readonly #output: object[] = [];
  /** The room that a filler gives to all of that output. */
  #outputRoomBytes = 0;
  #sequenceNumber = 0;

  /** `echo` holds the request's settings, which every response object repeats. */
  constructor(echo: object, transcript: Transcript) {
    this.#echo = echo;
    this.#transcript = transcript;
  }

  frames(event: GenerationEvent, filler?: Filler): string {
    let frames = this.#opening(filler);
    for (const step of this.#sequencer.push(event)) frames += this.#framesOf(step, filler);
    if (event.kind !== "finish") return frames;
    const ending = [this.#output, event.usage && usageBody(event.usage)];
    const filling = filler?.forValue(ending, FIELDS_BYTES + this.#outputRoomBytes);
    const last = { type: `response.${statusOf(event)}`, response: this.#response(event) };
    return frames + this.#frame(last, filler, filling);
  }

  /** The API documents the flat fields, but OpenAI's clients raise only for a nested `error`. Codex reads neither. */
  errorFrame(error: GatewayError, filler?: Filler): string {
    const { code, message, param = null } = error;
    const failure = { code: failureCodeOf(error), message };
    const report = { type: "error", code, message, param, ...errorBody(error) };
    const response = { ...this.#response(), status: "failed", error: failure };
    const filling = filler?.forValue([this.#output, failure], FIELDS_BYTES + this.#outputRoomBytes);
    return (
      this.#opening(filler) +
      this.#frame(report, filler, filler?.forValue(report, FIELDS_BYTES)) +
      this.#frame({ type: "response.failed", response }, filler, filling)
    );
  }

  whole(events: readonly GenerationEvent[]): string {
    const finish = events.at(-1);
    if (finish?.kind !== "finish") throw new Error("a whole reply ends with its finish");
    for (const event of events) {
      for (const step of this.#sequencer.push(event)) {
        if (step.kind === "close") this.#addToOutput(step);
      }
    }
    return JSON.stringify(this.#response(finish));
  }

  #opening(filler?: Filler): string {
    if (this.#sequenceNumber > 0) return "";
    const response = this.#response();
    return (
      this.#frame({ type: "response.created", response }, filler) +
      this.#frame({ type: "response.in_progress", response }, filler)
    );
  }

  #framesOf(step: BlockStep, filler?: Filler): string {
    const { block, index } = step;
    const item = this.#transcript.itemAt(index, block);
    const place = `,"item_id":"${item.id}","output_index":${index}`;
    let frames = "";

    if (step.kind === "delta") {
      for (const event of item.delta(step.text)) {
        frames += this.#frame(event, filler, filler?.forText(step.text, step.pieceCount), place);
      }
      return frames;
    }
    if (step.kind === "open") {
      const empty = { id: item.id, ...item.fields(), status: "in_progress" };
      const added = { type: "response.output_item.added", output_index: index, item: empty };
      frames = this.#frame(added, filler, block.name && filler?.forValue(empty, FIELDS_BYTES));
      for (const event of item.opening()) frames += this.#frame(event, filler, "", place);
      return frames;
    }
    const whole = this.#addToOutput(step);
    const roomBytes = FIELDS_BYTES + textRoomOf(block.pieceCount);
    // A reasoning item holds its text a second time.
    const itemRoomBytes =
      roomBytes + (block.kind === "reasoning" ? base64RoomOf(block.pieceCount) : 0);
    this.#outputRoomBytes += itemRoomBytes;
    for (const event of item.closing(block.text)) {
      frames += this.#frame(event, filler, filler?.forValue(event, roomBytes), place);
    }
    const done = { type: "response.output_item.done", output_index: index, item: whole };
    return frames + this.#frame(done, filler, filler?.forValue(whole, itemRoomBytes));
  }

  #addToOutput({ block, index, isCutOff }: BlockStep & { kind: "close" }): object {
    const item = this.#transcript.itemAt(index, block);
    const status = isCutOff ? "incomplete" : "completed";
    const whole = { id: item.id, ...item.fields(block.text), status };
    this.#output.push(whole);
    return whole;
  }

  #response(finish?: FinishEvent): object {
    return {
      id: this.#transcript.responseId,
      object: "response",
      created_at: this.#createdAt,
      status: finish ? statusOf(finish) : "in_progress",
      error: null,
      incomplete_details: finish ? incompleteDetails(finish) : null,
      ...this.#echo,
      service_tier: this.priority && OPENAI_TIERS[this.priority],
      store: this.#transcript.isStored,
      metadata: null,
      access_programs: null,
      output: [...this.#output],
      usage: finish?.usage ? usageBody(finish.usage) : null,
      kvfence: finish?.flow,
    };
  }

  /** Our fields are added to the event's JSON. Copying the event to add them costs far more. */
  #frame(event: TypedEvent, filler?: Filler, filling = "", place = ""): string {
    const number = this.#sequenceNumber++;
    // A number that gains a digit would set the reply's first tokens apart from the rest.
    const obfuscation = filler && filling + filler.forValue(number, SEQUENCE_DIGITS);
    return namedFrame(event, `${place}${fillingField(obfuscation)},"sequence_number":${number}`);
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
