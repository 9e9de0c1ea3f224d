import { GatewayError } from "../core/errors.ts";
import type { Prefix } from "../isolation/prefixes/prefix.ts";

/** What one replica did to hold a prefix. No count depends on text that the prefix's audience may not read. */
export interface Holding {
  /** The tokens at its start that a reader will hit. */
  readonly sharedTokens: number;
  /** The prompt tokens that its warm-ups computed, which its tenant pays for. */
  readonly computedTokens: number;
}

/** An engine computed a prefix, and only then found that its tenant lacks the room. */
export class WastedWarmup extends GatewayError {
  constructor(
    message: string,
    readonly computedTokens: number,
  ) {
    super("prefix_does_not_fit", message);
  }
}

/** How one run of an engine keeps prefixes warm. An engine that has lost them gets a new holder. */
export interface PrefixHolder {
  /** The engine never evicts what it holds. Otherwise renewing a prefix means sending it again. */
  readonly pins: boolean;
  /** How soon each prefix must be renewed. */
  readonly renewalIntervalMs: number;
  /**
   * Resolves once all of the prefix is warm, and only then may a request hit it. On failure none of it is
   * held: `prefix_does_not_fit` means that its tenant lacks the room, and a 400 that the model cannot take it.
   */
  hold(prefix: Prefix, signal: AbortSignal): Promise<Holding>;
  /**
   * Extends the time of those that it holds, whichever gateway warmed them, and gives those by id.
   * One that is absent must be held afresh.
   */
  renew(prefixes: readonly Prefix[], signal: AbortSignal): Promise<ReadonlyMap<string, Holding>>;
  /** Where it does not pin: the ids of those that readers have missed since the last call. */
  takeEvicted?(): readonly string[];
  /** Once it resolves, no new request hits them. */
  release(prefixes: readonly Prefix[], signal: AbortSignal): Promise<void>;
}
