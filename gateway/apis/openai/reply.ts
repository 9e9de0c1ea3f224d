import type { Priority } from "../../../proto/config/policies.ts";
import type { GatewayError } from "../../core/errors.ts";
import type {
  FinishEvent,
  GenerationEvent,
  OutputEvent,
  TokenLogprob,
  Usage,
} from "../../core/events.ts";
import type { Renderer } from "../api.ts";
import type { CommonFields } from "../common-fields.ts";
import { freshId } from "../ids.ts";
import { FIELDS_BYTES, type Filler, fillingField } from "../obfuscation.ts";
import { OPENAI_TIERS } from "../service-tier.ts";

const ERROR_TYPES = new Map([
  [401, "authentication_error"],
  [402, "insufficient_quota"],
  [429, "rate_limit_error"],
]);

export function errorBody({ status, code, message, param, rule }: GatewayError): { error: object } {
  const type =
    status >= 500 ? "server_error" : (ERROR_TYPES.get(status) ?? "invalid_request_error");
  return { error: { message, type, param: param ?? null, code, rule } };
}

interface Names {
  readonly idPrefix: string;
  readonly chunkObject: string;
  readonly wholeObject: string;
}

/** What a request decides about the form of its reply. */
export interface ReplySettings {
  readonly model: string;
  readonly streamsUsage: boolean;
  /** How many log probabilities each token comes with: its own, and its alternatives'. */
  readonly logprobCount: number;
}

export function replySettingsOf(fields: CommonFields, topLogprobs?: number): ReplySettings {
  return {
    model: fields.model,
    streamsUsage: fields.stream_options?.include_usage ?? false,
    logprobCount: topLogprobs === undefined ? 0 : 1 + topLogprobs,
  };
}

/** The JSON of one frame's choice, and the filler for it. */
export interface Chunk {
  readonly choice: string;
  readonly obfuscation?: string;
}

/** The longest finish reason, and its quotes. */
export const REASON_BYTES = 16;
const USAGE_BYTES = 192;

/** The envelope that chat and text completions share. Subclasses write the choices. */
export abstract class OpenAiRenderer implements Renderer {
  priority?: Priority;
  readonly #id: string;
  readonly #created = Math.floor(Date.now() / 1000);
  readonly #names: Names;
  protected readonly settings: ReplySettings;
  #chunkOpening: string | undefined;

  constructor(names: Names, settings: ReplySettings) {
    this.#id = freshId(`${names.idPrefix}-`);
    this.#names = names;
    this.settings = settings;
  }

  protected abstract chunksOf(event: GenerationEvent, filler?: Filler): Chunk[];

  protected abstract wholeChoice(events: readonly GenerationEvent[], finish: FinishEvent): object;

  frames(event: GenerationEvent, filler?: Filler): string {
    // The envelope is the same for every chunk, so it is serialised once.
    this.#chunkOpening ??= frame(this.#body(this.#names.chunkObject, [])).slice(
      0,
      -"]}\n\n".length,
    );
    let frames = "";
    const flow = event.kind === "finish" && event.flow;
    const closing = flow ? `,"kvfence":${JSON.stringify(flow)}}\n\n` : "}\n\n";
    for (const { choice, obfuscation } of this.chunksOf(event, filler)) {
      frames += `${this.#chunkOpening}${choice}]${fillingField(obfuscation)}${closing}`;
    }
    if (event.kind !== "finish") return frames;
    if (this.settings.streamsUsage && event.usage) {
      const obfuscation = filler?.forValue(usageBody(event.usage), USAGE_BYTES);
      frames += frame({ ...this.#body(this.#names.chunkObject, [], event.usage), obfuscation });
    }
    return `${frames}data: [DONE]\n\n`;
  }

  errorFrame(error: GatewayError, filler?: Filler): string {
    const body = errorBody(error);
    return frame({ ...body, obfuscation: filler?.forValue(body, FIELDS_BYTES) });
  }

  whole(events: readonly GenerationEvent[]): string {
    return JSON.stringify(this.body(events));
  }

  body(events: readonly GenerationEvent[]): object {
    const finish = events.at(-1);
    if (finish?.kind !== "finish") throw new Error("a whole reply ends with its finish");
    const choices = [this.wholeChoice(events, finish)];
    return this.#body(this.#names.wholeObject, choices, finish.usage, finish.flow);
  }

  #body(object: string, choices: readonly object[], usage?: Usage, flow?: object): object {
    return {
      id: this.#id,
      object,
      created: this.#created,
      model: this.settings.model,
      service_tier: this.priority && OPENAI_TIERS[this.priority],
      choices,
      usage: usage && usageBody(usage),
      kvfence: flow,
    };
  }
}

export function textIn(events: readonly GenerationEvent[], kind: OutputEvent["kind"]): string {
  let text = "";
  for (const event of events) if (event.kind === kind) text += event.text;
  return text;
}

export function logprobsIn(events: readonly GenerationEvent[]): TokenLogprob[] {
  const tokens: TokenLogprob[] = [];
  for (const event of events) {
    if (event.kind === "text") for (const token of event.logprobs ?? []) tokens.push(token);
  }
  return tokens;
}

function frame(body: object): string {
  return `data: ${JSON.stringify(body)}\n\n`;
}

function usageBody({ promptTokens, outputTokens, cachedTokens, reasoningTokens }: Usage): object {
  return {
    prompt_tokens: promptTokens,
    completion_tokens: outputTokens,
    total_tokens: promptTokens + outputTokens,
    prompt_tokens_details: cachedTokens === undefined ? undefined : { cached_tokens: cachedTokens },
    completion_tokens_details:
      reasoningTokens === undefined ? undefined : { reasoning_tokens: reasoningTokens },
  };
}
