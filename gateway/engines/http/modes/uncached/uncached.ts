import type { Signal } from "../../../../core/cancellation.ts";
import { GatewayError } from "../../../../core/errors.ts";
import { conversation } from "../../wire/request/own-requests.ts";
import type { EncodedPrompt, Sealed } from "../../wire/request/sealed.ts";
import type { IsolationMode, ModeParts, Probe, Sealing, Setback, Unsealed } from "../base/mode.ts";
import { probeOptionsOf } from "../base/probing.ts";
import { sealOwn } from "../base/sealer.ts";
import { domainMarkerOf } from "../base/tags.ts";
import { encode } from "../base/template.ts";
import { hasPosition, withMarker } from "../marker/positions.ts";
import { probeUncached, type Verdict } from "../probes/cache-probe.ts";

const MARKINGS = [{ position: "systemStart" }, { position: "userStart" }] as const;

/** Has llama.cpp compute a chat whole, where no marker can be proved to come before all its text. */
export class UncachedMode implements IsolationMode {
  readonly name = "uncached";
  readonly probes: readonly Probe[] = [
    { mechanism: "uncached", hasFallback: true, run: (_seal, signal) => this.#probe(signal) },
  ];
  readonly #parts: ModeParts;
  readonly #holds = (): boolean => this.#parts.evidence.holds("uncached");

  constructor(parts: ModeParts) {
    this.#parts = parts;
  }

  async seal(request: Unsealed, signal: Signal, setback?: Setback): Promise<Sealing> {
    const { input } = request;
    // A replica on which even a plain chat has no position for a marker is not worth serving.
    if (input.kind === "text" || request.probe === "chat" || !this.#holds()) return undefined;

    // It reads nothing, but what it leaves in its slot should not pass for another domain's.
    const marking = MARKINGS.find((each) => hasPosition(input, each));
    const marked = marking ? withMarker(input, marking, domainMarkerOf(request)) : input;
    const prompt = encode(this.#parts, request, marked);
    if (setback !== "busy") await this.#checkRenders(prompt, signal);
    return { prompt, skipsCache: true, stillHolds: this.#holds };
  }

  /** llama.cpp reports a template's refusal as its own failure, which clients would retry. */
  async #checkRenders(prompt: EncodedPrompt, signal: Signal): Promise<void> {
    const render = (): Promise<string | undefined> =>
      this.#parts.adapter.renderer.render(prompt, 0, signal).catch(() => "");
    // A passing fault looks like a refusal, so it takes two to count as one.
    if (((await render()) ?? (await render())) !== undefined) return;
    throw new GatewayError(
      "shape_not_isolable",
      "This model's chat template refuses this request. Check the order of its messages, its " +
        "tool calls and its schemas.",
    );
  }

  #probe(signal: AbortSignal): Promise<Verdict> {
    const { adapter, traffic, context } = this.#parts;
    const unmarked = (_domainName: string, text: string): Sealed =>
      sealOwn({ input: conversation(undefined, text), secret: context.secret }, ({ input }) => ({
        prompt: adapter.renderer.encode(input),
        skipsCache: true,
      }));
    return probeUncached(traffic.senderOf(unmarked, signal), probeOptionsOf(this.#parts));
  }
}
