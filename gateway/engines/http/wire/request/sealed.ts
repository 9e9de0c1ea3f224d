import type { AskedPooling } from "../../../../core/pooling.ts";
import type { Sharing } from "../../../replica.ts";

/** Every field of a request that a template could see, as the bytes that the engine is sent. */
export interface EncodedPrompt {
  readonly kind: "chat" | "text";
  readonly json: Buffer;
  /** The same bytes, where `json` would have to join them. */
  readonly pieces?: readonly Buffer[];
}

export interface PoolingTerms {
  readonly asked: AskedPooling;
  readonly timeoutMs: number;
  /** The most that its results may take once they are held. */
  readonly maxHeldBytes?: number;
}

/** What a mode makes of a request. */
export interface Contents {
  readonly prompt: EncodedPrompt;
  readonly salt?: string;
  readonly pluginTerms?: string;
  /** The plugin has said that vLLM can safely be given a priority. */
  readonly takesPriority?: boolean;
  /** The engine must compute it whole, and look for nothing like it in its cache. */
  readonly skipsCache?: boolean;
  /** What it was shown to open with, where other domains use the same namespace. */
  readonly opening?: {
    readonly tokenCount: number;
    readonly prompt?: object;
    readonly prefix?: object;
    readonly bestHitTokens?: number;
  };
  /** Its length according to the render route that proved it. */
  readonly renderedTokens?: number;
  /** Added to tools' names, and to be taken off the model's calls in this order. */
  readonly toolPrefixes?: readonly string[];
  /** Present if the prompt is to be embedded or reranked. */
  readonly pooling?: PoolingTerms;
  /** Absent if it reads nothing that other domains do. */
  readonly sharing?: Sharing;
  /** Asked just before it is sent, where a verdict that it rests on may be lost meanwhile. */
  stillHolds?(): boolean;
  /** Called if generation counts another number of tokens than `renderedTokens`. */
  onMiscount?(): void;
  /** Told the engine's own count of cached tokens, for a request that opens with shared text. */
  onPrefixHit?(cachedTokens: number): void;
}

declare const sealedBrand: unique symbol;

/** A prompt that carries its domain. An adapter sends nothing else, and only `modes/base` makes one. */
export type Sealed = Contents & { readonly [sealedBrand]: true };
