import { randomUUID } from "node:crypto";
import { freshText } from "../../../../../proto/support/filler-text.ts";
import { GatewayError } from "../../../../core/errors.ts";
import type { ChatInput } from "../../../../core/request.ts";
import type { PublicPrompt } from "../../../../isolation/public-prompts.ts";
import {
  type Finding,
  fails,
  holds,
  type PromptShare,
  type ShapeOutcome,
} from "../../../assessment.ts";
import { reasonOf } from "../../wire/client/engine-errors.ts";
import { MARKER_NOISE_TOKENS } from "../../wire/generation/amendments.ts";
import type { Sealed } from "../../wire/request/sealed.ts";
import { fitToTemplate } from "../../wire/request/template-rules.ts";
import { exampleRequests } from "../base/example-requests.ts";
import { type ModeParts, type Seal, type SharingReport, shareablePrompts } from "../base/mode.ts";
import { ownUnsealed } from "../base/probing.ts";
import { measureShares } from "../base/prompt-shares.ts";
import { MISRENDERING, MISRENDERING_FIX, misrenders } from "./misrendering.ts";
import { hasPublicOpening, type Opening, type Openings, openingsIn } from "./openings.ts";
import { requestOn } from "./warm-up.ts";

interface Marker {
  readonly openings: Openings;
  readonly canSharePublic: boolean;
}

/** What `doctor` says of public prompts under the marker, on a replica whose first round has just run. */
export class SharingMeasurement {
  readonly #parts: ModeParts;
  readonly #marker: Marker;
  readonly #seal: Seal;
  readonly #signal: AbortSignal;

  constructor(parts: ModeParts, marker: Marker, seal: Seal, signal: AbortSignal) {
    this.#parts = parts;
    this.#marker = marker;
    this.#seal = seal;
    this.#signal = signal;
  }

  async run(isIsolated: boolean): Promise<SharingReport> {
    const prompts = shareablePrompts(this.#parts);
    const outcomes = isIsolated ? await this.#outcomes(prompts) : [];
    const shapes = outcomes.map(({ shape, outcome }) => ({ shape, outcome }));
    const findings = this.#shapeFindings(outcomes);
    if (prompts.length === 0) return { shapes, shares: [], findings };
    if (!isIsolated) return { claim: fails("it rests on P1"), shapes, shares: [], findings };
    const obstacle = this.#obstacle();
    if (obstacle !== undefined) {
      const { how, fix } = obstacle;
      findings.unshift({
        severity: "error",
        problem: `Public prompts are not shared: ${how}.`,
        fix,
      });
      return { claim: fails(how), shapes, shares: [], findings };
    }

    const shares: PromptShare[] = [];
    for (const prompt of prompts) {
      shares.push(...(await this.#sharesOf(prompt)));
      findings.unshift(...(await this.#checkWarm(prompt)));
    }
    const claim = findings.some(({ severity }) => severity === "error")
      ? fails("a prompt cannot be shared")
      : holds("marker after the public text, proved for each request");
    return { claim, shapes, shares, findings };
  }

  /** Why no public prompt is shared, if none is. */
  #obstacle(): { readonly how: string; readonly fix: string } | undefined {
    const { dialect } = this.#parts.adapter;
    if (misrenders(this.#parts)) return { how: MISRENDERING, fix: MISRENDERING_FIX };

    const orCopy = dialect.hasSalt ? ", or set publicMode: copy" : ", or register no public prompt";
    if (!hasPublicOpening(this.#marker.openings)) {
      return {
        how: "the engine rendered no request that opens with the system text",
        fix: `Let the gateway reach ${dialect.renderPath}, and use a template that writes the system text first${orCopy}.`,
      };
    }
    if (this.#marker.canSharePublic) return undefined;
    return {
      how: `the marker did not pass its probe (${this.#parts.evidence.trust.verdictOf("public")?.outcome})`,
      fix: `Turn off any reuse of cached chunks by position${orCopy}.`,
    };
  }

  #sharesOf(prompt: PublicPrompt): Promise<PromptShare[]> {
    return measureShares(prompt, async (input) => {
      const opening = (await this.#sealExample(input, prompt))?.opening;
      const fitted = fitToTemplate(input, this.#parts.evidence.rules);
      return {
        sharedTokens: opening?.prompt ? opening.tokenCount : 0,
        promptTokens: await this.#parts.adapter.renderer.countTokens(fitted, this.#signal),
      };
    });
  }

  /** Sends the prompt's longest opening once more from a new domain, which should hit. */
  async #checkWarm({ name, partition }: PublicPrompt): Promise<Finding[]> {
    const { dialect } = this.#parts.adapter;
    const set = this.#marker.openings.byPartition.get(partition);
    const opening = (set ? openingsIn(set) : []).reduce<Opening | undefined>(
      (longest, other) => (other.tokenCount > (longest?.tokenCount ?? 0) ? other : longest),
      undefined,
    );
    const cannotWarm = (reason: string): Finding[] => [
      {
        severity: "error",
        problem: `The public prompt ${name} cannot be warmed: ${reason}`,
        fix: "Shorten it, or raise the engine's context length.",
      },
    ];
    if (opening === undefined) return cannotWarm("the engine did not render it.");

    try {
      const cachedTokens = await this.#hitOn(opening, "a");
      if (cachedTokens !== undefined && cachedTokens < opening.tokenCount / 2) {
        const problem = `A new caller hit only ${cachedTokens} of ${opening.tokenCount} tokens on the public prompt ${name}.`;
        const fix = `A prompt shorter than a block is never shared. Otherwise: ${dialect.cacheFix}`;
        return [{ severity: "note", problem, fix }];
      }
      if (dialect.hasSlots && !(await this.#outlivesNeighbour(opening))) {
        const problem = `A conversation on ${name} loses its slot to the next caller.`;
        return [{ severity: "note", problem, fix: dialect.cacheFix }];
      }
      return [];
    } catch (error) {
      return cannotWarm(reasonOf(error));
    }
  }

  /** Whether a conversation on this opening is still cached after a neighbour has used it. */
  async #outlivesNeighbour(opening: Opening): Promise<boolean> {
    const text = freshText(Math.ceil(opening.tokenCount / 4));
    const owner = randomUUID();
    await this.#hitOn(opening, text, owner);
    await this.#hitOn(opening, text);
    const cachedTokens = await this.#hitOn(opening, text, owner);
    return cachedTokens === undefined || cachedTokens > opening.tokenCount + MARKER_NOISE_TOKENS;
  }

  async #hitOn(opening: Opening, text: string, domainName?: string): Promise<number | undefined> {
    const request = requestOn(this.#parts, opening, text, domainName);
    return (await this.#parts.traffic.send(request, this.#signal)).cachedTokens;
  }

  /** Puts each example through the same sealing and proof as a caller's request. */
  async #outcomes(prompts: readonly PublicPrompt[]): Promise<Outcome[]> {
    const prompt = prompts.find(({ toolSets }) => toolSets.length > 0) ?? prompts[0];
    const outcomes: Outcome[] = [];
    for (const [shape, input] of exampleRequests(prompt)) {
      const sealed = await this.#sealExample(input, prompt);
      const outcome = sealed === undefined ? "refused" : sealed.opening?.prompt ? "shared" : "copy";
      const isUnread = !this.#parts.adapter.renderer.canRender(input);
      outcomes.push({ shape, outcome, isUncached: sealed?.skipsCache ?? false, isUnread });
    }
    return outcomes;
  }

  #shapeFindings(outcomes: readonly Outcome[]): Finding[] {
    const findings: Finding[] = [];
    const note = (
      isAffected: (outcome: Outcome) => boolean,
      problem: string,
      fix: string,
    ): void => {
      const shapes = outcomes.filter(isAffected).map(({ shape }) => shape);
      if (shapes.length === 0) return;
      findings.push({ severity: "note", problem: `${problem}: ${shapes.join("; ")}.`, fix });
    };
    const isLost = ({ outcome }: Outcome): boolean =>
      outcome === "copy" && outcomes[0]?.outcome === "shared";
    note(
      (each) => isLost(each) && each.shape.includes("private tools"),
      "The template puts tool definitions before the system text, so nothing is shared for",
      "Register the tools with their public prompt, under tools:.",
    );
    note(
      (each) => isLost(each) && !each.isUnread && each.shape.startsWith("reasoning_effort"),
      "The template writes the effort before the system text, so nothing is shared for",
      "List those that callers use with their public prompt, under efforts:.",
    );
    note(
      (each) => isLost(each) && each.isUnread,
      "The engine's render route drops some fields, so nothing can be proved or shared for",
      "Start vLLM with --enable-scale-out, which adds a route that renders whole requests.",
    );
    note(
      ({ isUncached }) => isUncached,
      "The template puts caller text before any marker, so nothing is reused for",
      "If callers need these to be fast, give llama-server another --chat-template-file.",
    );
    return findings;
  }

  /** Nothing if it is refused. */
  #sealExample(
    input: ChatInput,
    publicPrompt: PublicPrompt | undefined,
  ): Promise<Sealed | undefined> {
    const request = { ...ownUnsealed(input, this.#parts.context.secret), publicPrompt };
    return this.#seal(request, this.#signal).catch((error) => {
      if (!(error instanceof GatewayError)) throw error;
      return undefined;
    });
  }
}

interface Outcome extends ShapeOutcome {
  readonly isUncached: boolean;
  /** It has a field that the render route drops. */
  readonly isUnread: boolean;
}
