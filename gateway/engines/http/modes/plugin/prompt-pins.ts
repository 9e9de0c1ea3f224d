import { z } from "zod";
import { type ChatInput, hasImages } from "../../../../core/request.ts";
import { operatorAudience } from "../../../../isolation/prefixes/prefix.ts";
import type { PublicPrompt } from "../../../../isolation/public-prompts.ts";
import { reasonOf, StatusError } from "../../wire/client/engine-errors.ts";
import { NO_RULES, type TemplateRules } from "../../wire/request/template-rules.ts";
import { type ModeParts, shareablePrompts } from "../base/mode.ts";
import { copyFor, idUnder, type Pinnable, roomForCopiesOf } from "./adapters.ts";
import type { PluginLink } from "./link.ts";
import { findOpenings, formOf, type PromptOpenings, type TokenOpening } from "./openings.ts";
import { partitionsOf } from "./terms.ts";

const ID_LIST = z.array(z.string());

/** Keeps the operator's public prompts pinned in one replica's plugin. */
export class PromptPins {
  readonly #parts: ModeParts;
  readonly #link: PluginLink;
  #rules: TemplateRules = NO_RULES;
  /** By the prompt's `partition`. */
  #prompts: ReadonlyMap<string, PromptOpenings> = new Map();
  #pinnedTokens: ReadonlyMap<string, number> = new Map();
  /** The plugin's count of loads when the adapters were last warmed. */
  #warmedAdapterLoads: number | undefined;
  readonly #unsharedAdapters = new Set<string>();

  constructor(parts: ModeParts, link: PluginLink) {
    this.#parts = parts;
    this.#link = link;
  }

  /** The plugin drops an adapter's prompts when that is loaded again. */
  get hasColdAdapters(): boolean {
    const loads = this.#link.status?.adapterLoads;
    return this.#adapters.length > 0 && loads !== this.#warmedAdapterLoads;
  }

  forget(): void {
    this.#prompts = new Map();
    this.#pinnedTokens = new Map();
  }

  /** Finds what to pin. */
  async prepare(signal: AbortSignal): Promise<void> {
    const { status } = this.#link;
    if (status === undefined) return;
    const { adapter, evidence } = this.#parts;
    const { rules } = evidence;
    const given = { renderer: adapter.renderer, rules, blockTokens: status.blockTokens };
    const found = await findOpenings(shareablePrompts(this.#parts), given, signal);
    signal.throwIfAborted();
    this.#prompts = new Map(found.map((each) => [each.prompt.partition, each]));
    this.#rules = rules;
  }

  /** Pins the openings that are new, or pins and renews them all. */
  async warm(which: "new" | "all", signal: AbortSignal): Promise<void> {
    const link = this.#link;
    const wanted = this.#pinnables().filter(
      ({ opening }) => which === "all" || !this.#pinnedTokens.has(opening.id),
    );
    const before = link.status;
    if (wanted.length === 0 || before === undefined || !link.isPrepared) return;
    const cutShort = await this.#pin(wanted, "beside the floors", signal);
    if (which === "new" && cutShort.length > 0 && !this.#parts.context.isDoctor) {
      await link.withoutFloors(() => this.#pin(cutShort, "before the floors", signal), signal);
    } else if (link.status?.publicTokens !== before.publicTokens) {
      await link.resetFloors(signal);
    }

    for (const { prompt, opening } of which === "new" ? wanted : []) {
      if (this.isWhole(opening)) continue;
      const pinned = this.#pinnedTokens.get(opening.id) ?? 0;
      this.#parts.context.log.warn(
        { prompt: prompt.name, pinned, wanted: opening.tokens.length },
        `a public prompt does not fit; raise KVFENCE_KEPT_SHARE, or lower ${link.dialect.contextFlag}`,
      );
    }
  }

  /** Pins and renews each adapter's copies. They come after the base model's, and take no floor's room. */
  async warmAdapters(signal: AbortSignal): Promise<void> {
    const before = this.#link.status;
    this.#warmedAdapterLoads = before?.adapterLoads;
    if (this.#adapters.length === 0 || before === undefined || !this.#link.isPrepared) return;
    if (!(await this.#readPins(signal))) return;
    const warmAll = async (): Promise<[]> => {
      for (const adapter of this.#adapters) await this.#warmAdapter(adapter, signal);
      return [];
    };
    const subject = [this.#adapters, before.adapterLoads];
    await this.#warmOnce(subject, this.#pinnables(), warmAll, signal);
    if (await this.#readPins(signal)) await this.#link.resetFloors(signal);
  }

  shortestPinned(): PublicPrompt | undefined {
    return [...this.#prompts.values()]
      .filter(({ openings }) => openings[0] && this.isWhole(openings[0]))
      .map(({ prompt }) => prompt)
      .sort((left, right) => left.text.length - right.text.length)[0];
  }

  openingsOf({ partition }: PublicPrompt): readonly TokenOpening[] {
    return this.#prompts.get(partition)?.openings ?? [];
  }

  isWhole({ id, tokens }: TokenOpening): boolean {
    return this.#link.isWhole(this.#pinnedTokens.get(id) ?? 0, tokens.length);
  }

  /** Whether the template puts the pinned text of this prompt before all that is private here. */
  shares(prompt: PublicPrompt, input: ChatInput, adapter?: string): boolean {
    const form = formOf(prompt, input, this.#rules);
    const opening = this.#prompts.get(prompt.partition)?.byForm.get(form);
    if (opening === undefined || hasImages(input)) return false;
    return (this.#pinnedTokens.get(idUnder(adapter, opening.id)) ?? 0) > 0;
  }

  /** `doctor` takes no room for them on a server that is in service. */
  get #adapters(): readonly string[] {
    const { adapters = [], isDoctor } = this.#parts.context;
    return this.#link.status?.adapterLoads === undefined || isDoctor ? [] : adapters;
  }

  /** Shortest first, so that a small cache holds as many as it can. */
  #pinnables(): Pinnable[] {
    return [...this.#prompts.values()]
      .flatMap(({ prompt, openings }) => openings.map((opening) => ({ prompt, opening })))
      .sort((left, right) => left.opening.tokens.length - right.opening.tokens.length);
  }

  async #warmAdapter(adapter: string, signal: AbortSignal): Promise<void> {
    let reason: string | undefined;
    for (const copy of this.#pinnables().map((each) => copyFor(adapter, each))) {
      const isNew = !this.#pinnedTokens.has(copy.opening.id);
      if (isNew && copy.opening.tokens.length > roomForCopiesOf(this.#link.status)) {
        reason = "public prompts would fill over half of the kept share; raise KVFENCE_KEPT_SHARE";
        continue;
      }
      const refusal = await this.#warmOne(copy, signal);
      reason = refusal ?? reason;
      // The adapter is not loaded, or this opening and all after it are too long.
      if (refusal !== undefined) break;
      if (isNew && !(await this.#readPins(signal))) return;
    }
    if (reason === undefined) this.#unsharedAdapters.delete(adapter);
    if (reason === undefined || this.#unsharedAdapters.has(adapter)) return;
    this.#unsharedAdapters.add(adapter);
    this.#parts.context.log.warn({ adapter, reason }, "an adapter does not share every prompt");
  }

  /** Resolves with those that the model took, and that found too little room. */
  async #pin(wanted: readonly Pinnable[], stage: string, signal: AbortSignal): Promise<Pinnable[]> {
    const pinAll = async (): Promise<string[]> => {
      const refused: string[] = [];
      for (const each of wanted) {
        const reason = await this.#warmOne(each, signal);
        if (reason === undefined) continue;
        refused.push(each.opening.id);
        const facts = { prompt: each.prompt.name, reason };
        this.#parts.context.log.warn(facts, "a public prompt is not shared");
      }
      return refused;
    };
    const refused = await this.#warmOnce(stage, wanted, pinAll, signal);
    if (!(await this.#readPins(signal))) return [];
    return wanted.filter(({ opening }) => !refused.includes(opening.id) && !this.isWhole(opening));
  }

  /** One gateway pins for all. `run` resolves with the ids of the openings that the model refused. */
  async #warmOnce(
    purpose: unknown,
    wanted: readonly Pinnable[],
    run: () => Promise<string[]>,
    signal: AbortSignal,
  ): Promise<string[]> {
    const { adapter, checks } = this.#parts;
    const subject = ["pins", purpose, wanted.map(({ opening }) => opening.id)];
    const lifetimeMsOf = (): number => adapter.entry.warmIntervalMs;
    return (await checks.warm({ subject, schema: ID_LIST, lifetimeMsOf, run }, signal)).value;
  }

  /** False if the plugin has started afresh meanwhile. */
  async #readPins(signal: AbortSignal): Promise<boolean> {
    const pinnedTokens = await this.#link.client.pinnedTokens(signal);
    if (!(await this.#link.rereadStatus(signal))) return false;
    this.#pinnedTokens = pinnedTokens;
    return true;
  }

  /** Resolves with the reason if the model refuses it. */
  async #warmOne(
    { prompt, opening, adapter }: Pinnable,
    signal: AbortSignal,
  ): Promise<string | undefined> {
    const { client, pinTtlMs: ttlMs } = this.#link;
    const everyone = operatorAudience(this.#parts.context.secret);
    const partitions = partitionsOf(prompt.audience, [everyone], adapter);
    const terms = { ...partitions, warmup: { opening: opening.id, ttlMs } };
    try {
      const computedTokens = await client.warm(opening.tokens, terms, adapter, signal);
      this.#parts.traffic.warmupTokens += computedTokens;
      return undefined;
    } catch (error) {
      // A prompt that this model cannot take stays private text, which is the safer mode.
      if (!(error instanceof StatusError && error.isRefusal)) throw error;
      return reasonOf(error);
    }
  }
}
