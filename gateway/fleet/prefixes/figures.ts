import type { PrefixKeeper } from "./prefix-keeper.ts";
import type { Kept } from "./replica-prefixes.ts";
import { partyOf } from "./site.ts";
import { OPERATOR } from "./warmup-turns.ts";

/** Tokens can name any number of tenants. Those with the fewest prefixes share one row. */
const MAX_NAMED_TENANTS = 100;
const OTHER_TENANTS = "(others)";

/** The worst of a prefix's states on the replicas that are in service is its own, and comes last. */
export const PREFIX_STATES = ["warm", "cold", "does_not_fit"] as const;
type State = (typeof PREFIX_STATES)[number];

/** One tenant's prefixes on one model. They name no prefix. */
export interface PrefixFigures {
  readonly model: string;
  /** Empty for the operator's. */
  readonly tenant: string;
  readonly counts: Record<State, number>;
  /** Over all replicas. What prefixes have in common counts in each of them. */
  heldTokens: number;
  /** Computed on the present replicas, at this gateway's request. */
  warmupTokens: number;
}

interface Tally {
  readonly states: Map<string, State>;
  heldTokens: number;
  warmupTokens: number;
}

export function prefixFiguresOf({ replicas }: Pick<PrefixKeeper, "replicas">): PrefixFigures[] {
  const models = new Map<string, Map<string, Tally>>();
  for (const { model, kept } of replicas) {
    const tallies = models.get(model.name) ?? new Map<string, Tally>();
    models.set(model.name, tallies);
    const tallyOf = (party: string): Tally => {
      const tally = tallies.get(party) ?? { states: new Map(), heldTokens: 0, warmupTokens: 0 };
      tallies.set(party, tally);
      return tally;
    };
    const { isCurrent, isInService } = kept;
    for (const [party, tokens] of kept.warmupTokens) tallyOf(party).warmupTokens += tokens;
    for (const entry of isInService ? kept.all : []) {
      const tally = tallyOf(partyOf(entry.prefix));
      const { id } = entry.prefix;
      tally.states.set(id, worseOf(isCurrent ? stateOf(entry) : "cold", tally.states.get(id)));
      if (isCurrent) tally.heldTokens += entry.sharedTokens ?? 0;
    }
  }
  return [...models].flatMap(([model, tallies]) => rowsOf(model, tallies));
}

function stateOf({ sharedTokens, problem }: Kept): State {
  if (sharedTokens !== undefined) return "warm";
  return problem?.code === "prefix_does_not_fit" ? "does_not_fit" : "cold";
}

function worseOf(state: State, other: State = "warm"): State {
  return PREFIX_STATES.indexOf(state) > PREFIX_STATES.indexOf(other) ? state : other;
}

function rowsOf(model: string, tallies: ReadonlyMap<string, Tally>): PrefixFigures[] {
  const largestFirst = [...tallies].sort(
    ([, one], [, other]) => other.states.size - one.states.size,
  );
  const rows = new Map<string, PrefixFigures>();
  for (const [index, [party, tally]] of largestFirst.entries()) {
    const tenant = index < MAX_NAMED_TENANTS || party === OPERATOR ? party : OTHER_TENANTS;
    const counts = { warm: 0, cold: 0, does_not_fit: 0 };
    const row = rows.get(tenant) ?? { model, tenant, counts, heldTokens: 0, warmupTokens: 0 };
    rows.set(tenant, row);
    for (const state of tally.states.values()) row.counts[state]++;
    row.heldTokens += tally.heldTokens;
    row.warmupTokens += tally.warmupTokens;
  }
  return [...rows.values()];
}
