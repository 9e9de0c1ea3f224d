// @module-tag slow
import fc from "fast-check";
import { expect, test } from "vitest";
import { commonLength, PrefixCache } from "./prefix-cache.ts";

const SETTINGS = { seed: 20270101, numRuns: 150, endOnFailure: true };
const TENANTS = { app: "acme", bot: "acme", rival: "globex" };
const TTL_MS = 1000;

const step = fc.record({
  action: fc.constantFrom(
    ...["register", "register", "register", "release", "release"],
    ...["start", "start", "start", "finish", "finish", "purge"],
  ),
  key: fc.constantFrom(...Object.keys(TENANTS)),
  level: fc.constantFrom(0, 1, 2, 2),
  slot: fc.nat(2),
  // Two token values make nested and equal prefixes the common case.
  tokens: fc.array(fc.nat(1), { minLength: 1, maxLength: 7, size: "max" }),
});
const steps = fc.array(step, { minLength: 40, maxLength: 120, size: "max" });

/** The operator, two tenants and their keys register and release prefixes, while end users read them. */
class Simulation {
  live = new Set();
  running = [];
  /** The openings that were pinned, and have been neither released nor purged. */
  openings = new Map();
  /** What each key could observe. */
  seen = { app: [], bot: [], rival: [] };
  revision = 0;

  constructor({ capacityBlocks, mergesKeys = false }) {
    this.capBlocks = capacityBlocks / 2;
    this.mergesKeys = mergesKeys;
    this.cache = new PrefixCache({
      model: "m",
      blockTokens: 1,
      capacityBlocks,
      idleTtlMs: TTL_MS,
      eviction: "fenced",
      onDrop: (payload) => expect(this.live.delete(payload)).toBe(true),
    });
    this.cache.setReserves([{ path: ["globex"], blocks: capacityBlocks / 4 }]);
  }

  audiencesOf = (key) => ["everyone", TENANTS[key], this.mergesKeys ? "keys" : key];

  ownerOf(key, ...endUser) {
    const path = [TENANTS[key], key, ...endUser];
    const accounts = path.map((id) => ({ id, capBlocks: this.capBlocks }));
    const origin = { tags: [TENANTS[key]], revision: this.revision };
    return { domain: path.join("/"), party: { id: path.join("/"), accounts }, origin };
  }

  payloadsOf = (tokens, fields) => (index) => {
    const payload = { ...fields, text: tokens.slice(0, index + 1).join() };
    this.live.add(payload);
    return payload;
  };

  register({ key, level, slot, tokens }) {
    const audiences = this.audiencesOf(key);
    const [audience, within] = [audiences[level], audiences.slice(0, level)];
    const tenant = level === 0 ? undefined : TENANTS[key];
    const allowance = { id: tenant, capBlocks: this.capBlocks / 2 };
    const payer = tenant && { ...this.ownerOf(key), allowance };
    const opening = { id: `${key} ${level} ${slot}`, audience, within, tokens, payer, tenant };
    const need = this.cache.openings.need(opening);
    const pinned = this.cache.openings.pin(
      opening,
      0,
      this.payloadsOf(tokens, { holder: audience }),
    );
    expect([undefined, tokens.length]).toContain(pinned);
    if (payer) expect(pinned !== undefined).toBe(need.fits);
    if (pinned === undefined) this.openings.delete(opening.id);
    else this.openings.set(opening.id, opening);
    this.seen[key].push(need);
  }

  release({ key, level, slot }) {
    this.cache.openings.unpin(`${key} ${level} ${slot}`, 0);
    this.openings.delete(`${key} ${level} ${slot}`);
  }

  purge({ key }) {
    this.cache.purge([TENANTS[key]], ++this.revision);
    for (const { id, tenant } of this.openings.values()) {
      if (tenant === TENANTS[key]) this.openings.delete(id);
    }
  }

  start({ key, slot, tokens }) {
    const [owner, audiences] = [this.ownerOf(key, slot), this.audiencesOf(key)];
    const lease = this.cache.partition(owner, audiences).acquire(tokens, 0);
    const readable = [...this.openings.values()].filter((each) =>
      audiences.includes(each.audience),
    );
    const sharedBlocks = Math.max(0, ...readable.map((each) => commonLength(each.tokens, tokens)));
    expect(lease.tokenCount).toBeGreaterThanOrEqual(sharedBlocks);
    for (const [index, { holder, text }] of lease.payloads.entries()) {
      expect(text).toBe(tokens.slice(0, index + 1).join());
      expect(index < sharedBlocks ? audiences : [owner.domain]).toContain(holder);
    }
    this.seen[key].push(lease.tokenCount);
    lease.extend(tokens, 0, this.payloadsOf(tokens, { holder: owner.domain }));
    this.running.push({ key, lease });
  }

  finish({ key }) {
    const index = this.running.findIndex((each) => each.key === key);
    if (index >= 0) this.running.splice(index, 1)[0].lease.release(0);
  }
}

test("in a tight cache, hits are exactly the readable prefixes and own text, and no block is lost", () => {
  const capacityBlocks = 32;
  fc.assert(
    fc.property(steps, (script) => {
      const simulation = new Simulation({ capacityBlocks });
      const { cache } = simulation;
      for (const next of script) {
        simulation[next.action](next);
        expect(cache.stats().freeBlocks).toBe(capacityBlocks - simulation.live.size);
        const outsideReserve = [...simulation.live].filter(
          ({ holder }) => !/globex|rival/.test(holder),
        );
        expect(outsideReserve.length).toBeLessThanOrEqual((3 * capacityBlocks) / 4);
      }
      for (const id of simulation.openings.keys()) cache.openings.unpin(id, 0);
      for (const { lease } of simulation.running) lease.release(0);
      cache.expire(TTL_MS);
      cache.setReserves([]);
      expect(cache.stats()).toMatchObject({ freeBlocks: capacityBlocks, parties: 0, accounts: 0 });
      expect(cache.openings.counts).toEqual({ publicBlocks: 0, prefixBlocks: 0 });
    }),
    SETTINGS,
  );
});

function othersShowNothing(options) {
  const seenByApp = (script) => {
    const simulation = new Simulation({ capacityBlocks: 4096, ...options });
    for (const next of script) simulation[next.action](next);
    return JSON.stringify(simulation.seen.app);
  };
  const concernsApp = ({ action, key, level }) =>
    key === "app" ||
    action === "purge" ||
    (["register", "release"].includes(action) && level < (key === "bot" ? 2 : 1));
  return fc.property(
    steps,
    (script) => seenByApp(script) === seenByApp(script.filter(concernsApp)),
  );
}

test("a key's costs and hits do not show what others register or read, and would in one audience", () => {
  fc.assert(othersShowNothing({}), SETTINGS);
  const merged = fc.check(othersShowNothing({ mergesKeys: true }), SETTINGS);
  expect(merged.failed).toBe(true);
});

test("the forms of a prefix fit together only if all their different blocks do", () => {
  const simulation = new Simulation({ capacityBlocks: 32 });
  const payer = { ...simulation.ownerOf("app"), allowance: { id: "acme", capBlocks: 4 } };
  const haveRoom = (...forms) =>
    simulation.cache.openings.fitTogether(
      forms.map((tokens) => ({ id: "", audience: "app", tokens, payer })),
    );
  expect([haveRoom([1, 1, 1], [1, 1, 2]), haveRoom([1, 1, 1], [1, 2, 2])]).toEqual([true, false]);
});
