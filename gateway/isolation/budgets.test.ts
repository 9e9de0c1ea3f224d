import fc from "fast-check";
import { pino } from "pino";
import { expect, test } from "vitest";
import { Ledger } from "../../kvcache/ledger.ts";
import { configOf, SECRET, user } from "../../testing/gateway.ts";
import { domainSpecOf } from "../identity/caller.ts";
import { Keyring } from "../identity/keyring.ts";
import { Budgets } from "./budgets.ts";
import { LaneBudgets } from "./lanes.ts";

const BLOCK = 16;
const rosterOf = (config) => new Keyring(config, pino({ enabled: false })).roster;
const [ALICE] = rosterOf(configOf());
const callerOf = (tenant, user) => ({ ...ALICE, identity: { tenant, user } });

/** How many tokens `caller` can cache after all of `others` have taken what they can. */
async function leftFor(caller, others, budgets, tokens) {
  const ledger = new Ledger(Math.floor(tokens / BLOCK));
  const { reserves } = await budgets.reservation({ tokens, blockTokens: BLOCK });
  ledger.setReserves(
    reserves.map(({ path, tokens }) => ({ path, blocks: Math.ceil(tokens / 16) })),
  );
  const fill = (filler) => {
    const caps = budgets
      .accountsOf(domainSpecOf(filler), tokens)
      .map(({ id, capTokens }) => ({ id, capBlocks: Math.floor(capTokens / BLOCK) }));
    const path = caps.map(({ id }) => id);
    let blocks = 0;
    for (; ledger.roomBlocks(caps) > 0; blocks++) ledger.charge(path, 1);
    return blocks * BLOCK;
  };
  others.forEach(fill);
  return fill(caller);
}

test("the tenants that an issuer names have floors, and those of an open one cannot take them", async () => {
  const issuer = { audience: "a", jwks: "https://id.example/keys", algorithms: ["ES256"] };
  const issuers = {
    one: { ...issuer, issuer: "one", tenant: "globex" },
    some: { ...issuer, issuer: "some", claims: { tenant: "org" }, tenants: ["hooli", "initech"] },
  };
  const roster = rosterOf(configOf({ keys: [user("alice")], issuers }));
  const anyTenant = { ...ALICE, identity: { issuer: "open", tenant: "", user: "" } };
  const budgets = await Budgets.of(SECRET, [], [...roster, anyTenant]);
  const bearer = (issuer, tenant) => ({ ...ALICE, identity: { issuer, tenant, user: "u" } });
  const flooders = Array.from({ length: 9 }, (_, index) => bearer("open", `new-${index}`));

  for (const caller of [ALICE, bearer("one", "globex"), bearer("some", "initech")]) {
    expect(await leftFor(caller, flooders, budgets, 8000)).toBe(800);
  }
  expect(await leftFor(bearer("open", "late"), flooders, budgets, 8000)).toBe(0);
});

test("floors never make reserves that fit exceed the room, nor take from a reserve", async () => {
  const names = fc.record({ tenant: fc.constantFrom(..."abcd"), user: fc.constantFrom(..."xyz") });
  const budget = fc.record({
    tenant: fc.constantFrom(..."abcd"),
    user: fc.constantFrom(..."xyz", undefined, undefined),
    reserveTokens: fc.integer({ min: 1, max: 3000 }),
    capTokens: fc.constantFrom(undefined, 3000, 9000),
  });
  const world = fc.record({
    people: fc.array(names, { minLength: 1, maxLength: 12 }),
    given: fc.uniqueArray(budget, { maxLength: 4, selector: (each) => each.tenant + each.user }),
    lanes: fc.subarray(["a", "b"]),
    spareTokens: fc.oneof(fc.nat(40), fc.nat(40_000)),
  });
  const property = fc.asyncProperty(world, async ({ people, given, lanes, spareTokens }) => {
    const callers = people.map(({ tenant, user }) => callerOf(tenant, user));
    const budgets =
      lanes.length > 0
        ? await LaneBudgets.of(SECRET, { lanes, budgets: given }, callers)
        : await Budgets.of(SECRET, given, callers);
    const [{ tenant, user }] = people;
    const others = callers.filter(
      ({ identity }) => identity.tenant + identity.user !== tenant + user,
    );
    const own = given.find((each) => each.tenant === tenant && each.user === user);
    const tokens = budgets.reservedTokens(BLOCK) + spareTokens;
    // The ledger throws if they do not fit.
    const left = await leftFor(callers[0], others, budgets, tokens);
    expect(left).toBeGreaterThan((own?.reserveTokens ?? 0) - BLOCK);
  });
  await fc.assert(property, { seed: 24, numRuns: 300 });
});

test.each([
  [5000, 5000 + 11_380],
  [50_000, 0],
  [1, 0],
])("100,000 keys of %i tenants make %i reserves, in steps", async (tenantCount, reserveCount) => {
  const callers = Array.from({ length: 100_000 }, (_, index) =>
    callerOf(`t${index % tenantCount}`, `u${index}`),
  );
  let turns = 0;
  let next = setImmediate(function count() {
    turns++;
    next = setImmediate(count);
  });
  const budgets = await Budgets.of(SECRET, [], callers);
  const room = { tokens: 2 ** 31 - 1, blockTokens: BLOCK };
  const { reserves } = await budgets.reservation(room);
  clearImmediate(next);
  expect(reserves).toHaveLength(reserveCount);
  expect(JSON.stringify(reserves).length).toBeLessThan(4e6);
  expect(turns).toBeGreaterThanOrEqual((callers.length + 10 * reserveCount) / 2500);
});

test("reserves and floors fit although each of them takes a checkpoint too", async () => {
  const room = { tokens: 524_288, blockTokens: 32, checkpoint: { tokens: 10_560, maxFactor: 11 } };
  for (const count of [2, 20, 200]) {
    const callers = Array.from({ length: count }, (_, index) => callerOf(`t${index}`, "u"));
    const budgets = await Budgets.of(SECRET, [{ tenant: "t0", reserveTokens: 32_768 }], callers);
    expect(budgets.reservedTokens(32, room.checkpoint)).toBe(32_768 + 10_560);

    const { reserves, floors } = await budgets.reservation(room);
    const taken = reserves.map(({ tokens }) => Math.min(tokens + 10_560, tokens * 11));
    expect(reserves).toHaveLength(count);
    expect(reserves[0].tokens).toBeGreaterThan(32_768);
    expect(reserves[1].tokens).toBe(floors.tokens);
    const floorsRoom = (room.tokens - 32_768 - 10_560) / 2;
    expect(taken.reduce((sum, each) => sum + each)).toBeLessThanOrEqual(room.tokens - floorsRoom);
  }
});
