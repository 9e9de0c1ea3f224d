// Some engines refuse an output limit past the room that the prompt leaves. A chat with no limit fills
// that room. A text completion with none stops after 16 tokens, so it must be sent the exact number.

import type { Signal } from "../../../../core/cancellation.ts";
import { MAX_OUTPUT_TOKENS } from "../../../../core/request.ts";
import type { Dialect } from "../request/dialects.ts";
import type { Renderer } from "../request/renderer.ts";
import type { EncodedPrompt } from "../request/sealed.ts";
import type { Call } from "./generation-call.ts";

interface Server {
  readonly dialect: Dialect;
  readonly renderer: Renderer;
  readonly contextTokens: number | undefined;
  readonly entry: { readonly contextTokens?: number };
}

export function firstLimit(
  { dialect, contextTokens = Number.POSITIVE_INFINITY }: Server,
  kind: EncodedPrompt["kind"],
  asked: number | undefined,
): number | undefined {
  if (!dialect.refusesLongLimits) return asked;
  if (kind === "text") return Math.min(asked ?? MAX_OUTPUT_TOKENS, contextTokens - 1);
  return asked !== undefined && asked < contextTokens ? asked : undefined;
}

/** What it gives rejects with the refusal itself, if no lower limit would help or none can be found. */
export function refitterOf(
  server: Server,
  prompt: EncodedPrompt,
  refusedLimit: number | undefined,
  signal: Signal,
): Call["refitLimit"] {
  if (!server.dialect.refusesLongLimits) return undefined;
  if (prompt.kind === "chat") return async () => undefined;
  return async (refusal) => {
    const contextTokens =
      refusal.contextTokens ?? server.contextTokens ?? server.entry.contextTokens;
    if (contextTokens === undefined) throw refusal;
    const counted =
      refusal.promptTokens ?? server.renderer.countEncoded(prompt, signal).catch(() => undefined);
    const promptTokens = await counted;
    if (promptTokens === undefined) throw refusal;
    const room = contextTokens - promptTokens;
    if (room < 1 || room >= (refusedLimit ?? 0)) throw refusal;
    return room;
  };
}
