// The engine is a double, whose counts of characters make every total exact.
import { expect, test } from "vitest";
import { modelsAt, startFakeEngine, UNPROBED } from "../../testing/engines/fake-engine.ts";
import { freshText, gatewayForTest, keyOf, say, user } from "../../testing/gateway.ts";
import { bearer, startIssuer } from "../../testing/issuer.ts";
import { OUTSIDE } from "../../testing/prerequisites.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { SLOW } from "../../testing/slow.ts";
import { startValkey } from "../../testing/valkey.ts";
import { FolderUsage } from "../state/usage/folder-usage.ts";
import { periodAt } from "./periods.ts";

const PATIENCE = { timeout: 30_000 };
const PLENTY = 1_000_000;
const as = (name, headers) => ({ ...bearer(keyOf(name)), ...headers });

async function setUp(changes) {
  const engine = await startFakeEngine();
  const prices = { prompt: 100, cached: 1 };
  const models = modelsAt("vllm", [engine.url], { ...UNPROBED, prices });
  const gateway = await gatewayForTest({ models, ...changes });
  const ask = (headers) => fetch(`${gateway.url}/v1/usage`, { headers });
  const usageOf = async (headers) => (await ask(headers)).json();
  /** Resolves with its tokens, once `reader` shows them. */
  async function spend(headers, reader = usageOf) {
    const { prompt } = await gateway.chat("", say(freshText(200)), {}, headers);
    await expect
      .poll(async () => (await reader(headers)).day?.requests, { ...PATIENCE, interval: 200 })
      .toBe(1);
    return prompt + 1;
  }
  return { gateway, ask, usageOf, spend };
}

test(
  "a caller reads its own bill, and what is left of budgets that are its alone",
  SLOW,
  async () => {
    const { usageOf, spend } = await setUp({
      keys: [user("alice", { name: "laptop" }), user("bob"), user("zoe", { tenant: "globex" })],
      usage: {
        budgets: [
          { tenant: "acme", monthlyCost: 50 },
          { tenant: "acme", key: "laptop", monthlyTokens: PLENTY },
          { tenant: "acme", eachUser: true, dailyTokens: PLENTY },
          { tenant: "globex", monthlyTokens: 10 },
        ],
      },
    });
    const tokens = await spend(as("alice"));
    const own = { isShared: false, tokens: { limit: PLENTY, remaining: PLENTY - tokens } };
    expect(await usageOf(as("alice"))).toMatchObject({
      tenant: "acme",
      user: "alice",
      month: { requests: 1, promptTokens: tokens - 1, outputTokens: 1 },
      budgets: [
        { holder: "tenant", isShared: true, isUsedUp: false, cost: { limit: 50, remaining: null } },
        { holder: "key", span: "month", ...own },
        { holder: "user", span: "day", ...own },
      ],
    });
    await spend(as("zoe"));
    expect((await usageOf(as("zoe"))).budgets).toMatchObject([
      { holder: "tenant", isShared: false, isUsedUp: true, tokens: { remaining: 0 } },
    ]);
  },
);

test(
  "nobody's request changes what another caller reads, even under the same name",
  SLOW,
  async () => {
    const issuer = await startIssuer();
    const proxy = { tenantHeader: "x-team", userHeader: "x-user", tenants: ["acme"] };
    const { usageOf, spend } = await setUp({
      issuers: { corp: { ...issuer.entry, services: { planner: "default" } } },
      keys: [user("alice"), user("bob"), { name: "front", key: keyOf("front"), proxy }],
      usage: {
        budgets: [
          { tenant: "acme", monthlyCost: 50 },
          { tenant: "acme", key: "front", monthlyCost: 50 },
          { tenant: "acme", eachUser: true, dailyCost: 50 },
        ],
      },
    });
    const callers = [
      as("alice"),
      as("bob"),
      as("front", { "x-team": "acme", "x-user": "alice" }),
      as("front", { "x-team": "acme", "x-user": "carol" }),
      bearer(await issuer.sign()),
      bearer(await issuer.sign({ act: { sub: "planner" } })),
    ];
    for (const spender of callers) {
      const readOthers = () => Promise.all(callers.filter((each) => each !== spender).map(usageOf));
      const before = await readOthers();
      await spend(spender);
      expect(await readOthers()).toEqual(before);
    }
    expect(await usageOf(callers[3])).toMatchObject({ user: "carol", month: { requests: 1 } });
  },
);

test(
  "the route needs a key, and has a rate that is apart from the caller's others",
  SLOW,
  async () => {
    const { gateway, ask } = await setUp({ limits: { keyRate: { requestsPerMinute: 1 } } });
    expect((await ask({})).status).toBe(401);
    const replies = await Promise.all(Array.from({ length: 150 }, () => ask(as("alice"))));
    expect(new Set(replies.map(({ status }) => status))).toEqual(new Set([200, 429]));
    expect((await ask(as("bob"))).status).toBe(200);
    await gateway.chat("alice", say("hi"));
  },
);

test("new users' names bring a tenant no more readings", SLOW, async () => {
  const proxy = { tenantHeader: "x-team", userHeader: "x-user", tenants: ["acme", "globex"] };
  const { ask } = await setUp({ keys: [{ name: "front", key: keyOf("front"), proxy }] });
  const statusOf = async (team, name) =>
    (await ask(as("front", { "x-team": team, "x-user": name }))).status;
  const statuses = Array.from({ length: 300 }, (_, index) => statusOf("acme", `user-${index}`));
  expect(await Promise.all(statuses)).toContain(429);
  expect(await statusOf("globex", "zoe")).toBe(200);
});

test("the totals gain no row for each session that a token names", SLOW, async () => {
  const issuer = await startIssuer();
  const state = scratchFolder();
  const { gateway, usageOf } = await setUp({
    state,
    policies: { default: { scope: "session" } },
    issuers: { corp: { ...issuer.entry, claims: { session: "sid" } } },
  });
  async function rowsAfter(sid) {
    await gateway.chat("", say("hi"), {}, bearer(await issuer.sign({ sid })));
    await gateway.usage();
    return (await new FolderUsage(state).read(periodAt(Date.now(), "month"))).size;
  }
  const first = await rowsAfter("one");
  expect(first).toBeGreaterThan(0);
  expect(await rowsAfter("two")).toBe(first);
  const reply = await usageOf(bearer(await issuer.sign({ sid: "one" })));
  expect(reply).toMatchObject({ month: null, day: null });
});

async function expectSharedThrough(state) {
  const [first, second] = [await setUp({ state }), await setUp({ state })];
  const tokens = await first.spend(as("alice"), second.usageOf);
  expect((await second.usageOf(as("alice"))).day.promptTokens).toBe(tokens - 1);
}

test("gateways on one folder give the same usage", SLOW, () =>
  expectSharedThrough(scratchFolder()),
);

test("so do gateways on one Valkey", OUTSIDE, async (context) =>
  expectSharedThrough((await startValkey(context)).url),
);
