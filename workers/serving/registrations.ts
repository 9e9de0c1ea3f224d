import type { Opening } from "../../kvcache/openings.ts";
import type { PrefixCache } from "../../kvcache/prefix-cache.ts";
import type { Registration__Output as Outcome } from "../../proto/worker/generated/kvfence/v1/Registration.ts";
import { Refusal } from "../../proto/worker/refusal.ts";
import type { Page } from "../onnx/kv-pool.ts";
import type { Prompt } from "../text/prompt-encoder.ts";
import { formsOf } from "./forms.ts";
import type { Generator, Sender } from "./generator.ts";

const MAX_RETRIES = 3;

/** A public prompt or a prefix, as a gateway asks for it. */
export interface Wanted extends Omit<Opening, "tokens"> {
  readonly prompt: Prompt;
  readonly ttlMs: number;
}

interface Registration {
  /** One for each form. */
  readonly openingIds: readonly string[];
  readonly shareableTokens: number;
  readonly pinnedTokens: number;
  /** The room that the cache had left after pinning it. */
  readonly roomBlocks: number;
  lapsesAtMs: number;
}

/** Computes what gateways register, and keeps it pinned for as long as they renew it. */
export class Registrations {
  readonly #cache: PrefixCache<Page>;
  readonly #generator: Generator;
  readonly #byId = new Map<string, Registration>();
  #serial = 0;

  constructor(cache: PrefixCache<Page>, generator: Generator) {
    this.#cache = cache;
    this.#generator = generator;
  }

  /** Grows whenever there is more that a public prompt could take. */
  get #roomBlocks(): number {
    const { freeBlocks, idleBlocks, reservedBlocks } = this.#cache.stats();
    return freeBlocks + idleBlocks - reservedBlocks;
  }

  /** Extends the time of one that is held, unless only part of it fitted and there is more room now. */
  renew(id: string, ttlMs: number): Outcome | undefined {
    const held = this.#byId.get(id);
    if (!held?.openingIds.every((each) => this.#cache.openings.holds(each))) return undefined;
    const { shareableTokens, pinnedTokens } = held;
    if (pinnedTokens < shareableTokens && this.#roomBlocks > held.roomBlocks) return undefined;
    held.lapsesAtMs = performance.now() + ttlMs;
    return { shareableTokens, pinnedTokens, computedTokens: 0 };
  }

  /** Pins every form or none, in its sender's turn. */
  register(wanted: Wanted, sender: Sender): Promise<Outcome> {
    const { lane, path, signal } = sender;
    return lane.places.run(path, signal, async () => {
      const encode = (prompt: Prompt): Promise<number[]> => lane.text.encode(path, prompt, signal);
      // The gateway registers each list of tools of a public prompt, and its usual form is enough.
      const forms = await formsOf(wanted.prompt, encode, wanted.allowsPart ? "usual" : "all");
      const openings = forms.map((tokens) => {
        const wholeTokens = tokens.length - (tokens.length % this.#cache.blockTokens);
        return { ...wanted, id: String(this.#serial++), tokens: tokens.slice(0, wholeTokens) };
      });
      const openingIds = openings.map(({ id }) => id);
      try {
        const outcome = await this.#pinAll(openings, sender);
        this.release(wanted.id);
        const lapsesAtMs = performance.now() + wanted.ttlMs;
        this.#byId.set(wanted.id, {
          ...outcome,
          openingIds,
          lapsesAtMs,
          roomBlocks: this.#roomBlocks,
        });
        return outcome;
      } catch (error) {
        this.#unpin(openingIds);
        // A cancelled call leaves alone what another gateway has registered meanwhile.
        if (error instanceof Refusal && error.code === "prefix_does_not_fit")
          this.release(wanted.id);
        throw error;
      }
    });
  }

  release(id: string): void {
    this.#unpin(this.#byId.get(id)?.openingIds ?? []);
    this.#byId.delete(id);
  }

  dropLapsed(nowMs: number): void {
    for (const [id, { lapsesAtMs }] of this.#byId) if (nowMs >= lapsesAtMs) this.release(id);
  }

  /** The lengths are those of the first form, which is the usual one. */
  async #pinAll(openings: readonly Opening[], sender: Sender): Promise<Outcome> {
    if (!this.#cache.openings.fitTogether(openings)) throw doesNotFit();
    let usual: Outcome | undefined;
    let computedTokens = 0;
    for (const opening of openings) {
      const outcome = await this.#pin(opening, sender);
      usual ??= outcome;
      computedTokens += outcome.computedTokens;
    }
    return { shareableTokens: 0, pinnedTokens: 0, ...usual, computedTokens };
  }

  /** The blocks are computed outside the cache and enter it at once, so nobody sees half of them. */
  async #pin(opening: Opening, sender: Sender, retriesLeft = MAX_RETRIES): Promise<Outcome> {
    const { openings, blockTokens } = this.#cache;
    const pin = (computedTokens: number, handOver: (blockIndex: number) => Page): Outcome => {
      const pinnedTokens = openings.pin(opening, performance.now(), handOver);
      if (pinnedTokens === undefined) throw doesNotFit();
      return { shareableTokens: opening.tokens.length, pinnedTokens, computedTokens };
    };
    const { fits, newBlocks } = openings.need(opening);
    if (!fits) throw doesNotFit();
    if (newBlocks === 0) return pin(0, neverComputed);

    const work = { prompt: [...opening.tokens], partition: this.#cache.warmupPartition(opening) };
    const outcome = await this.#generator.prefill(sender, work, (sequence) => {
      const hasLostLender = openings.need(opening).heldBlocks * blockTokens < sequence.cachedTokens;
      if (hasLostLender) return undefined;
      return pin(sequence.computedTokens, (blockIndex) => sequence.handOver(blockIndex));
    });
    if (outcome !== undefined) return outcome;
    // The blocks that it borrowed were dropped meanwhile, so it must compute them itself.
    if (retriesLeft > 0) return this.#pin(opening, sender, retriesLeft - 1);
    throw new Refusal("overloaded", "The prefixes that this one starts with keep changing.");
  }

  #unpin(openingIds: readonly string[]): void {
    for (const id of openingIds) this.#cache.openings.unpin(id, performance.now());
  }
}

function doesNotFit(): Refusal {
  return new Refusal(
    "prefix_does_not_fit",
    "The prefix does not fit in its share of the cache. Shorten it, delete another, or ask the operator for more room.",
  );
}

function neverComputed(): never {
  throw new Error("an opening that needs no new block was asked for one");
}
