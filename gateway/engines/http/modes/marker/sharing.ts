import { randomUUID } from "node:crypto";
import { GatewayError } from "../../../../core/errors.ts";
import type { ChatInput } from "../../../../core/request.ts";
import type { PublicPrompt } from "../../../../isolation/public-prompts.ts";
import {
  type Finding,
  fails,
  holds,
  NO_PUBLIC_PROMPTS,
  type PromptShare,
  type ShapeOutcome,
  type Verdict,
} from "../../../diagnosis.ts";
import { MISRENDERING, MISRENDERING_FIX, type Verifier } from "../../verifier.ts";
import { reasonOf } from "../../wire/client/engine-errors.ts";
import type { Adapter } from "../../wire/generation/adapter.ts";
import { fitToTemplate } from "../../wire/request/template-rules.ts";
import { domainNamed } from "../base/examiner.ts";
import { exampleRequests } from "../base/example-requests.ts";
import { measureShares } from "../base/prompt-shares.ts";
import { type Sealed, Sealer } from "../base/sealer.ts";
import { type Opening, openingsIn } from "./openings.ts";
import { allOpeningsOf } from "./survey.ts";

export interface SharingDiagnosis {
  readonly verdict: Verdict;
  readonly shapes: readonly ShapeOutcome[];
  readonly shares: readonly PromptShare[];
  readonly findings: readonly Finding[];
}

/** What `doctor` says of public prompts, on a replica whose survey, probes and warm-up have just run. */
export class SharingExamination {
  readonly #adapter: Adapter;
  readonly #verifier: Verifier;
  readonly #sealer: Sealer;
  readonly #signal: AbortSignal;

  constructor(adapter: Adapter, verifier: Verifier, signal: AbortSignal) {
    this.#adapter = adapter;
    this.#verifier = verifier;
    this.#sealer = new Sealer(adapter.renderer, verifier.rules);
    this.#signal = signal;
  }

  async run(hasPrompts: boolean, isIsolated: boolean): Promise<SharingDiagnosis> {
    const outcomes = isIsolated && this.#verifier.needsOpenings ? await this.#outcomes() : [];
    const shapes = outcomes.map(({ shape, outcome }) => ({ shape, outcome }));
    const findings = this.#shapeFindings(outcomes);
    if (!hasPrompts) return { verdict: NO_PUBLIC_PROMPTS, shapes, shares: [], findings };
    const obstacle = this.#obstacle(isIsolated);
    if (obstacle !== undefined) {
      const { how, fix } = obstacle;
      const problem = `Public prompts are not shared: ${how}.`;
      if (fix !== undefined) findings.unshift({ severity: "error", problem, fix });
      return { verdict: fails(how), shapes, shares: [], findings };
    }

    const shares: PromptShare[] = [];
    for (const prompt of this.#verifier.prompts) {
      shares.push(...(await this.#sharesOf(prompt)));
      findings.unshift(...(await this.#checkWarm(prompt)));
    }
    const verdict = findings.some(({ severity }) => severity === "error")
      ? fails("a prompt cannot be shared")
      : holds("marker after the public text, proved for each request");
    return { verdict, shapes, shares, findings };
  }

  /** Why no public prompt is shared, if none is. It has a fix unless it is what the config asks for. */
  #obstacle(isIsolated: boolean): Obstacle | undefined {
    const { dialect, entry } = this.#adapter;
    const { prompts, survey, trust } = this.#verifier;
    if (prompts.length === 0) {
      return { how: entry.cache === "none" ? "cache: none" : "publicMode: copy" };
    }
    if (!isIsolated) return { how: "it rests on P1" };

    if (this.#verifier.misrenders) return { how: MISRENDERING, fix: MISRENDERING_FIX };

    const orCopy = dialect.hasSalt ? ", or set publicMode: copy" : ", or register no public prompt";
    if (!allOpeningsOf(survey).some(({ prompt }) => prompt)) {
      return {
        how: "the engine rendered no request that opens with the system text",
        fix: `Let the gateway reach ${dialect.renderPath}, and use a template that writes the system text first${orCopy}.`,
      };
    }
    if (this.#verifier.evidence().canSharePublic) return undefined;
    return {
      how: `the marker did not pass its probe (${trust.resultOf("public")?.outcome})`,
      fix: `Turn off any reuse of cached chunks by position${orCopy}.`,
    };
  }

  #sharesOf(prompt: PublicPrompt): Promise<PromptShare[]> {
    return measureShares(prompt, async (input) => {
      const opening = (await this.#seal(input, prompt))?.opening;
      const fitted = fitToTemplate(input, this.#verifier.survey.rules);
      return {
        sharedTokens: opening?.prompt ? opening.tokenCount : 0,
        promptTokens: await this.#adapter.renderer.countTokens(fitted, this.#signal),
      };
    });
  }

  /** Sends the prompt's longest opening once more from a new domain, which should hit. */
  async #checkWarm({ name, partition }: PublicPrompt): Promise<Finding[]> {
    const { dialect } = this.#adapter;
    const { examiner, survey } = this.#verifier;
    const set = survey.publicOpenings.get(partition);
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
      const { cachedTokens } = await examiner.sendAsNewCaller(opening, "a", survey, this.#signal);
      if (cachedTokens !== undefined && cachedTokens < opening.tokenCount / 2) {
        const problem = `A new caller hit only ${cachedTokens} of ${opening.tokenCount} tokens on the public prompt ${name}.`;
        const fix = `A prompt shorter than a block is never shared. Otherwise: ${dialect.cacheFix}`;
        return [{ severity: "note", problem, fix }];
      }
      if (dialect.hasSlots && !(await examiner.outlivesNeighbour(opening, survey, this.#signal))) {
        const problem = `A conversation on ${name} loses its slot to the next caller.`;
        return [{ severity: "note", problem, fix: dialect.cacheFix }];
      }
      return [];
    } catch (error) {
      return cannotWarm(reasonOf(error));
    }
  }

  /** Puts each example through the same sealing and proof as a caller's request. */
  async #outcomes(): Promise<Outcome[]> {
    const { prompts } = this.#verifier;
    const prompt = prompts.find(({ toolSets }) => toolSets.length > 0) ?? prompts[0];
    const outcomes: Outcome[] = [];
    for (const [shape, input] of exampleRequests(prompt)) {
      const sealed = await this.#seal(input, prompt);
      const outcome = sealed === undefined ? "refused" : sealed.opening?.prompt ? "shared" : "copy";
      const isUnread = !this.#adapter.renderer.canRender(input);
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
  #seal(input: ChatInput, publicPrompt: PublicPrompt | undefined): Promise<Sealed | undefined> {
    const request = { input, extraFields: {}, domain: domainNamed(randomUUID()), publicPrompt };
    const evidence = this.#verifier.evidence();
    return this.#sealer.seal(request, evidence, this.#signal).catch((error) => {
      if (!(error instanceof GatewayError)) throw error;
      return undefined;
    });
  }
}

interface Obstacle {
  readonly how: string;
  readonly fix?: string;
}

interface Outcome extends ShapeOutcome {
  readonly isUncached: boolean;
  /** It has a field that the render route drops. */
  readonly isUnread: boolean;
}
