import { cpSync, existsSync } from "node:fs";
import { join } from "node:path";
import { parse } from "csv-parse/sync";
import { expect, test } from "vitest";
import { runCli } from "../../testing/cli.ts";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import {
  ADMIN_KEY,
  freshText,
  gatewayForTest,
  openGateway,
  say,
  user,
} from "../../testing/gateway.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { SLOW } from "../../testing/slow.ts";
import { FolderUsage } from "../state/usage/folder-usage.ts";
import { Ledger } from "./ledger.ts";
import { DAY_MS, periodsBetween, startOf } from "./periods.ts";
import { reportUsage } from "./report.ts";

const HOSTILE = '=cmd|"/c calc",\n<b>';
const KEYS = [
  user("alice", { name: "app" }),
  user("bob", { name: "batch" }),
  user("zoe", { tenant: HOSTILE }),
];
const prices = { prompt: 2, cached: 0.5, output: 10 };

async function settingsWith(changes) {
  const engine = await startFakeEngine();
  return { keys: KEYS, models: modelsAt("vllm", [engine.url], { prices }), ...changes };
}

test("usage equals the replies' own counts, is priced, and outlasts a restart", async () => {
  const settings = await settingsWith({ state: scratchFolder() });
  const first = await openGateway(settings);
  const messages = say(freshText(300));
  const [miss, hit] = [await first.chat("alice", messages), await first.chat("alice", messages)];
  await first.close();

  const gateway = await gatewayForTest(settings);
  await gateway.chat("bob", messages);
  expect((await gateway.post("bob", { messages, model: "none" })).status).toBe(404);
  expect(hit.cached).toBeGreaterThan(300);
  const cost = ((2 * miss.prompt - hit.cached) * 2 + hit.cached * 0.5 + 2 * 10) / 1e6;
  expect(await gateway.usage("by=key,model")).toEqual([
    {
      tenant: "acme",
      key: "app",
      model: "m",
      requests: 2,
      promptTokens: 2 * miss.prompt,
      cachedTokens: hit.cached,
      outputTokens: 2,
      cost: expect.closeTo(cost, 9),
      estimatedRequests: 0,
    },
    expect.objectContaining({ key: "batch", requests: 1, cachedTokens: 0 }),
  ]);
  expect((await gateway.usage("by=hour")).reduce((sum, { requests }) => sum + requests, 0)).toBe(3);
  expect(await gateway.usage("period=2020-01")).toEqual([]);
});

test("the command gives a table, and CSV in which a hostile name stays text", async () => {
  const gateway = await gatewayForTest(await settingsWith());
  await gateway.chat("zoe", say("Hello"));
  const usage = (...flags) =>
    runCli(["usage", "--url", gateway.adminUrl, "--admin-key", ADMIN_KEY, ...flags]);
  expect(parse((await usage("--csv")).stdout, { columns: true })).toMatchObject([
    { tenant: `'${HOSTILE}`, requests: "1" },
  ]);
  expect((await usage()).stdout).toMatch(/calc", <b> +1 /);
  expect((await usage("--tenant", "acne")).stderr).toContain("Check its spelling");
  for (const flags of [
    ["--by", "colour"],
    ["--period", "2027-02-30"],
    ["--from", "2027-03", "--to", "2027-02"],
  ]) {
    expect((await usage(...flags)).status).toBe(2);
  }
  expect((await fetch(`${gateway.adminUrl}/admin/usage`)).status).toBe(401);
});

test("a budget refuses its own key or tenant alone, with its own code", async () => {
  const budgets = [
    { tenant: "acme", key: "app", monthlyTokens: 100 },
    { tenant: "acme", monthlyCost: 0.002 },
  ];
  const gateway = await gatewayForTest(await settingsWith({ usage: { budgets } }));
  const refusalOf = async (name, length) => {
    const response = await gateway.post(name, { messages: say(freshText(length)) });
    const { error } = await response.json();
    return error && [response.status, error.code, error.rule];
  };
  expect(await refusalOf("alice", 200)).toBeUndefined();
  expect(await refusalOf("alice", 1)).toEqual([402, "budget_exceeded", "key_budget"]);
  expect(await refusalOf("bob", 1000)).toBeUndefined();
  expect(await refusalOf("bob", 1)).toEqual([402, "budget_exceeded", "tenant_budget"]);
  expect(await refusalOf("zoe", 1)).toBeUndefined();
});

test("a hit on another tenant's prompt shows in a bill only without padding", SLOW, async () => {
  const billsUnder = async (padding) => {
    const gateway = await gatewayForTest(
      await settingsWith({ policies: { default: { scope: "shared", padding } } }),
    );
    const messages = say(freshText(300));
    await gateway.chat("alice", messages);
    await gateway.chat("zoe", messages);
    expect(await gateway.metric("tokens_total", 'kind="cached"')).toBeGreaterThan(300);
    return (await gateway.usage()).map(({ tenant: _, ...bill }) => bill);
  };
  const [hit, miss] = await billsUnder({ ttftMs: 1500 });
  expect(hit).toEqual(miss);
  const [openHit, openMiss] = await billsUnder(undefined);
  expect(openHit.cost).toBeLessThan(openMiss.cost);
});

test("a padded request that the engine fails costs nothing", async () => {
  const engine = await startFakeEngine();
  engine.script("the-cue", (response) => response.writeHead(500).end());
  const gateway = await gatewayForTest({
    models: modelsAt("vllm", [engine.url], { prices }),
    policies: { default: { padding: { ttftMs: 200 } } },
  });
  expect((await gateway.post("alice", { messages: say("the-cue") })).status).toBe(502);
  expect(await gateway.usage()).toMatchObject([{ requests: 1, promptTokens: 0, cost: 0 }]);
});

test("a span is read by whole days, and by hours at its ends", () => {
  const periods = periodsBetween(startOf("2027-02-27T22"), startOf("2027-03-02T01"), false);
  expect([...periods]).toEqual([
    "2027-02-27T22",
    "2027-02-27T23",
    "2027-02-28",
    "2027-03-01",
    "2027-03-02T00",
  ]);
});

test("a folder of format 1 opens, counts a repeated batch once, and loses what is past its time", async () => {
  const state = scratchFolder();
  cpSync(join(import.meta.dirname, "fixtures"), state, { recursive: true });
  const store = new FolderUsage(state);
  const { rows } = await reportUsage(new Ledger(store, 100_000), {
    by: ["key"],
    period: "2026-01-05",
  });
  expect(rows).toMatchObject([
    { tenant: "acme", key: "app", requests: 3, promptTokens: 900, cost: 0.25 },
  ]);

  const batch = {
    sequence: 1,
    additions: new Map([["2999-01", new Map([["row", [1, 2]]])]]),
  };
  await Promise.all([store.add(batch), store.add(batch)]);
  expect(await store.read("2999-01")).toEqual(new Map([["row", [1, 2]]]));
  await store.sweep(startOf("2026-01-06") + DAY_MS);
  expect(existsSync(join(state, "usage-v1", "2026-01-05"))).toBe(false);
});
