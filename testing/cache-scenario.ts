// Plays the steps of kvcache/scenarios on the prefix cache.
import { PrefixCache } from "../kvcache/prefix-cache.ts";

const tokensOf = (prompt) => Array.from(prompt, (letter) => letter.charCodeAt(0));

/** Returns a function that plays one step, and says what came of it. */
export function scenarioPlayer({ blocks, caps = {}, reserves = {} }) {
  let evicts = [];
  let nowMs = 0;
  const inFlight = new Map();
  const cache = new PrefixCache({
    model: "m",
    blockTokens: 1,
    capacityBlocks: blocks,
    idleTtlMs: 600_000,
    eviction: "fenced",
    onDrop: (name) => evicts.push(name),
  });
  const pathOf = (party) => party.split("/").map((_, at, all) => all.slice(0, at + 1).join("/"));
  const reserve = (sizes) =>
    cache.setReserves(
      Object.entries(sizes).map(([party, size]) => ({ path: pathOf(party), blocks: size })),
    );
  reserve(reserves);

  function ownerOf(domain, step) {
    const [id] = domain.split("#");
    const path = pathOf(id);
    const accounts = path.map((account) => ({ id: account, capBlocks: caps[account] ?? blocks }));
    const origin = { tags: [path[0]], revision: step.revision ?? 0 };
    return { domain, party: { id, accounts }, origin };
  }

  function start(domain, step) {
    const { prompt } = step;
    const partition = cache.partition(ownerOf(domain, step), [step.public ?? []].flat());
    const lease = partition.acquire(tokensOf(prompt), nowMs);
    const hits = lease.tokenCount;
    lease.extend(tokensOf(prompt), nowMs, (at) => `${domain} ${prompt.slice(0, at + 1)}`);
    if (step.send) lease.release(nowMs);
    else inFlight.set(domain, lease);
    return { hits };
  }

  function payerOf(step) {
    const { party, origin } = ownerOf(step.by, step);
    const [{ id, capBlocks }] = party.accounts;
    return { party, origin, allowance: { id, capBlocks: Math.floor(capBlocks / 2) } };
  }

  function register(step) {
    const { register: audience, prompt, within, by } = step;
    const opening = {
      id: `${audience} ${prompt}`,
      audience,
      within,
      tokens: tokensOf(prompt),
      payer: by && payerOf(step),
      allowsPart: !by,
    };
    const { heldBlocks } = cache.openings.need(opening);
    const nameOf = (at) => `${by ? audience : "public"} ${prompt.slice(0, at + 1)}`;
    const pins = cache.openings.pin(opening, nowMs, nameOf) ?? 0;
    return by ? { hits: heldBlocks, pins } : {};
  }

  function play(step) {
    if (step.send ?? step.start) return start(step.send ?? step.start, step);
    if (step.purge) return { frees: cache.purge([step.purge], step.revision) };
    if (step.reserves) reserve(step.reserves);
    if (step.finish) inFlight.get(step.finish).release(nowMs);
    if (step.register) return register(step);
    if (step.renew) return { held: cache.openings.holds(`${step.renew} ${step.prompt}`) };
    if (step.release) cache.openings.unpin(`${step.release} ${step.prompt}`, nowMs);
    nowMs += 1000 * (step.wait ?? 0);
    cache.expire(nowMs);
    return {};
  }

  return (step) => {
    evicts = [];
    const outcome = play(step);
    return evicts.length > 0 ? { ...outcome, evicts: evicts.sort() } : outcome;
  };
}
