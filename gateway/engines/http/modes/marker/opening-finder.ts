import { isDeepStrictEqual } from "node:util";
import type { ReasoningEffort } from "../../../../../proto/config/reasoning-efforts.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import type { ChatInput } from "../../../../core/request.ts";
import type { PublicPrompt } from "../../../../isolation/public-prompts.ts";
import {
  FILLERS,
  type Outline,
  ownRequest,
  STAGES,
  STAND_IN_PROMPT,
} from "../../wire/request/own-requests.ts";
import { fitToTemplate, nearestEffort } from "../../wire/request/template-rules.ts";
import type { ModeParts } from "../base/mode.ts";
import { OWN_MARKER } from "../base/template.ts";
import {
  formOf,
  NO_OPENINGS,
  type Opening,
  type OpeningSet,
  type Openings,
  provenOpening,
} from "./openings.ts";
import { hasPosition, type Marking, markedAt, type Position } from "./positions.ts";

/** One kind of request, and the positions that could suit it, in order of preference. */
interface Form {
  readonly name: string;
  readonly outline: Pick<Outline, "hasPrivateSystem" | "tools">;
  readonly positions: readonly Position[];
}

/** Renders the gateway's own requests, to learn how the template opens with each prompt and with none. */
export async function findOpenings(
  parts: ModeParts,
  prompts: readonly PublicPrompt[],
  signal: Signal,
): Promise<Openings> {
  const { renderer, dialect } = parts.adapter;
  const { rules } = parts.evidence;
  const spelling = await renderer.spell(OWN_MARKER, signal);
  if (spelling === undefined) return NO_OPENINGS;

  const tools = { parts, spelling, signal };
  const byPartition = new Map<string, OpeningSet>();
  const unwrittenEfforts = prompts.length > 0 ? await effortsNotInOpenings(tools) : [];
  for (const prompt of prompts) {
    const efforts = prompt.efforts.map((effort) => nearestEffort(effort, rules));
    const set = await new OpeningFinder(tools, prompt).findAll(publicForms(prompt), efforts);
    const byEffort = new Map(set.byEffort);
    for (const effort of unwrittenEfforts) byEffort.set(effort, byEffort.get(undefined) ?? []);
    byPartition.set(prompt.partition, { positions: set.positions, byEffort });
  }
  if (dialect.hasSalt) return { byPartition };
  const template = await new OpeningFinder(tools, undefined).findAll(privateForms(), rules.efforts);
  return { byPartition, template };
}

/** The efforts with which the template opens as it does with none. They need not be registered. */
async function effortsNotInOpenings(tools: FinderTools): Promise<ReasoningEffort[]> {
  const { efforts } = tools.parts.evidence.rules;
  const finder = new OpeningFinder(tools, STAND_IN_PROMPT);
  const { byEffort } = await finder.findAll(publicForms({ toolSets: [] }), efforts);
  return efforts.filter((effort) =>
    isDeepStrictEqual(byEffort.get(effort), byEffort.get(undefined)),
  );
}

/** Most templates write tools after the system text, so only a marker in the first turn follows both. */
function publicForms({ toolSets }: Pick<PublicPrompt, "toolSets">): Form[] {
  const formWith = (name: string, tools: Outline["tools"], positions: Position[]): Form => ({
    name,
    outline: { hasPrivateSystem: false, tools },
    positions,
  });
  return [
    formWith(formOf(true, "none"), [], ["afterPublic"]),
    formWith(formOf(true, "private"), "private", ["afterPublic"]),
    ...toolSets.map((tools, index) =>
      formWith(formOf(true, index), tools, ["userStart", "afterPublic"]),
    ),
  ];
}

function privateForms(): Form[] {
  return [true, false].flatMap((hasPrivateSystem) =>
    (["none", "private"] as const).map((tools) => ({
      name: formOf(hasPrivateSystem, tools),
      outline: { hasPrivateSystem, tools: tools === "none" ? [] : tools },
      positions: ["systemStart", "userStart", "newSystem", "toolName"] as const,
    })),
  );
}

interface FinderTools {
  readonly parts: ModeParts;
  /** Of `OWN_MARKER`. */
  readonly spelling: string;
  readonly signal: Signal;
}

/** Collects the openings of one public prompt, or of the template alone. */
class OpeningFinder {
  readonly #tools: FinderTools;
  readonly #prompt: Marking["prompt"];
  readonly #found: Opening[] = [];

  constructor(tools: FinderTools, prompt: Marking["prompt"]) {
    this.#tools = tools;
    this.#prompt = prompt;
  }

  async findAll(
    forms: readonly Form[],
    efforts: readonly (ReasoningEffort | undefined)[],
  ): Promise<OpeningSet> {
    const positions = new Map<string, Position[]>();
    for (const form of forms) positions.set(form.name, await this.#workingPositions(form));

    const byEffort = new Map<ReasoningEffort | undefined, Opening[]>();
    for (const effort of new Set([undefined, ...efforts])) {
      const openings: Opening[] = [];
      for (const form of forms) {
        openings.push(...(await this.#openingsOf(form, positions.get(form.name) ?? [], effort)));
      }
      byEffort.set(effort, [...new Set(openings)]);
    }
    return { positions, byEffort };
  }

  /** A position that works at every stage comes first, so that a conversation never has to change. */
  async #workingPositions(form: Form): Promise<Position[]> {
    const [always, sometimes]: [Position[], Position[]] = [[], []];
    for (const position of form.positions) {
      let count = 0;
      for (const stage of STAGES) {
        if (await this.#find({ ...form.outline, stage }, position)) count++;
      }
      if (count > 0) (count === STAGES.length ? always : sometimes).push(position);
    }
    return [...always, ...sometimes];
  }

  /** Only those that callers will reach, since each takes room in the cache. */
  async #openingsOf(
    { outline }: Form,
    positions: readonly Position[],
    effort: ReasoningEffort | undefined,
  ): Promise<Opening[]> {
    const openings: Opening[] = [];
    for (const stage of STAGES) {
      for (const position of positions) {
        const opening = await this.#find({ ...outline, stage, effort }, position);
        if (opening !== undefined) openings.push(opening);
        // A request with a private end to its system message needs the other position.
        if (opening !== undefined && this.#prompt === undefined) break;
      }
    }
    return openings;
  }

  /** What precedes a marker in this position, if that is the same whatever the filler. */
  async #find(
    partial: Omit<Outline, "publicText">,
    position: Position,
  ): Promise<Opening | undefined> {
    const { parts, spelling, signal } = this.#tools;
    const { renderer, dialect } = parts.adapter;
    const scope = { secret: parts.context.secret, hasSalt: dialect.hasSalt };
    const prompt = this.#prompt;
    const hasPrivateSystem = partial.hasPrivateSystem || position === "afterPublic";
    const outline = { ...partial, publicText: prompt?.text, hasPrivateSystem };
    const request = ownRequest(outline);
    if (!hasPosition(request, position) || !renderer.canRender(request)) return undefined;
    const renderMarked = (input: ChatInput): Promise<string> => {
      const marked = markedAt(input, { position, prompt }, OWN_MARKER, scope);
      return renderer.renderWhole(fitToTemplate(marked, parts.evidence.rules), signal);
    };

    const whole = await renderMarked(request);
    const known = provenOpening(whole, this.#found, spelling);
    if (known !== undefined || !whole.includes(spelling)) return known;

    const rendering = whole.slice(0, whole.indexOf(spelling));
    const other = await renderMarked(ownRequest(outline, FILLERS[1]));
    if (!other.startsWith(rendering + spelling)) return undefined;
    if (prompt !== undefined && position === "userStart") {
      // Some templates move the system text behind the first turn, which leaves it unshared.
      const otherText = { ...outline, publicText: FILLERS[1] };
      const withoutPrompt = await renderMarked(ownRequest(otherText));
      if (withoutPrompt.startsWith(rendering)) return undefined;
    }

    const tokenCount = await renderer.tokensIn(rendering, signal);
    const opening = { position, prompt, rendering, tokenCount, request, warmUntilMs: 0 };
    this.#found.push(opening);
    return opening;
  }
}
