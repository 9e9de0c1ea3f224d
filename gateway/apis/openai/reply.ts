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
const LAST_FRAME = "data: [DONE]\n\n";

/** The envelope that chat and text completions share. Subclasses write a choice, with index 0. */
export abstract class OpenAiRenderer implements Renderer {
  priority?: Priority;
  readonly #id: string;
  readonly #created = Math.floor(Date.now() / 1000);
  readonly #names: Names;
  protected readonly settings: ReplySettings;
  #chunkOpening: string | undefined;
  /** Set on one of several choices, whose `lead` gives the envelope and ends the reply. */
  #among: { readonly lead: OpenAiRenderer; readonly index: number } | undefined;

  constructor(names: Names, settings: ReplySettings) {
    this.#id = freshId(`${names.idPrefix}-`);
    this.#names = names;
    this.settings = settings;
  }

  protected abstract chunksOf(event: GenerationEvent, filler?: Filler): Chunk[];

  protected abstract wholeChoice(events: readonly GenerationEvent[], finish: FinishEvent): object;

  asChoiceOf(lead: OpenAiRenderer, index: number): this {
    this.#among = { lead, index };
    return this;
  }

  frames(event: GenerationEvent, filler?: Filler): string {
    const among = this.#among;
    // The envelope is the same for every chunk, so it is serialised once.
    this.#chunkOpening ??= (among?.lead ?? this).#openingOfChunks();
    let frames = "";
    const flow = event.kind === "finish" && event.flow;
    const closing = flow ? `,"kvfence":${JSON.stringify(flow)}}\n\n` : "}\n\n";
    for (const { choice, obfuscation } of this.chunksOf(event, filler)) {
      const numbered = among ? choice.replace('"index":0', `"index":${among.index}`) : choice;
      frames += `${this.#chunkOpening}${numbered}]${fillingField(obfuscation)}${closing}`;
    }
    if (event.kind !== "finish" || among) return frames;
    return frames + this.closingFrames(event.usage, filler);
  }

  closingFrames(usage: Usage | undefined, filler?: Filler): string {
    if (!(this.settings.streamsUsage && usage)) return LAST_FRAME;
    const obfuscation = filler?.forValue(usageBody(usage), USAGE_BYTES);
    return frame({ ...this.#body(this.#names.chunkObject, [], usage), obfuscation }) + LAST_FRAME;
  }

  errorFrame(error: GatewayError, filler?: Filler): string {
    const body = errorBody(error);
    return frame({ ...body, obfuscation: filler?.forValue(body, FIELDS_BYTES) });
  }

  whole(events: readonly GenerationEvent[]): string {
    return JSON.stringify(this.body(events));
  }

  body(events: readonly GenerationEvent[]): object {
    const finish = finishOf(events);
    const choices = [this.wholeChoice(events, finish)];
    return this.#body(this.#names.wholeObject, choices, finish.usage, finish.flow);
  }

  /** All choices have seen the same data, so the first one's label stands for the reply. */
  bodyOfSeveral(
    renderers: readonly OpenAiRenderer[],
    replies: readonly (readonly GenerationEvent[])[],
    usage: Usage | undefined,
  ): object {
    const choices = replies.map((events, index) => {
      const finish = finishOf(events);
      return { ...renderers[index]?.wholeChoice(events, finish), index, kvfence: finish.flow };
    });
    const flows = choices.flatMap(({ kvfence }) => kvfence ?? []);
    const flow = flows[0] && { ...flows[0], rejected: flows.flatMap(({ rejected }) => rejected) };
    return this.#body(this.#names.wholeObject, choices, usage, flow);
  }

  #openingOfChunks(): string {
    return frame(this.#body(this.#names.chunkObject, [])).slice(0, -"]}\n\n".length);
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

function finishOf(events: readonly GenerationEvent[]): FinishEvent {
  const finish = events.at(-1);
  if (finish?.kind !== "finish") throw new Error("a whole reply ends with its finish");
  return finish;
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
