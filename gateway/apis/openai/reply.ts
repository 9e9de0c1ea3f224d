import type { GatewayError } from "../../core/errors.ts";
import type {
  FinishEvent,
  GenerationEvent,
  OutputEvent,
  TokenLogprob,
  Usage,
} from "../../core/events.ts";
import type { Renderer } from "../api.ts";
import { freshId } from "../ids.ts";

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

/** The envelope that chat and text completions share. Subclasses write the choices. */
export abstract class OpenAiRenderer implements Renderer {
  readonly #id: string;
  readonly #created = Math.floor(Date.now() / 1000);
  readonly #names: Names;
  readonly #model: string;
  readonly #streamsUsage: boolean;
  #chunkOpening: string | undefined;

  constructor(names: Names, model: string, streamsUsage: boolean) {
    this.#id = freshId(`${names.idPrefix}-`);
    this.#names = names;
    this.#model = model;
    this.#streamsUsage = streamsUsage;
  }

  /** A choice for each chunk that this event gives. */
  protected abstract chunkChoices(event: GenerationEvent): object[];

  protected abstract wholeChoice(events: readonly GenerationEvent[], finish: FinishEvent): object;

  frames(event: GenerationEvent): string {
    // The envelope is the same for every chunk, so it is serialised once.
    this.#chunkOpening ??= `data: ${JSON.stringify(this.#body(this.#names.chunkObject)).slice(0, -1)}`;
    let frames = "";
    const flow = event.kind === "finish" && event.flow;
    const closing = flow ? `,"kvfence":${JSON.stringify(flow)}}\n\n` : "}\n\n";
    for (const choice of this.chunkChoices(event)) {
      frames += `${this.#chunkOpening},"choices":[${JSON.stringify(choice)}]${closing}`;
    }
    if (event.kind !== "finish") return frames;
    if (this.#streamsUsage && event.usage) {
      frames += frame(this.#body(this.#names.chunkObject, [], event.usage));
    }
    return `${frames}data: [DONE]\n\n`;
  }

  errorFrame(error: GatewayError): string {
    return frame(errorBody(error));
  }

  whole(events: readonly GenerationEvent[]): string {
    const finish = events.at(-1);
    if (finish?.kind !== "finish") throw new Error("a whole reply ends with its finish");
    const choices = [this.wholeChoice(events, finish)];
    return JSON.stringify(this.#body(this.#names.wholeObject, choices, finish.usage, finish.flow));
  }

  #body(object: string, choices?: readonly object[], usage?: Usage, flow?: object): object {
    return {
      id: this.#id,
      object,
      created: this.#created,
      model: this.#model,
      choices,
      usage: usage && usageBody(usage),
      kvfence: flow,
    };
  }
}

export function textIn(events: readonly GenerationEvent[], kind: OutputEvent["kind"]): string {
  return events.map((event) => (event.kind === kind ? event.text : "")).join("");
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
