// @module-tag outside
// The engine is a double, so that it can fail on cue and say what it has counted. Valkey and the gateways are real.
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { delta, modelsAt, sse, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { say } from "../../testing/gateway.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { serveGateway, writeConfig } from "../../testing/served-gateway.ts";
import { startValkey } from "../../testing/valkey.ts";
import { ValkeyStore } from "../state/valkey-store.ts";

const PROMPT_TOKENS = 77;
const CLIENTS = 8;

/** One replica fails every third request before any output. A reply to `hang` stops after one token. */
async function startFleet(context, usage = {}) {
  const valkey = await startValkey(context, { appendonly: "yes", appendfsync: "always" });
  const counted = { requests: 0, promptTokens: 0, outputTokens: 0 };
  const engines = [await startFakeEngine(), await startFakeEngine()];
  let failures = 0;
  for (const [index, engine] of engines.entries()) {
    let seen = 0;
    engine.script("load-", (response, { body }) => {
      if (index === 0 && ++seen % 3 === 0) {
        failures++;
        return response.writeHead(500).end();
      }
      counted.requests++;
      counted.promptTokens += PROMPT_TOKENS;
      counted.outputTokens++;
      const counts = { prompt_tokens: PROMPT_TOKENS, completion_tokens: 1 };
      const early = body.stream_options.continuous_usage_stats ? counts : undefined;
      response.write(sse({ ...delta({ content: "ok" }), usage: early }));
      if (JSON.stringify(body).includes("load-hang")) return;
      response.end(`${sse({ ...delta({}, "stop"), usage: counts })}data: [DONE]\n\n`);
    });
  }
  const models = modelsAt(
    "vllm",
    engines.map(({ url }) => url),
    { healthIntervalMs: 1000 },
  );
  const config = writeConfig(scratchFolder(), {
    state: valkey.url,
    models,
    usage: usage,
  });
  const gateways = await Promise.all([serveGateway(config), serveGateway(config)]);

  let sentCount = 0;
  async function request(gateway, hangsUp) {
    const messages = say(`load-${hangsUp ? "hang" : "end"} ${sentCount++}`);
    const response = await gateway.post("alice", { messages, stream: true });
    if (!hangsUp || !response.ok) return response.text().then(() => response.status);
    const reader = response.body.getReader();
    await reader.read();
    await reader.cancel();
  }
  const load = (targets, rounds, hangsUp = (round) => round % 5 === 0) =>
    Promise.all(
      Array.from({ length: CLIENTS }, async (_, client) => {
        for (let round = 0; round < rounds; round++)
          await request(targets[client % targets.length], hangsUp(round));
      }),
    );
  const totals = async (gateway) => (await gateway.usage())?.[0];
  return { valkey, gateways, counted, load, totals, failures: () => failures };
}

test("two gateways' usage equals the engines' count, after a ten-second outage and a drain", async (context) => {
  const { valkey, gateways, counted, load, totals, failures } = await startFleet(context);
  const [first, second] = gateways;
  await load(gateways, 25);
  await expect.poll(() => totals(first)).toMatchObject(counted);
  expect((await totals(first)).estimatedRequests).toBeGreaterThan(0);
  expect(failures()).toBeGreaterThan(0);

  const loading = load(gateways, 25);
  await valkey.kill();
  await Promise.all([loading, sleep(10_000)]);
  expect(await first.metric("usage_waiting_rows")).toBeGreaterThan(0);
  await valkey.start();
  await expect.poll(() => totals(first)).toMatchObject(counted);

  await load(gateways, 10);
  second.child.kill("SIGTERM");
  expect((await second.result).status).toBe(0);
  expect(await totals(first)).toMatchObject(counted);
});

test("kill -9 loses only what came after the last write", async (context) => {
  const { gateways, counted, load, totals } = await startFleet(context);
  const [first, second] = gateways;
  await load([second], 10);
  await expect.poll(() => totals(first)).toMatchObject(counted);
  const storedCount = counted.requests;
  await load([second], 2);
  await second.kill();
  const { requests } = await totals(first);
  expect(requests).toBeGreaterThanOrEqual(storedCount);
  expect(requests).toBeLessThanOrEqual(counted.requests);
});

test("two gateways overshoot a budget by no more than one request", async (context) => {
  const allowedCount = 40;
  const budgets = [{ tenant: "acme", monthlyTokens: allowedCount * (PROMPT_TOKENS + 1) }];
  const { gateways, counted, load } = await startFleet(context, { budgets });
  await load(gateways, 20, () => false);
  expect(counted.requests).toBeGreaterThanOrEqual(allowedCount);
  expect(counted.requests).toBeLessThanOrEqual(allowedCount + 1);
});

test("a batch whose answer was lost counts once, and only a sweep deletes it", async (context) => {
  const valkey = await startValkey(context);
  const store = await ValkeyStore.open(valkey.url);
  const rows = new Map([['["é\\ud800"]', [1, 2 ** 50, 0.1]]]);
  const batch = { sequence: 1, additions: new Map([["2999-01", rows]]) };
  for (const sequence of [1, 1, 2]) await store.usage.add({ ...batch, sequence });
  expect([...(await store.usage.read("2999-01")).values()]).toEqual([[2, 2 ** 51, 0.2]]);
  const key = "kvfence:usage:v1:2999-01";
  expect(await valkey.command("PTTL", key)).toBe(-1);

  // Tables were once stored with an expiry.
  await valkey.command("PEXPIRE", key, 3_600_000);
  await store.usage.sweep(Date.parse("2999-02-01"));
  expect(await valkey.command("PTTL", key)).toBe(-1);
  await store.usage.sweep(Date.parse("2999-02-02"));
  expect(await valkey.command("EXISTS", key)).toBe(0);
  store.close();
});
