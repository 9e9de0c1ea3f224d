import type { DomainId } from "../../../../../kvcache/domain.ts";
import { GatewayError, promptTooLong } from "../../../../core/errors.ts";
import { hasImages } from "../../../../core/request.ts";
import type { Job } from "../../../../isolation/job.ts";
import type { Prefix } from "../../../../isolation/prefixes/prefix.ts";
import { type Holding, type PrefixHolder, WastedWarmup } from "../../../prefix-holder.ts";
import { notReady } from "../../../replica.ts";
import { nearestEffort } from "../../wire/request/template-rules.ts";
import { readTemplateMark } from "../../wire/server/fingerprint.ts";
import type { ModeParts } from "../base/mode.ts";
import { chatTagOf } from "../base/tags.ts";
import { roomForCopiesOf } from "./adapters.ts";
import type { PinnedTokens } from "./client.ts";
import type { PluginLink } from "./link.ts";
import { factsIn, openingIdOf } from "./opening-ids.ts";
import { openingsOfPrefix } from "./prefix-openings.ts";
import type { PrefixProbe } from "./prefix-probe.ts";
import { partitionsOf } from "./terms.ts";

const TAG_LENGTH = 16;
/** No template has a part in a text completion. */
const TEXT_TAG = "text";

/** Keeps prefixes pinned in one run of the plugin. The plugin has the only record of what is held. */
export class PrefixPins implements PrefixHolder {
  readonly pins = true;
  readonly #parts: ModeParts;
  readonly #link: PluginLink;
  readonly #probe: PrefixProbe;
  /** Those that were whole when the plugin was last asked. */
  readonly #heldIds = new Set<string>();
  /** The operator's that did not fit even in the floors' room, which is not lent to them again. */
  readonly #oversizedIds = new Set<string>();
  #template: { readonly tag: string; readonly readAtMs: number } | undefined;

  constructor(parts: ModeParts, link: PluginLink, probe: PrefixProbe) {
    this.#parts = parts;
    this.#link = link;
    this.#probe = probe;
  }

  get renewalIntervalMs(): number {
    return this.#parts.adapter.entry.warmIntervalMs;
  }

  /** Whether the job starts with one that is pinned, and has nothing else that a template could put first. */
  shares({ request: { input }, readable }: Job): boolean {
    const { rules } = this.#parts.evidence;
    return readable.prefixes.some(({ id, input: start }) => {
      if (!this.#heldIds.has(id)) return false;
      if (input.kind === "text" || start.kind === "text") return true;
      const [asked, registered] = [input.reasoningEffort, start.reasoningEffort];
      const isSameEffort = nearestEffort(asked, rules) === nearestEffort(registered, rules);
      return isSameEffort && input.tools.length === start.tools.length && !hasImages(input);
    });
  }

  async hold(prefix: Prefix, signal: AbortSignal): Promise<Holding> {
    if (prefix.registrant) await this.#probe.require(signal);
    // It is read before the prefix is rendered, so a date that turns meanwhile shows at the next renewal.
    const tag = await this.#templateTagOf(prefix, signal);
    const earlier = await this.#pinsOf(prefix, signal);
    const adopted = this.#note(prefix, earlier, tag);
    if (adopted) return adopted;

    const openings = await this.#openingsOf(prefix, signal);
    const isOutdated = Object.keys(earlier).some((id) => factsIn(id).templateTag !== tag);
    if (isOutdated) await this.release([prefix], signal);

    let computedTokens = 0;
    let holding: Holding | undefined;
    const pin = async (): Promise<void> => {
      computedTokens += await this.#warm(prefix, openings, tag, signal);
      holding = this.#note(prefix, await this.#pinsOf(prefix, signal), tag);
      if (prefix.registrant === undefined) await this.#link.rereadStatus(signal);
    };
    try {
      await (prefix.registrant ? pin() : this.#pinForOperator(prefix, pin, signal));
      if (holding) return { ...holding, computedTokens };
      throw (await this.#link.rereadStatus(signal)) ? doesNotFit(computedTokens) : notReady();
    } catch (error) {
      // What a failed release leaves behind lapses, and only its own audience can read it until then.
      await this.release([prefix], new AbortController().signal).catch(() => {});
      throw error;
    }
  }

  async renew(prefixes: readonly Prefix[], signal: AbortSignal): Promise<Map<string, Holding>> {
    if (prefixes.some(({ registrant }) => registrant)) await this.#probe.require(signal);
    const groups = prefixes.map(({ id }) => id);
    const held = await this.#link.client.renew(groups, this.#link.pinTtlMs, signal);
    const holdings = new Map<string, Holding>();
    for (const prefix of prefixes) {
      const tag = await this.#templateTagOf(prefix, signal);
      const holding = this.#note(prefix, held.get(prefix.id) ?? {}, tag);
      if (holding) holdings.set(prefix.id, holding);
    }
    return holdings;
  }

  async release(prefixes: readonly Prefix[], signal: AbortSignal): Promise<void> {
    const groups = prefixes.map(({ id }) => id);
    for (const id of groups) this.#heldIds.delete(id);
    await this.#link.client.release(groups, signal);
    const hasOperators = prefixes.some(({ registrant }) => registrant === undefined);
    if (hasOperators && (await this.#link.rereadStatus(signal)))
      await this.#link.resetFloors(signal);
  }

  /** For a plugin that has been seen to show one audience another's. */
  async releaseAll(signal: AbortSignal): Promise<void> {
    await this.#link.client.release([...this.#heldIds], signal);
    this.#heldIds.clear();
  }

  /** The operator's text comes before the floors, as a public prompt does. An adapter's copy does not. */
  async #pinForOperator(
    { id, adapter }: Prefix,
    pin: () => Promise<void>,
    signal: AbortSignal,
  ): Promise<void> {
    await pin();
    const mayTakeFloors = adapter === undefined && !this.#oversizedIds.has(id);
    if (this.#heldIds.has(id) || !mayTakeFloors) return this.#link.resetFloors(signal);
    await this.#link.withoutFloors(pin, signal);
    if (!this.#heldIds.has(id)) this.#oversizedIds.add(id);
  }

  async #openingsOf(prefix: Prefix, signal: AbortSignal): Promise<number[][]> {
    const { adapter, evidence, context } = this.#parts;
    const { status } = this.#link;
    if (status === undefined) throw notReady();
    if (prefix.adapter !== undefined && status.adapterLoads === undefined) {
      throw notShareable("This model server's plugin cannot share a prefix under an adapter.");
    }
    // An engine that remembers tokenized chats must remember this one for its audience alone.
    const audience = { secret: context.secret, domain: prefix.audience.id as DomainId };
    const domainTag = chatTagOf(audience, adapter.dialect);
    const { blockTokens } = status;
    const given = { renderer: adapter.renderer, rules: evidence.rules, blockTokens, domainTag };
    const openings = await openingsOfPrefix(prefix.input, given, signal);
    if (openings === "refused") {
      throw notShareable(
        "The model server would not render this prefix. It may be longer than the model's context, " +
          "or the chat template may not take these messages.",
      );
    }
    if (openings.length === 0) {
      throw notShareable(
        `This model shares whole blocks of ${blockTokens} tokens, and its template puts less of this prefix than that before a request's own text.`,
      );
    }

    const longestTokens = Math.max(...openings.map(({ length }) => length));
    if (longestTokens >= (adapter.contextTokens ?? Number.POSITIVE_INFINITY)) throw promptTooLong();
    const isOperatorsCopy = prefix.adapter !== undefined && prefix.registrant === undefined;
    if (isOperatorsCopy && longestTokens > roomForCopiesOf(status)) throw doesNotFit();
    return openings;
  }

  /** Resolves with the tokens that the engine computed. */
  async #warm(
    { id: group, audience, within, adapter, registrant }: Prefix,
    openings: readonly (readonly number[])[],
    templateTag: string,
    signal: AbortSignal,
  ): Promise<number> {
    const link = this.#link;
    const partitions = partitionsOf(audience, within, adapter);
    const owner = registrant && link.ownerFor(registrant);
    let computedTokens = 0;
    for (const tokens of openings) {
      const opening = openingIdOf(group, tokens, { templateTag, openingCount: openings.length });
      const terms = { ...partitions, owner, warmup: { opening, group, ttlMs: link.pinTtlMs } };
      const newTokens = await link.client.warm(tokens, terms, adapter, signal);
      this.#parts.traffic.warmupTokens += newTokens;
      computedTokens += newTokens;
    }
    return computedTokens;
  }

  async #pinsOf({ id }: Prefix, signal: AbortSignal): Promise<PinnedTokens> {
    return (await this.#link.client.renew([id], this.#link.pinTtlMs, signal)).get(id) ?? {};
  }

  /** Nothing unless every opening that today's template gives it is pinned whole. */
  #note({ id }: Prefix, pinnedTokens: PinnedTokens, tag: string): Holding | undefined {
    const whole = Object.entries(pinnedTokens)
      .map(([openingId, pinned]) => ({ ...factsIn(openingId), pinned }))
      .filter(
        (each) => each.templateTag === tag && this.#link.isWhole(each.pinned, each.tokenCount),
      );
    if (whole[0] === undefined || whole.length < whole[0].openingCount) {
      this.#heldIds.delete(id);
      return undefined;
    }
    this.#heldIds.add(id);
    return { sharedTokens: Math.max(...whole.map(({ pinned }) => pinned)), computedTokens: 0 };
  }

  /** The health checks render samples only where there are public prompts, so this has its own. */
  async #templateTagOf({ input }: Prefix, signal: AbortSignal): Promise<string> {
    if (input.kind === "text") return TEXT_TAG;
    const { adapter, context } = this.#parts;
    const known = this.#template;
    const isFresh =
      known && context.clock.nowMs() - known.readAtMs < adapter.entry.healthIntervalMs;
    if (isFresh) return known.tag;
    const read = async (): Promise<string> =>
      (await readTemplateMark(adapter, signal)).slice(0, TAG_LENGTH);
    const tag = await read();
    // A passing fault looks like a new template, which would have every prefix computed again.
    if (tag !== known?.tag && tag !== (await read())) throw notReady();
    this.#template = { tag, readAtMs: context.clock.nowMs() };
    return tag;
  }
}

function notShareable(message: string): GatewayError {
  return new GatewayError("prefix_not_shareable", message);
}

function doesNotFit(computedTokens = 0): GatewayError {
  return new WastedWarmup(
    "This prefix does not fit in the room that its tenant has for prefixes. Shorten it, or delete another.",
    computedTokens,
  );
}
