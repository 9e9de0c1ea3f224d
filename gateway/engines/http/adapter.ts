import type { HttpModel } from "../../../proto/config/models.ts";
import type { Signal } from "../../core/cancellation.ts";
import type { EventStream, GenerationEvent } from "../../core/events.ts";
import type { Sealed } from "../../isolation/sealing/seal.ts";
import type { EngineClient } from "./client.ts";
import { DIALECTS, type Dialect } from "./dialects.ts";
import { type Call, GenerationCall, type HealthWatcher } from "./generation-call.ts";
import { EngineRenderer } from "./renderer.ts";
import { generationFields, type Settings } from "./request-body.ts";
import { SlotPicker } from "./slot-picker.ts";

/** Two domains' markers can start alike, but a hit this far into one is its owner's. */
export const MARKER_NOISE_TOKENS = 6;

/** Speaks one engine's dialect. It takes only sealed prompts, and decides nothing about them. */
export class Adapter {
  readonly dialect: Dialect;
  readonly entry: HttpModel;
  readonly client: EngineClient;
  readonly renderer: EngineRenderer;
  readonly slots = new SlotPicker();

  constructor(entry: HttpModel, client: EngineClient) {
    this.dialect = DIALECTS[entry.engine];
    this.entry = entry;
    this.client = client;
    this.renderer = new EngineRenderer(entry, client);
  }

  /** The events must be read. */
  generate(
    sealed: Sealed,
    settings: Settings,
    signal: Signal,
    watcher?: HealthWatcher,
  ): EventStream {
    const pinned = sealed.skipsCache ? this.slots.take() : undefined;
    const call: Call = {
      prompt: sealed.prompt,
      fields: generationFields(this.dialect, sealed, settings, pinned?.slot),
      settings,
      mayRefuseLimit: this.dialect.refusesLongLimits,
      amend: amendmentFor(sealed),
      onClose: pinned?.release,
    };
    return new GenerationCall(this.client, call, signal, watcher).events;
  }
}

/** Takes what sealing added back out of a reply. It keeps no hold on the prompt. */
function amendmentFor({ toolPrefix, opening }: Sealed): Call["amend"] {
  if (opening === undefined || opening.prompt !== undefined) return undefined;
  return (event): GenerationEvent => {
    if (event.kind === "toolCall" && toolPrefix && event.name?.startsWith(toolPrefix)) {
      return { ...event, name: event.name.slice(toolPrefix.length) };
    }
    if (event.kind !== "finish" || !event.usage?.cachedTokens) return event;
    // How much of the template's own opening a slot held depends on the last caller who had it.
    const isOwnHit = event.usage.cachedTokens > opening.tokenCount + MARKER_NOISE_TOKENS;
    return isOwnHit ? event : { ...event, usage: { ...event.usage, cachedTokens: 0 } };
  };
}
