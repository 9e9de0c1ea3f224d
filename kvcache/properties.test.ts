// @module-tag slow
import fc from "fast-check";
import { expect, test } from "vitest";
import { PrefixCache } from "./prefix-cache.ts";

const SETTINGS = { seed: 20261225, numRuns: 400 };
const CAPACITY_BLOCKS = 24;
const RESERVE_BLOCKS = 5;
const TTL_MS = 50;
const SHARED = { id: "p", audience: "p", tokens: [0, 0, 0, 0] };
const TENANTS = { alice: "acme", bob: "acme", carol: "acme", zoe: "globex", yan: "initech" };

// Two token values make equal prompts in different domains the common case.
const tokens = fc.array(fc.integer({ min: 0, max: 1 }), { maxLength: 16, size: "max" });
const step = fc.record({
  user: fc.constantFrom(...Object.keys(TENANTS)),
  action: fc.constantFrom("start", "start", "compute", "compute", "finish", "cancel"),
  session: fc.integer({ min: 0, max: 1 }),
  usesPublic: fc.boolean(),
  tokens,
  choice: fc.nat(20),
  waitMs: fc.constantFrom(0, 0, 0, 0, 1, 1, 5, 30),
});
const steps = fc.array(step, { minLength: 50, maxLength: 250, size: "max" });

/** Runs requests that start, compute in pieces, and finish or are cancelled part-way. */
class Simulation {
  nowMs = 0;
  live = new Set();
  running = new Map(Object.keys(TENANTS).map((user) => [user, []]));
  /** What each request found, and whether it had to be refused room. */
  lookups = [];

  constructor({
    eviction = "fenced",
    aliceCap = RESERVE_BLOCKS,
    reserves = true,
    fenceless = false,
  }) {
    this.aliceCap = aliceCap;
    this.fenceless = fenceless;
    this.cache = new PrefixCache({
      model: "m",
      blockTokens: 2,
      capacityBlocks: CAPACITY_BLOCKS,
      idleTtlMs: TTL_MS,
      eviction,
      onDrop: (payload) => expect(this.live.delete(payload)).toBe(true),
    });
    if (eviction === "fenced" && reserves) {
      this.cache.setReserves([{ path: ["acme", "alice"], blocks: RESERVE_BLOCKS }]);
    }
    this.cache.openings.pin(SHARED, 0, (index) => this.payload("public", SHARED.tokens, index));
    this.publicLease = this.cache.partition(undefined, ["p"]).acquire(SHARED.tokens, 0);
  }

  payload(domain, prompt, index) {
    const payload = { domain, prefix: prompt.slice(0, 2 * index + 2) };
    this.live.add(payload);
    return payload;
  }

  apply({ user, action, choice, waitMs, ...request }, isMuted = false) {
    this.nowMs += waitMs;
    if (isMuted) return;
    const running = this.running.get(user);
    if (action === "start") return void running.push(this.start(user, request));
    if (running.length === 0) return;

    const { lease, prompt, domain } = running[choice % running.length];
    const computed = action === "compute" ? prompt.slice(0, choice) : prompt;
    if (action !== "cancel") {
      lease.extend(computed, this.nowMs, (index) => this.payload(domain, prompt, index));
    }
    if (action !== "compute")
      running.splice(choice % running.length, 1)[0].lease.release(this.nowMs);
  }

  start(user, { session, usesPublic, tokens: suffix }) {
    const domain = `${user}/${session}`;
    const accounts = [
      { id: TENANTS[user], capBlocks: 12 },
      { id: user, capBlocks: user === "alice" ? this.aliceCap : 10 },
    ];
    const owner = { domain: this.fenceless ? "everyone" : domain, party: { id: user, accounts } };
    const prompt = usesPublic ? [...SHARED.tokens, ...suffix] : suffix;
    const partition = this.cache.partition(owner, usesPublic ? ["p"] : []);
    const lease = partition.acquire(prompt, this.nowMs);
    this.lookups.push({ user, domain, prompt, found: lease.payloads });
    return { lease, prompt, domain };
  }

  leases() {
    return [this.publicLease, ...[...this.running.values()].flat().map(({ lease }) => lease)];
  }

  hitsOf(user) {
    return this.lookups.filter((lookup) => lookup.user === user).map(({ found }) => found.length);
  }
}

function simulate(options, script, isMuted = () => false) {
  const simulation = new Simulation(options);
  for (const next of script) simulation.apply(next, isMuted(next, simulation));
  return simulation;
}

test.each(["fenced", "pooled"])("with %s eviction, blocks are conserved", (eviction) => {
  fc.assert(
    fc.property(steps, (script) => {
      const simulation = new Simulation({ eviction });
      for (const next of script) {
        simulation.apply(next);
        const { freeBlocks, idleBlocks, pinnedBlocks } = simulation.cache.stats();
        const leased = new Set(simulation.leases().flatMap((lease) => lease.payloads));
        const isSound =
          freeBlocks >= 0 &&
          freeBlocks + idleBlocks + pinnedBlocks === CAPACITY_BLOCKS &&
          idleBlocks + pinnedBlocks === simulation.live.size &&
          pinnedBlocks === leased.size &&
          [...leased].every((payload) => simulation.live.has(payload));
        if (!isSound) return false;
      }
      for (const lease of simulation.leases()) lease.release(simulation.nowMs);
      simulation.cache.openings.unpin(SHARED.id, simulation.nowMs);
      simulation.cache.expire(simulation.nowMs + TTL_MS);
      simulation.cache.setReserves([]);
      expect(simulation.cache.stats()).toMatchObject({
        freeBlocks: CAPACITY_BLOCKS,
        parties: 0,
        accounts: 0,
      });
      return simulation.live.size === 0;
    }),
    SETTINGS,
  );
});

function noLookupCrosses(options, countHit = () => {}) {
  return fc.property(steps, (script) =>
    simulate(options, script).lookups.every(({ domain, prompt, found }) =>
      found.every((block, index) => {
        if (block.domain === domain) countHit();
        const isRightBlock = block.prefix.join() === prompt.slice(0, 2 * index + 2).join();
        return isRightBlock && [domain, "public"].includes(block.domain);
      }),
    ),
  );
}

test("no lookup crosses a domain, and it would without the domain in the key", () => {
  let ownHits = 0;
  fc.assert(
    noLookupCrosses({}, () => ownHits++),
    { ...SETTINGS, numRuns: 500 },
  );
  expect(ownHits).toBeGreaterThan(1000);
  expect(
    fc.check(noLookupCrosses({ fenceless: true }), { ...SETTINGS, endOnFailure: true }).failed,
  ).toBe(true);
});

function othersChangeNothing(options, script) {
  const alone = simulate(options, script, ({ user }) => user !== "alice");
  return alone.hitsOf("alice").join() === simulate(options, script).hitsOf("alice").join();
}

test("a party capped at its reserve gets the same hits whatever others do, and not without it", () => {
  const property = (options) =>
    fc.property(steps, (script) => othersChangeNothing(options, script));
  fc.assert(property({}), SETTINGS);
  expect(fc.check(property({ reserves: false }), { ...SETTINGS, endOnFailure: true }).failed).toBe(
    true,
  );
});

test("so does a party with a larger cap, for as long as it stays inside its reserve", () => {
  const options = { aliceCap: 10 };
  fc.assert(
    fc.property(steps, (script) => {
      const alone = new Simulation(options);
      const leavesReserveAt = script.findIndex((next) => {
        alone.apply(next, next.user !== "alice");
        return alone.live.size - SHARED.tokens.length / 2 > RESERVE_BLOCKS;
      });
      return othersChangeNothing(
        options,
        leavesReserveAt < 0 ? script : script.slice(0, leavesReserveAt),
      );
    }),
    SETTINGS,
  );
});
