import { BLOCK_TOKENS } from "../../proto/worker/settings.ts";
import { type PartShape, partCostMs, type StepLimit } from "./step-costs.ts";

/** Larger steps prefill no faster, and keep a new request waiting for longer. */
export const MAX_PREFILL_TOKENS = 128;
/** Beside running replies: their tokens then come about a third as fast as with no prefill at all. */
export const MIXED_PREFILL_TOKENS = 32;
/** The longest chunk that cannot be cut; see `tokensThatFit`. */
export const SMALLEST_CHUNK_TOKENS = BLOCK_TOKENS + 1;

/** Keeps account of what one step has taken on, against its limits in time and in prompt tokens. */
export class StepPlan {
  readonly #limit: StepLimit;
  #estimateMs: number;
  #prefillRoom: number;

  constructor(limit: StepLimit, hasDecodes: boolean) {
    this.#limit = limit;
    this.#estimateMs = limit.costs.stepMs;
    this.#prefillRoom = hasDecodes ? MIXED_PREFILL_TOKENS : MAX_PREFILL_TOKENS;
  }

  get estimateMs(): number {
    return this.#estimateMs;
  }

  get hasPrefillRoom(): boolean {
    return this.#prefillRoom >= BLOCK_TOKENS;
  }

  fits(part: PartShape): boolean {
    return this.#estimateMs + partCostMs(this.#limit.costs, part) <= this.#limit.roomMs;
  }

  /**
   * How much of a prompt the step can take: all that is left, whole blocks, or nothing. A last
   * token is never left over, since attention may round a lone token differently.
   */
  tokensThatFit(pending: PartShape): number {
    const wholeBlocks = Math.floor(this.#prefillRoom / BLOCK_TOKENS);
    for (let blocks = wholeBlocks; blocks > 0; blocks--) {
      const cut = blocks * BLOCK_TOKENS;
      const tokenCount = pending.tokenCount <= cut + 1 ? pending.tokenCount : cut;
      if (this.fits({ ...pending, tokenCount })) return tokenCount;
    }
    return 0;
  }

  addDecode(part: PartShape): void {
    this.#estimateMs += partCostMs(this.#limit.costs, part);
  }

  addPrefill(part: PartShape): void {
    this.#estimateMs += partCostMs(this.#limit.costs, part);
    this.#prefillRoom -= part.tokenCount;
  }
}
