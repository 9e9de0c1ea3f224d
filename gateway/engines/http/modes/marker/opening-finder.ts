import { isDeepStrictEqual } from "node:util";
import type { ReasoningEffort } from "../../../../../proto/config/reasoning-efforts.ts";
import type { Signal } from "../../../../core/cancellation.ts";
import type { ChatInput, Tool } from "../../../../core/request.ts";
import type { PublicPrompt } from "../../../../isolation/public-prompts.ts";
import {
  FILLERS,
  type Outline,
  ownRequest,
  STAGES,
  STAND_IN_PROMPT,
} from "../../wire/request/own-requests.ts";
import { fitToTemplate, nearestEffort } from "../../wire/request/template-rules.ts";
import type { ModeParts, Unsealed } from "../base/mode.ts";
import { chatTagOf } from "../base/tags.ts";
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
import { markerFor, spellAt } from "./proof.ts";

/** One kind of request, and the positions that could suit it, in order of preference. */
interface Form {
  readonly name: string;
  readonly outline: Pick<Outline, "hasPrivateSystem" | "tools">;
  /** Registered tools that come before those of the outline. */
  readonly leadingTools?: readonly Tool[];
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
  if ((await renderer.spell(OWN_MARKER, signal)) === undefined) return NO_OPENINGS;

  const tools = { parts, signal };
  const byPartition = new Map<string, OpeningSet>();
  const unwrittenEfforts = prompts.length > 0 ? await effortsNotInOpenings(tools) : [];
  for (const prompt of prompts) {
    const efforts = prompt.efforts.map((effort) => nearestEffort(effort, rules));
    // A slot keeps only the later of two openings that part near their ends, so the usual one would go cold.
    const forms = publicForms(prompt).filter((form) => !(dialect.hasSlots && form.leadingTools));
    const set = await new SetFinder(tools, prompt).findAll(forms, efforts);
    const byEffort = new Map(set.byEffort);
    for (const effort of unwrittenEfforts) byEffort.set(effort, byEffort.get(undefined) ?? []);
    byPartition.set(prompt.partition, { positions: set.positions, byEffort });
  }
  if (dialect.hasSalt) return { byPartition };
  const template = await new SetFinder(tools, undefined).findAll(privateForms(), rules.efforts);
  return { byPartition, template };
}

/** For a probe. They are those of requests with no effort, and none is warm. */
export function findStandInOpenings(
  parts: ModeParts,
  prompt: PublicPrompt,
  signal: Signal,
): Promise<OpeningSet> {
  return new SetFinder({ parts, signal }, prompt).findAll(publicForms(prompt), []);
}

/** The efforts with which the template opens as it does with none. They need not be registered. */
async function effortsNotInOpenings(tools: FinderTools): Promise<ReasoningEffort[]> {
  const { efforts } = tools.parts.evidence.rules;
  const finder = new SetFinder(tools, STAND_IN_PROMPT);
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
    ...toolSets.map((leadingTools, index) => ({
      ...formWith(formOf(true, `${index}+`), "private", ["toolName"]),
      leadingTools,
    })),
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
  readonly signal: Signal;
}

/** Collects the openings of one public prompt, or of the template alone. */
class SetFinder {
  readonly #finder: OpeningFinder;
  readonly #prompt: Marking["prompt"];

  constructor({ parts, signal }: FinderTools, prompt: Marking["prompt"]) {
    this.#finder = new OpeningFinder(parts, signal);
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
        if (await this.#find(form, { stage }, position)) count++;
      }
      if (count > 0) (count === STAGES.length ? always : sometimes).push(position);
    }
    return [...always, ...sometimes];
  }

  /** Only those that callers will reach, since each takes room in the cache. */
  async #openingsOf(
    form: Form,
    positions: readonly Position[],
    effort: ReasoningEffort | undefined,
  ): Promise<Opening[]> {
    const openings: Opening[] = [];
    for (const stage of STAGES) {
      for (const position of positions) {
        const opening = await this.#find(form, { stage, effort }, position);
        if (opening !== undefined) openings.push(opening);
        // A request with a private end to its system message needs the other position.
        if (opening !== undefined && this.#prompt === undefined) break;
      }
    }
    return openings;
  }

  #find(
    { outline, leadingTools = [] }: Form,
    details: Pick<Outline, "stage" | "effort">,
    position: Position,
  ): Promise<Opening | undefined> {
    const prompt = this.#prompt;
    const hasPrivateSystem = outline.hasPrivateSystem || position === "afterPublic";
    const requestOf = (filler: string, publicText = prompt?.text): ChatInput => {
      const request = ownRequest({ ...outline, ...details, publicText, hasPrivateSystem }, filler);
      return { ...request, tools: [...leadingTools, ...request.tools] };
    };
    const marking = { position, prompt, toolIndex: leadingTools.length };
    return this.#finder.find(requestOf, marking, async (rendering) => {
      if (prompt === undefined || position !== "userStart") return true;
      // Some templates move the system text behind the first turn, which leaves it unshared.
      const withoutPrompt = await this.#finder.render(requestOf(FILLERS[0], FILLERS[1]), marking);
      return !withoutPrompt.startsWith(rendering);
    });
  }
}

/** Finds what the gateway's own requests render before a marker. It gives each such text one opening. */
export class OpeningFinder {
  readonly #parts: ModeParts;
  readonly #signal: Signal;
  readonly #own: Unsealed | undefined;
  readonly #found: Opening[] = [];

  /** An application's text is rendered in the domain of `own`, which has a marker that it cannot foresee. */
  constructor(parts: ModeParts, signal: Signal, own?: Unsealed) {
    this.#parts = parts;
    this.#signal = signal;
    this.#own = own;
  }

  /** What precedes a marker in this position, if that is the same whatever the filler. */
  async find(
    requestOf: (filler: string) => ChatInput,
    marking: Marking,
    accepts: (rendering: string, whole: string) => Promise<boolean>,
  ): Promise<Opening | undefined> {
    const { renderer } = this.#parts.adapter;
    const request = requestOf(FILLERS[0]);
    if (!hasPosition(request, marking) || !renderer.canRender(request)) return undefined;
    const spelling = await spellAt(this.#parts, marking, this.#markerAt(marking), this.#signal);
    if (spelling === undefined) return undefined;

    const whole = await this.render(request, marking);
    const known = provenOpening(whole, this.#found, spelling);
    if (known !== undefined || !whole.includes(spelling)) return known;

    const rendering = whole.slice(0, whole.indexOf(spelling));
    const other = await this.render(requestOf(FILLERS[1]), marking);
    if (!other.startsWith(rendering + spelling)) return undefined;
    if (!(await accepts(rendering, whole))) return undefined;

    const tokenCount = await renderer.tokensIn(rendering, this.#signal);
    const opening = { ...marking, rendering, tokenCount, request, warmUntilMs: 0 };
    this.#found.push(opening);
    return opening;
  }

  render(input: ChatInput, marking: Marking): Promise<string> {
    const { adapter, context, evidence } = this.#parts;
    const scope = { secret: context.secret, hasSalt: adapter.dialect.hasSalt };
    const marked = markedAt(input, marking, this.#markerAt(marking), scope);
    const own = this.#own;
    const options = own && { adapter: own.adapter, domainTag: chatTagOf(own, adapter.dialect) };
    return adapter.renderer.renderWhole(
      fitToTemplate(marked, evidence.rules),
      this.#signal,
      options,
    );
  }

  #markerAt(marking: Marking): string {
    return this.#own ? markerFor(this.#own, marking) : OWN_MARKER;
  }
}
