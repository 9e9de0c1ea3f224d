import { markerOf } from "../../../../../kvcache/marker.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import type { EncodedPrompt } from "../../wire/request/sealed.ts";
import { fitToTemplate, learnRules, NO_RULES } from "../../wire/request/template-rules.ts";
import type { ModeParts, Unsealed } from "./mode.ts";
import { chatTagOf } from "./tags.ts";

/** The same on every gateway, so that all of them find the same openings. */
export const OWN_MARKER = markerOf("the gateway's own", []);

/** Finds the engine's best render route, and what its chat template refuses or drops. */
export async function learnTemplate(
  { adapter: { renderer, generates }, evidence }: ModeParts,
  signal: Signal,
): Promise<void> {
  if (!generates) return;
  await renderer.discover(signal);
  const spelling = await renderer.spell(OWN_MARKER, signal);
  const rules = spelling
    ? await learnRules(OWN_MARKER, async (input) =>
        (await renderer.renderWhole(input, signal)).includes(spelling),
      )
    : NO_RULES;
  signal.throwIfAborted();
  evidence.rules = rules;
}

/** The request's bytes, in a form that the template takes. `input` is what a mode has made of it. */
export function encode(
  { adapter, evidence }: ModeParts,
  request: Unsealed,
  input = request.input,
): EncodedPrompt {
  const fitted = input.kind === "chat" ? fitToTemplate(input, evidence.rules) : input;
  return adapter.renderer.encode(fitted, {
    extraFields: request.extraFields,
    adapter: request.adapter,
    domainTag: chatTagOf(request, adapter.dialect),
  });
}
