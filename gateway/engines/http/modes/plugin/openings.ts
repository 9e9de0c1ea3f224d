// Finds the token sequences to register. Safety does not rest on them: they come from the gateway's
// own requests, and the engine compares each caller's tokens with them.

import { isDeepStrictEqual } from "node:util";
import { commonLength } from "../../../../../kvcache/prefix-cache.ts";
import type { ReasoningEffort } from "../../../../../proto/config/reasoning-efforts.ts";
import { sha256Hex } from "../../../../../proto/support/bearer-token.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import type { ChatInput, TextInput } from "../../../../core/request.ts";
import { type PublicPrompt, toolSetIndexOf } from "../../../../isolation/public-prompts.ts";
import {
  FILLERS,
  type Outline,
  ownRequest,
  STAGES,
  STAND_IN_PROMPT,
} from "../../wire/request/own-requests.ts";
import type { Renderer } from "../../wire/request/renderer.ts";
import {
  fitToTemplate,
  nearestEffort,
  type TemplateRules,
} from "../../wire/request/template-rules.ts";

/** One way in which the template begins a request on a public prompt. */
export interface TokenOpening {
  readonly id: string;
  readonly tokens: readonly number[];
}

export interface PromptOpenings {
  readonly prompt: PublicPrompt;
  readonly openings: readonly TokenOpening[];
  /** By `formOf`. A form is absent if something private or unregistered precedes the text. */
  readonly byForm: ReadonlyMap<string, TokenOpening>;
}

export interface OpeningRules {
  readonly renderer: Renderer;
  readonly rules: TemplateRules;
  readonly blockTokens: number;
  /** For an application's text, on an engine that keeps tokenized chats. */
  readonly domainTag?: string;
}

type Effort = ReasoningEffort | undefined;
type Shape = Omit<Outline, "publicText" | "stage" | "hasPrivateSystem">;

const FIRST_TURN = { stage: "firstTurn", hasPrivateSystem: false } as const;
/** Templates move things about as a conversation goes on. The first is the commonest request. */
const VARIANTS = [
  ...STAGES.map((stage) => ({ ...FIRST_TURN, stage })),
  { ...FIRST_TURN, hasPrivateSystem: true },
];

export function formOf(
  prompt: PublicPrompt,
  { tools, reasoningEffort }: ChatInput,
  rules: TemplateRules,
): string {
  const toolSet = toolSetIndexOf(prompt, tools) ?? (tools.length > 0 ? "private" : "none");
  return formNamed(toolSet, nearestEffort(reasoningEffort, rules));
}

export async function findOpenings(
  prompts: readonly PublicPrompt[],
  given: OpeningRules,
  signal: Signal,
): Promise<PromptOpenings[]> {
  if (prompts.length === 0) return [];
  const finder = new Finder(given, signal);
  const unwrittenEfforts = await finder.unwrittenEfforts();
  const found: PromptOpenings[] = [];
  for (const prompt of prompts) found.push(await finder.openingsOf(prompt, unwrittenEfforts));
  return found;
}

function formNamed(toolSet: "none" | "private" | number, effort: Effort): string {
  return `${toolSet} ${effort}`;
}

class Finder {
  readonly #given: OpeningRules;
  readonly #signal: Signal;

  constructor(given: OpeningRules, signal: Signal) {
    this.#given = given;
    this.#signal = signal;
  }

  /** The efforts with which the template opens as it does with none. They need not be registered. */
  async unwrittenEfforts(): Promise<ReasoningEffort[]> {
    const outline = { ...FIRST_TURN, publicText: STAND_IN_PROMPT.text, tools: [] };
    const plain = await this.#fixedStart(outline);
    const efforts: ReasoningEffort[] = [];
    for (const effort of this.#given.rules.efforts) {
      const start = await this.#fixedStart({ ...outline, effort });
      if (isDeepStrictEqual(start, plain)) efforts.push(effort);
    }
    return efforts;
  }

  async openingsOf(prompt: PublicPrompt, unwritten: readonly Effort[]): Promise<PromptOpenings> {
    const registered = prompt.efforts.map((effort) => nearestEffort(effort, this.#given.rules));
    const toolSets = [
      ["none", []],
      ...prompt.toolSets.entries(),
      ["private", "private"],
    ] as const satisfies (readonly [unknown, Outline["tools"]])[];

    const openings = new Map<string, TokenOpening>();
    const byForm = new Map<string, TokenOpening>();
    for (const effort of new Set([undefined, ...registered])) {
      for (const [toolSet, tools] of toolSets) {
        const variants = await this.#variantsOf(prompt, { tools, effort });
        for (const variant of variants) openings.set(variant.id, variant);
        for (const alike of effort === undefined ? [effort, ...unwritten] : [effort]) {
          if (variants[0]) byForm.set(formNamed(toolSet, alike), variants[0]);
        }
      }
    }
    return { prompt, openings: [...openings.values()], byForm };
  }

  /** Only those that reach the registered text, and hold at least one block. */
  async #variantsOf({ text, partition }: PublicPrompt, shape: Shape): Promise<TokenOpening[]> {
    const { blockTokens } = this.#given;
    const otherText = { ...FIRST_TURN, ...shape, publicText: FILLERS[1] };
    const withoutText = await this.#tokensOf(ownRequest(otherText));
    const variants: TokenOpening[] = [];
    for (const variant of VARIANTS) {
      const tokens = await this.#fixedStart({ ...variant, ...shape, publicText: text });
      const wholeBlocks = tokens.slice(0, tokens.length - (tokens.length % blockTokens));
      if (commonLength(wholeBlocks, withoutText) === wholeBlocks.length) continue;
      variants.push({ id: sha256Hex(`${partition} ${wholeBlocks.join()}`), tokens });
    }
    return variants;
  }

  /** The tokens that such a request begins with, whatever its filler. */
  async #fixedStart(outline: Outline): Promise<number[]> {
    const one = await this.#tokensOf(ownRequest(outline, FILLERS[0]));
    const other = await this.#tokensOf(ownRequest(outline, FILLERS[1]));
    return one.slice(0, commonLength(one, other));
  }

  #tokensOf(input: ChatInput): Promise<number[]> {
    return tokensOf(input, this.#given, this.#signal);
  }
}

/** As generation would have them. None if the engine refuses, or its render route would drop a field. */
export async function tokensOf(
  input: ChatInput | TextInput,
  { renderer, rules, domainTag }: OpeningRules,
  signal: Signal,
): Promise<number[]> {
  if (input.kind === "text") return (await renderer.tokenizePrompt(input.text, signal)) ?? [];
  if (!renderer.canRender(input)) return [];
  const prompt = renderer.encode(fitToTemplate(input, rules), { domainTag });
  const rendering = await renderer.render(prompt, Number.POSITIVE_INFINITY, signal);
  return rendering?.match(/\d+/g)?.map(Number) ?? [];
}
