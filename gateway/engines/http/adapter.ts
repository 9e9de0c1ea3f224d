import { z } from "zod";
import type { HttpModel } from "../../../proto/config/models.ts";
import type { Signal } from "../../cancellation.ts";
import type { EventStream } from "../../events.ts";
import type { ChatInput, TextInput } from "../../request.ts";
import type { Sealed } from "../../sealing/seal.ts";
import type { EngineClient } from "./client.ts";
import { DIALECTS, type Dialect } from "./dialects.ts";
import { StatusError } from "./engine-errors.ts";
import { GenerationCall, type HealthWatcher } from "./generation-call.ts";
import { chatBody, generationBody, type Settings } from "./request-body.ts";

const textSchema = z.object({ prompt: z.string().optional(), text: z.string().optional() });
const tokensSchema = z.object({ tokens: z.array(z.int()) });

/** Speaks one engine's dialect. It takes only sealed prompts, and decides nothing about them. */
export class Adapter {
  readonly dialect: Dialect;
  readonly entry: HttpModel;
  readonly client: EngineClient;

  constructor(entry: HttpModel, client: EngineClient) {
    this.dialect = DIALECTS[entry.engine];
    this.entry = entry;
    this.client = client;
  }

  generate(
    sealed: Sealed,
    settings: Settings,
    signal: Signal,
    watcher?: HealthWatcher,
  ): EventStream {
    const call = {
      path: sealed.input.kind === "chat" ? "/v1/chat/completions" : "/v1/completions",
      body: generationBody(this.entry, sealed, settings),
      settings,
      mayRefuseLimit: this.entry.engine !== "llamacpp",
    };
    return new GenerationCall(this.client, call, signal, watcher).events;
  }

  /** The prompt that the engine makes of `input`, or nothing if it will not or cannot say. */
  async render(input: ChatInput, signal: AbortSignal): Promise<string | undefined> {
    const { detokenizePath } = this.dialect;
    let reply = await this.renderRaw(input, signal);
    if (detokenizePath !== undefined) {
      const tokens = tokensSchema.safeParse(reply).data?.tokens;
      const body = { model: this.entry.upstreamModel, tokens, skip_special_tokens: false };
      reply = tokens && (await this.askOptional(detokenizePath, body, signal));
    }
    const { prompt, text } = textSchema.safeParse(reply).data ?? {};
    return prompt ?? text;
  }

  async countTokens(
    input: ChatInput | TextInput,
    signal: AbortSignal,
  ): Promise<number | undefined> {
    const { renderPath, detokenizePath } = this.dialect;
    const rendersTokens = detokenizePath !== undefined;
    let reply: unknown;
    if (input.kind === "chat" && rendersTokens) {
      reply = await this.renderRaw(input, signal);
    } else {
      const text = input.kind === "text" ? input.text : await this.render(input, signal);
      if (text === undefined) return undefined;
      reply = rendersTokens
        ? await this.askOptional(
            renderPath,
            { model: this.entry.upstreamModel, prompt: text },
            signal,
          )
        : await this.askOptional("/tokenize", { content: text }, signal);
    }
    return tokensSchema.safeParse(reply).data?.tokens.length;
  }

  /** The render route's reply as it is, which is enough to tell whether the template has changed. */
  renderRaw(input: ChatInput, signal: AbortSignal): Promise<unknown> {
    return this.askOptional(this.dialect.renderPath, chatBody(this.entry, input), signal);
  }

  /** JSON from a route that the server may lack, or may refuse. Throws only if it is too busy to say. */
  async askOptional(path: string, body: object | undefined, signal: AbortSignal): Promise<unknown> {
    try {
      return JSON.parse(await this.client.text(path, body, signal));
    } catch (error) {
      // A template that raises an error gets a 400 from some engines and a 500 from others.
      const isRefusal =
        error instanceof StatusError && error.engineStatus <= 501 && error.code !== "overloaded";
      if (isRefusal || error instanceof SyntaxError) return undefined;
      throw error;
    }
  }
}
