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

test("whole blocks of registered tokens are shared, and what follows them is not", () => {
  const cache = smallCache();
  const shared = { partition: "p", tokens: run(0, 5) };
  insert(cache.publicPartition("p"), shared.tokens);
  insert(cache.partition(alice, shared), run(0, 10));
  expect(peek(cache.partition(alice, shared), run(0, 10))).toBe(10);
  expect(peek(cache.partition(bob, shared), run(0, 10))).toBe(4);
  expect(peek(cache.partition(undefined, shared), run(0, 10))).toBe(4);
  expect(peek(cache.partition(bob, shared), [0, 1, 2, 99, 4, 5])).toBe(2);
  expect(peek(cache.partition(bob, { ...shared, partition: "q" }), run(0, 10))).toBe(0);
});

test("a caller cannot add public blocks, nor reach them by its domain's name", () => {
  const cache = smallCache();
  const shared = { partition: "alice", tokens: run(0, 4) };
  expect(insert(cache.partition(alice, shared), run(0, 6))).toBe(0);
  expect(insert(cache.publicPartition("alice"), shared.tokens)).toBe(4);
  expect(peek(cache.partition(alice), run(0, 4))).toBe(0);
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
