import { expect, test } from "vitest";
import { PrefixCache } from "./prefix-cache.ts";

const TTL_MS = 1000;

function smallCache(options = {}) {
  const defaults = { model: "m", blockTokens: 2, capacityBlocks: 8, eviction: "fenced" };
  return new PrefixCache({ ...defaults, idleTtlMs: TTL_MS, ...options });
}

function owner(name, caps = { [name]: 99 }, domain = name) {
  const accounts = Object.entries(caps).map(([id, capBlocks]) => ({ id, capBlocks }));
  return { domain, party: { id: name, accounts } };
}

const run = (start, length) => Array.from({ length }, (_, index) => start + index);

function insert(partition, tokens, nowMs = 0) {
  const lease = partition.acquire(tokens, nowMs);
  lease.extend(tokens, nowMs, (index) => index);
  const { tokenCount } = lease;
  lease.release(nowMs);
  return tokenCount;
}

function peek(partition, tokens, nowMs = 0) {
  const lease = partition.acquire(tokens, nowMs);
  const { tokenCount } = lease;
  lease.release(nowMs);
  return tokenCount;
}

const [alice, bob] = [owner("alice"), owner("bob")];

test("a prefix cached in one domain misses in another", () => {
  const cache = smallCache();
  insert(cache.partition(alice), [1, 2, 3, 4]);
  expect(peek(cache.partition(alice), [1, 2, 3, 4, 5])).toBe(4);
  expect(peek(cache.partition(bob), [1, 2, 3, 4, 5])).toBe(0);
  expect(peek(cache.partition({ ...bob, domain: alice.domain }), [1, 2, 3, 4, 5])).toBe(4);
});

test("a block matches only after the same earlier blocks", () => {
  const partition = smallCache().partition(alice);
  insert(partition, [1, 2, 3, 4]);
  insert(partition, [5, 6, 7, 8]);
  expect(peek(partition, [1, 2, 7, 8])).toBe(2);
});

function pin(cache, audience, tokens, more = {}) {
  const opening = { id: `${audience} ${tokens}`, audience, tokens, ...more };
  return cache.openings.pin(opening, 0, (index) => index);
}

function paidBy(name, caps = { [name]: 9999 }, capBlocks = 9999) {
  return { payer: { party: owner(name, caps).party, allowance: { id: name, capBlocks } } };
}

test("whole blocks of registered tokens are shared, and what follows them is not", () => {
  const cache = smallCache();
  pin(cache, "p", run(0, 5));
  insert(cache.partition(alice, ["p"]), run(0, 10));
  expect(peek(cache.partition(alice, ["p"]), run(0, 10))).toBe(10);
  expect(peek(cache.partition(bob, ["p"]), run(0, 10))).toBe(4);
  expect(peek(cache.partition(undefined, ["p"]), run(0, 10))).toBe(4);
  expect(peek(cache.partition(bob, ["p"]), [0, 1, 2, 99, 4, 5])).toBe(2);
  expect(peek(cache.partition(bob, ["q"]), run(0, 10))).toBe(0);
});

test("a caller cannot add public blocks, nor reach them by its domain's name", () => {
  const cache = smallCache();
  expect(insert(cache.partition(bob, ["alice"]), run(0, 6))).toBe(6);
  expect(peek(cache.partition(undefined, ["alice", "bob"]), run(0, 6))).toBe(0);
  expect(pin(cache, "alice", run(0, 4))).toBe(4);
  expect(peek(cache.partition(alice), run(0, 4))).toBe(0);
});

test("a thousand prefixes with one opening hold it once, and are charged for it once", () => {
  const cache = smallCache({ capacityBlocks: 2000 });
  const payer = paidBy("app", undefined, 1050);
  const pinNumber = (number) => pin(cache, "app", [...run(0, 100), -1, number], payer);
  expect(new Set(run(0, 1000).map(pinNumber))).toEqual(new Set([102]));
  expect(cache.openings.counts).toEqual({ publicBlocks: 0, prefixBlocks: 1050 });
  expect(pinNumber(1000)).toBeUndefined();
});

test("a conversation keeps its hits while a prefix with the same first block comes and goes", () => {
  const cache = smallCache();
  const partition = cache.partition(alice, ["p"]);
  insert(partition, run(0, 8));
  pin(cache, "p", [0, 1, 50, 51], { id: "other" });
  expect(peek(partition, run(0, 8))).toBe(8);
  cache.openings.unpin("other", 0);
  expect(peek(partition, run(0, 8))).toBe(8);
});

test("a borrower pays once its lender has gone, and the lender cannot tell that it had one", () => {
  const cache = smallCache();
  const own = { id: "own", within: ["wide"], ...paidBy("app") };
  pin(cache, "wide", run(0, 4), { id: "wide" });
  pin(cache, "app", run(0, 6), own);
  cache.openings.unpin("wide", 0);
  expect(peek(cache.partition(undefined, ["wide", "app"]), run(0, 6))).toBe(6);
  expect(cache.openings.need({ audience: "wide", tokens: run(0, 4) }).newBlocks).toBe(2);
  expect(cache.openings.holds("own")).toBe(false);

  pin(cache, "app", run(0, 6), own);
  expect(cache.openings.holds("own")).toBe(true);
  expect(cache.openings.counts).toEqual({ publicBlocks: 0, prefixBlocks: 3 });
  expect(cache.stats().freeBlocks).toBe(5);
});

test("a prefix gives way to a later reserve, and cannot come back into it", () => {
  const cache = smallCache();
  expect(pin(cache, "app", run(0, 12), paidBy("app"))).toBe(12);
  cache.setReserves([{ path: ["bob"], blocks: 4 }]);
  expect(pin(cache, "app", run(0, 12), paidBy("app"))).toBeUndefined();
  expect(insert(cache.partition(bob), run(0, 8))).toBe(8);
});

test("a party at its cap evicts its own blocks, tail first", () => {
  const cache = smallCache();
  const partition = cache.partition(owner("alice", { alice: 4 }));
  insert(partition, run(0, 8));
  expect(insert(partition, run(100, 2))).toBe(2);
  expect(peek(partition, run(0, 8))).toBe(6);
});

test.each([
  ["fenced", 4],
  ["pooled", 0],
])("with %s eviction, a flood leaves a neighbour %i tokens", (eviction, left) => {
  const cache = smallCache({ eviction });
  insert(cache.partition(alice), run(0, 4));
  for (const start of [100, 200, 300]) insert(cache.partition(bob), run(start, 16));
  expect(peek(cache.partition(alice), run(0, 4))).toBe(left);
});

test("caps nest, so more names gain no room", () => {
  const cache = smallCache();
  const cached = ["a", "b", "c"].map((name) =>
    insert(cache.partition(owner(name, { tenant: 4, [name]: 3 })), run(0, 16)),
  );
  expect(cached).toEqual([6, 2, 0]);
});

test("a reserve is kept from the same tenant and from others, while its holder is away", () => {
  const cache = smallCache();
  cache.setReserves([{ path: ["acme", "alice"], blocks: 3 }]);
  const fill = (name, caps) => insert(cache.partition(owner(name, caps)), run(0, 16)) / 2;
  expect(fill("bob", { acme: 4, bob: 4 })).toBe(1);
  expect(fill("zoe", { globex: 8 })).toBe(4);
  expect(fill("alice", { acme: 4, alice: 4 })).toBe(3);
  expect(() => cache.setReserves([{ path: ["x"], blocks: 9 }])).toThrow(RangeError);
});

test("leased blocks neither expire nor are evicted", () => {
  const cache = smallCache({ capacityBlocks: 2 });
  const partition = cache.partition(alice);
  insert(partition, run(0, 4));
  const lease = partition.acquire(run(0, 4), 0);
  expect(insert(partition, run(100, 4), 5 * TTL_MS)).toBe(0);
  lease.release(5 * TTL_MS);
  lease.release(5 * TTL_MS);
  expect(peek(partition, run(0, 4), 5 * TTL_MS)).toBe(4);
});

test("idle blocks expire by the clock, and leave nothing behind", () => {
  const cache = smallCache();
  const empty = cache.stats();
  insert(cache.partition(alice), run(0, 4));
  expect(peek(cache.partition(alice), run(0, 2), TTL_MS - 1)).toBe(2);
  expect(peek(cache.partition(alice), run(0, 4), TTL_MS)).toBe(2);
  peek(cache.partition(bob), run(0, 4), TTL_MS);
  cache.expire(2 * TTL_MS);
  expect(cache.stats()).toEqual(empty);
});
