import type { Signal } from "../../../../core/cancellation.ts";
import type { ChatInput, JsonObject, TextInput } from "../../../../core/request.ts";

/** Every field of a request that a template could see, as the bytes that the engine is sent. */
export interface EncodedPrompt {
  readonly kind: "chat" | "text";
  readonly json: Buffer;
}

/** The start of a rendering, and a way to learn the length of the whole. */
export interface Rendered {
  readonly start: string;
  countTokens(): Promise<number>;
}

/**
 * An engine's own view of a request. A rendering is the final prompt in the engine's spelling, which
 * is text on one engine and token ids on another. Renderings are only searched and compared.
 */
export interface Renderer {
  encode(input: ChatInput | TextInput, extraFields?: JsonObject, adapter?: string): EncodedPrompt;
  /** False if the request has a field that the engine would use to generate but not to render. */
  canRender(input: ChatInput): boolean;
  /** At least the first `length` characters of the rendering, or nothing if the engine refuses. */
  render(prompt: EncodedPrompt, length: number, signal: Signal): Promise<string | undefined>;
  /** The same, for a prompt whose length is to be compared with what generation reports. */
  renderCounted(
    prompt: EncodedPrompt,
    length: number,
    signal: Signal,
  ): Promise<Rendered | undefined>;
  /** The part of a marker that names its owner, as a rendering would spell it. */
  spell(marker: string, signal: Signal): Promise<string | undefined>;
  tokensIn(rendering: string, signal: Signal): Promise<number>;
}
