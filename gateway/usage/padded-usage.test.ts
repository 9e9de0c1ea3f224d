// A real gateway on a manual clock, so that times compare exactly. The engine is a model of one, so that a
// test can turn a miss into a hit and change nothing else. Usage is stored in memory, which takes no time.
import { pino } from "pino";
import { expect, test } from "vitest";
import { configOf, keyOf, say, user } from "../../testing/gateway.ts";
import { ManualClock } from "../../testing/manual-clock.ts";
import { BatchingEngine } from "../../testing/simulation/batching-engine.ts";
import { Connection } from "../../testing/simulation/connection.ts";
import { SLOW } from "../../testing/slow.ts";
import { serve } from "../pipeline/lifecycle.ts";
import { callerRoutes } from "../server/caller-routes.ts";
import { assemble, dismantle } from "../server/deployment.ts";
import { MemoryStore } from "../state/memory-store.ts";
import { addTo } from "./counts.ts";

const PROMPT = "#".padEnd(2000, "x");
const LOOK_INTERVAL_MS = 20;
const LOOK_COUNT = 30;

class ReportingEngine extends BatchingEngine {
  async generate(job, signal) {
    const hitsBefore = this.hitCount;
    const { sharing, events } = await super.generate(job, signal);
    const cachedTokens = this.hitCount > hitsBefore ? PROMPT.length - 1 : 0;
    async function* reported() {
      for await (const event of events) {
        yield event.usage ? { ...event, usage: { ...event.usage, cachedTokens } } : event;
      }
    }
    return { sharing, events: reported() };
  }
}

function usageInMemory() {
  const tables = new Map();
  return {
    async add({ additions }) {
      for (const [name, rows] of additions) {
        tables.set(name, tables.get(name) ?? new Map());
        for (const [id, counts] of rows) addTo(tables.get(name), id, counts);
      }
    },
    read: async (name) => new Map(tables.get(name)),
    exchangeHolds: async () => new Map(),
    async sweep() {},
  };
}

/** All that a caller can learn, every few milliseconds, while one of its requests runs and ends. */
async function seenDuring({ padding, isHit, hangUpAfterMs }) {
  const clock = new ManualClock(4);
  const engine = new ReportingEngine({
    clock,
    order: "first come, first served",
    isHit: (prompt) => isHit && prompt === PROMPT,
    placeCount: 8,
  });
  const config = configOf({
    witness: false,
    models: {
      m: { engine: "vllm", urls: ["http://engine.invalid"], prices: { prompt: 100, cached: 1 } },
    },
    policies: { default: { scope: "tenant", padding } },
    keys: [user("alice")],
    limits: { keyRate: { requestsPerMinute: 100, tokensPerMinute: 10_000 } },
    usage: { budgets: [{ tenant: "acme", monthlyCost: 100 }] },
  });
  const store = Object.assign(new MemoryStore(), { usage: usageInMemory() });
  const substitutes = { clock, engineFor: () => engine, store, random: () => 0.5 };
  const deployment = await assemble(config, pino({ level: "silent" }), substitutes);
  const routes = callerRoutes(deployment);
  void deployment.state.start().then(() => deployment.fleet.start());
  await clock.advance(10_240 - clock.nowMs());

  const seen = [];
  function call(path, body) {
    const headers = { authorization: `Bearer ${keyOf("alice")}` };
    const connection = new Connection({ headers, body }, deployment.limits, clock);
    const endpoint = routes.find((route) => route.path === path);
    void serve(connection, endpoint, deployment).then(() => {
      const rates = Object.entries(connection.reply.headers()).filter(([name]) =>
        /rate/.test(name),
      );
      const usage = body ? undefined : JSON.parse(connection.received);
      seen.push({ atMs: clock.nowMs(), rates: Object.fromEntries(rates), usage });
    });
    return connection;
  }
  const chat = (messages) => call("/v1/chat/completions", { model: "m", messages, max_tokens: 3 });

  const watched = chat(say(PROMPT));
  if (hangUpAfterMs) clock.after(hangUpAfterMs, () => watched.hangUp());
  for (let look = 0; look < LOOK_COUNT; look++) {
    await clock.advance(LOOK_INTERVAL_MS);
    call("/v1/usage");
    seen.push({ figures: { ...deployment.metrics.tenants.figures.get("acme") } });
    // Its headers show whether the first request's tokens have been corrected yet.
    if (look === 3 || look === 20) chat(say("hi"));
  }
  await clock.advance(1000);
  void dismantle(deployment);
  await clock.advance(1000);
  expect(engine.hitCount).toBe(Number(isHit));
  return seen;
}

const partOf = (seen, part) => seen.map((each) => each[part]).filter(Boolean);

test(
  "without padding, usage, rate headers and a tenant's metrics each show a hit",
  SLOW,
  async () => {
    const [hit, miss] = [await seenDuring({ isHit: true }), await seenDuring({ isHit: false })];
    for (const part of ["usage", "rates", "figures", "atMs"]) {
      expect(partOf(hit, part), part).not.toEqual(partOf(miss, part));
    }
  },
);

test.for([
  ["runs to its end", undefined],
  ["is abandoned when only a hit could have finished", 60],
])(
  "none of them shows a padded hit that %s, by value or by time",
  SLOW,
  async ([, hangUpAfterMs]) => {
    const run = (isHit) => seenDuring({ padding: { ttftMs: 300 }, isHit, hangUpAfterMs });
    const [hit, miss] = [await run(true), await run(false)];
    expect(hit).toEqual(miss);
    expect(partOf(hit, "usage").at(-1).month.requests).toBeGreaterThan(0);
    expect(partOf(hit, "figures").at(-1).unknownTokens).toBeGreaterThan(0);
  },
);
