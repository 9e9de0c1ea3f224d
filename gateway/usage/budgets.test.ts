// The engine is a double, so that it can hold replies back and say what it has served. Stores and gateways are real.

import { cpSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { delta, modelsAt, sse, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { configOf, gatewayForTest, openGateway, say, user } from "../../testing/gateway.ts";
import { countsOf } from "../../testing/load.ts";
import { OUTSIDE } from "../../testing/prerequisites.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { SLOW } from "../../testing/slow.ts";
import { startValkey } from "../../testing/valkey.ts";
import { CALENDAR } from "../core/calendar.ts";
import { FolderUsage } from "../state/usage/folder-usage.ts";
import { DAY_MS, periodAt } from "./periods.ts";

const REQUEST_TOKENS = 1010;
const PLACES = {
  folder: async () => scratchFolder(),
  Valkey: async (context) => (await startValkey(context)).url,
};

/** Each reply is 10 prompt tokens and 1,000 of output, and waits for `gate`. */
async function setUp(budgets, changes = {}) {
  const engine = await startFakeEngine({ contextTokens: 4096 });
  const served = { count: 0, gate: () => sleep(30) };
  engine.script("the-cue", async (response) => {
    served.count++;
    await served.gate();
    const usage = { prompt_tokens: 10, completion_tokens: 1000 };
    response.end(`${sse({ ...delta({ content: "ok" }, "stop"), usage })}data: [DONE]\n\n`);
  });
  const models = modelsAt("vllm", [engine.url], { prices: { output: 1000 } });
  const limits = { drainTimeoutMs: 100, maxQueueWaitMs: 60_000 };
  return { served, settings: { models, limits, usage: { budgets }, ...changes } };
}

function closeGate(served) {
  let open;
  const opened = new Promise((resolve) => {
    open = resolve;
  });
  served.gate = () => opened;
  return open;
}

async function ask(gateway, name = "alice", fields = { max_tokens: 1000 }, options = {}) {
  const response = await gateway.post(name, { messages: say("the-cue"), ...fields }, options);
  const { error } = await response.json();
  return error ? `${response.status} ${error.rule}` : "200";
}

function moveCalendarTo(atMs) {
  const moved = vi.spyOn(CALENDAR, "nowMs").mockReturnValue(atMs);
  onTestFinished(() => moved.mockRestore());
}

for (const [name, place] of Object.entries(PLACES)) {
  describe(`on a ${name}`, name === "Valkey" ? OUTSIDE : {}, () => {
    test.for([
      [1, { monthlyTokens: 2000 }, { max_tokens: 1000 }],
      [3, { monthlyTokens: 2000 }, { max_tokens: 1000 }],
      [3, { monthlyTokens: 2000 }, {}],
      [3, { monthlyCost: 2 }, { max_tokens: 1e9 }],
    ])(
      "40 requests at once on %d gateways pass %j by one at most, given %j",
      async ([count, limit, fields], context) => {
        const state = await place(context);
        const { served, settings } = await setUp([{ tenant: "acme", ...limit }], { state });
        const gateways = await Promise.all(
          Array.from({ length: count }, () => gatewayForTest(settings)),
        );
        const answers = await Promise.all(
          Array.from({ length: 40 }, (_, index) => ask(gateways[index % count], "alice", fields)),
        );
        expect(countsOf(answers)).toEqual({ 200: 2, "402 tenant_budget": 38 });
        expect(served.count).toBe(2);
      },
    );

    test("requests that fit together run together, on any gateway", async (context) => {
      const state = await place(context);
      const { served, settings } = await setUp([{ tenant: "acme", monthlyTokens: 1e6 }], { state });
      const gateways = await Promise.all([gatewayForTest(settings), gatewayForTest(settings)]);
      const open = closeGate(served);
      const answers = Array.from({ length: 12 }, (_, index) => ask(gateways[index % 2], "bob", {}));
      await expect.poll(() => served.count).toBe(12);
      open();
      expect(countsOf(await Promise.all(answers))).toEqual({ 200: 12 });
    });

    test("each user has a day's budget of its own, which is new the next day", async (context) => {
      const budgets = [
        { tenant: "acme", eachUser: true, dailyTokens: REQUEST_TOKENS },
        { tenant: "acme", user: "bob", monthlyTokens: 2 * REQUEST_TOKENS },
      ];
      const keys = [user("alice"), user("bob"), user("carol"), user("zoe", { tenant: "globex" })];
      const { settings } = await setUp(budgets, { keys, state: await place(context) });
      const noonMs = Date.parse("2027-06-10T12:00Z");
      moveCalendarTo(noonMs);
      const first = await openGateway(settings);
      for (const each of ["alice", "bob", "bob", "zoe", "zoe"]) {
        expect(await ask(first, each)).toBe("200");
      }
      await first.close();

      const gateway = await gatewayForTest(settings);
      const everyone = () =>
        Promise.all(["alice", "bob", "carol"].map((each) => ask(gateway, each)));
      expect(await everyone()).toEqual(["402 user_budget", "402 user_budget", "200"]);
      moveCalendarTo(noonMs + DAY_MS);
      expect(await everyone()).toEqual(["200", "402 user_budget", "200"]);
      expect(await gateway.usage("tenant=acme")).toMatchObject([{ requests: 6 }]);
    });

    test.for([500, -500])(
      "a system clock that is %d days off for a while loses no usage and reopens no budget",
      async (days, context) => {
        const budgets = [{ tenant: "acme", monthlyTokens: 10 }];
        const { settings } = await setUp(budgets, { state: await place(context) });
        const first = await openGateway(settings);
        await ask(first);
        await first.close();

        const gateway = await gatewayForTest(settings);
        const { now } = Date;
        const wrong = vi.spyOn(Date, "now").mockImplementation(() => now() + days * DAY_MS);
        onTestFinished(() => wrong.mockRestore());
        const answers = [await ask(gateway), await ask(gateway, "zoe")];
        await gateway.usage();
        wrong.mockRestore();
        const rows = await gateway.usage();
        expect(rows.map(({ tenant, requests }) => `${tenant} ${requests}`)).toEqual([
          "acme 1",
          "globex 1",
        ]);
        expect(answers).toEqual(["402 tenant_budget", "200"]);
      },
    );
  });
}

test(
  "a request that would fit once another ends is told to try again, and then fits",
  SLOW,
  async () => {
    const limits = { drainTimeoutMs: 100, maxQueueWaitMs: 1500 };
    const { served, settings } = await setUp([{ tenant: "acme", monthlyTokens: 3000 }], { limits });
    const gateway = await gatewayForTest(settings);
    const open = closeGate(served);
    const unlimited = ask(gateway, "alice", {});
    await expect.poll(() => served.count).toBe(1);
    await expect.poll(() => ask(gateway, "bob")).toBe("429 budget_in_flight");
    open();
    expect(await unlimited).toBe("200");
    await expect.poll(() => ask(gateway, "bob")).toBe("200");
  },
);

test("a short queue wait refuses no one for the time that the store takes", async () => {
  const limits = { drainTimeoutMs: 100, maxQueueWaitMs: 1 };
  const { served, settings } = await setUp([{ tenant: "acme", monthlyTokens: 3000 }], { limits });
  const gateway = await gatewayForTest({ ...settings, state: scratchFolder() });
  const { exchangeHolds } = FolderUsage.prototype;
  const slow = vi.spyOn(FolderUsage.prototype, "exchangeHolds");
  slow.mockImplementation(function (own) {
    return sleep(50).then(() => exchangeHolds.call(this, own));
  });
  onTestFinished(() => slow.mockRestore());
  const open = closeGate(served);
  const answers = [ask(gateway, "alice", {}), ask(gateway, "bob", {})];
  expect(await Promise.race(answers)).toBe("429 budget_in_flight");
  open();
  expect(await Promise.all(answers)).toContain("200");
});

test("room that another gateway has given back is not refused on an old reading", async () => {
  const limits = { drainTimeoutMs: 100, maxQueueWaitMs: 1 };
  const state = scratchFolder();
  const budgets = [{ tenant: "acme", monthlyTokens: 3000 }];
  const { settings } = await setUp(budgets, { limits, state });
  const [gateway, other] = [await gatewayForTest(settings), new FolderUsage(state)];
  const setAside = (counts) => other.exchangeHolds(new Map([['["acme",""]', counts]]));
  await setAside([1, 0, 0, 3000, 0, 0]);
  expect(await ask(gateway)).toBe("429 budget_in_flight");
  await setAside([]);
  expect(await ask(gateway)).toBe("200");
});

test("a hang-up gives back what was set aside, whether it was running or waiting", async () => {
  const state = scratchFolder();
  const { served, settings } = await setUp([{ tenant: "acme", monthlyTokens: 3000 }], { state });
  const gateway = await gatewayForTest(settings);
  const open = closeGate(served);
  const caller = new AbortController();
  const abandoned = [1, 2, 3].map(() =>
    ask(gateway, "alice", {}, { signal: caller.signal }).catch(() => {}),
  );
  await expect.poll(() => served.count).toBe(1);
  caller.abort();
  await Promise.all(abandoned);
  open();
  expect(await ask(gateway)).toBe("200");
  await expect.poll(() => readdirSync(join(state, "usage-v2/in-flight"))).toEqual([]);
});

test("under padding, a cost budget lasts as long for hits as for misses", SLOW, async () => {
  const engine = await startFakeEngine();
  const gateway = await gatewayForTest({
    models: modelsAt("vllm", [engine.url], { prices: { prompt: 1000, cached: 0 } }),
    policies: { default: { scope: "shared", padding: { ttftMs: 300 } } },
    usage: { budgets: ["acme", "globex"].map((tenant) => ({ tenant, dailyCost: 0.25 })) },
  });
  const fields = { messages: say("x".repeat(300)), max_tokens: 1 };
  const answers = [];
  for (const name of ["alice", "zoe", "alice", "zoe"])
    answers.push(await ask(gateway, name, fields));
  expect(await gateway.metric("tokens_total", 'kind="cached"')).toBeGreaterThan(299);
  expect(answers).toEqual(["200", "200", "402 tenant_budget", "402 tenant_budget"]);
});

test("a month's totals of format 1 count against budgets", async () => {
  const state = scratchFolder();
  const month = join(state, "usage-v1", periodAt(Date.now(), "month"));
  cpSync(join(import.meta.dirname, "fixtures/usage-v1/2026-01"), month, { recursive: true });
  const { settings } = await setUp([{ tenant: "acme", monthlyTokens: 940 + 1000 }], { state });
  const gateway = await gatewayForTest(settings);
  expect([await ask(gateway), await ask(gateway)]).toEqual(["200", "402 tenant_budget"]);
});

test("a store that is slow or away lets no one past a budget", OUTSIDE, async (context) => {
  const valkey = await startValkey(context);
  const budgets = [{ tenant: "acme", monthlyTokens: 10 }];
  const { settings } = await setUp(budgets, { state: valkey.url });
  const [first, second, third] = await Promise.all([1, 2, 3].map(() => gatewayForTest(settings)));
  await ask(first);
  await first.usage();
  valkey.delayMs = 400;
  expect(await ask(second)).toBe("402 tenant_budget");
  await valkey.kill();
  expect(await ask(second)).toBe("402 tenant_budget");
  expect([await ask(third), await ask(third, "zoe")]).toEqual(["503 state_unavailable", "200"]);
  valkey.delayMs = 0;
  await valkey.start();
});

test.for([
  [{ key: "app", user: "alice", dailyTokens: 1 }, "only one of key, user and eachUser"],
  [{ eachUser: true }, "expected monthlyTokens, monthlyCost, dailyTokens or dailyCost"],
  [{ user: "alise", dailyTokens: 1 }, "no key of this tenant has this user"],
  [{ dailyCost: 1 }, "no model has prices"],
])("the budget %j is a mistake", ([budget, message]) => {
  expect(() => configOf({ usage: { budgets: [{ tenant: "acme", ...budget }] } })).toThrow(message);
});

test("engines are asked for exact prompt counts with no setting", async () => {
  const engine = await startFakeEngine();
  const gateway = await gatewayForTest({ models: modelsAt("vllm", [engine.url]) });
  await gateway.chat("alice", say("the-cue"));
  expect(engine.requestsWith("the-cue")[0].body.stream_options.continuous_usage_stats).toBe(true);
});
