// @module-tag outside
// Two gateway processes and a real Valkey. The engines are doubles, whose one cache forgets nothing
// and names the request that each hit came from. KVFENCE_CHAOS_SEED and KVFENCE_CHAOS_ROUNDS vary it.
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { seededRandom, shuffled } from "../../proto/support/seeded-random.ts";
import { modelsAt, sse, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { finishChunk, textChunk } from "../../testing/engines/scripted-gateway.ts";
import { say, user } from "../../testing/gateway.ts";
import { countsOf, endingOf, keepDoing, times } from "../../testing/load.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { serveGateway, writeConfig } from "../../testing/served-gateway.ts";
import { startValkey } from "../../testing/valkey.ts";
import { LEASE_MS } from "./leased-state.ts";

const SEED = process.env.KVFENCE_CHAOS_SEED ?? "1";
const ROUNDS = Number(process.env.KVFENCE_CHAOS_ROUNDS ?? 1);
const TENANT_OF = { alice: "acme", bob: "acme", yan: "globex", zoe: "globex" };
const NAMES = Object.keys(TENANT_OF);
const EXPLICIT_ERRORS = ["engine_failed", "model_unavailable", "isolation_unproven"];

/** Answers `from <id>.`, with the first request that had the same salt and the same prompt up to its id. */
function tellingCache(requests) {
  const firstIds = new Map();
  return async ({ route, body }, response) => {
    const [, prefix, id] = /^(.*)REQUEST (\d+)/.exec(JSON.stringify(body?.messages ?? "")) ?? [];
    if (route !== "/completions" || id === undefined) return false;
    const key = `${body.cache_salt} ${prefix}`;
    if (!firstIds.has(key)) firstIds.set(key, id);
    requests[id].cachedAtMs ??= performance.now();
    response.write(sse(textChunk(`from ${firstIds.get(key)}`)));
    await sleep(60);
    response.end(`${sse(textChunk("."))}${sse(finishChunk("stop"))}data: [DONE]\n\n`);
    return true;
  };
}

async function startCluster(context, intercept) {
  const valkey = await startValkey(context);
  const engines = await Promise.all(times(3, () => startFakeEngine({ intercept })));
  const path = writeConfig(scratchFolder(), {
    state: valkey.url,
    logLevel: "warn",
    limits: { keyRate: { requestsPerMinute: 1_000_000 } },
    models: modelsAt(
      "vllm",
      engines.map(({ url }) => url),
      { healthIntervalMs: 200 },
    ),
    keys: NAMES.map((name) => user(name, { tenant: TENANT_OF[name] })),
  });
  const gateways = await Promise.all(times(2, () => serveGateway(path)));

  async function restartGateway(index) {
    gateways[index].wasKilled = true;
    await gateways[index].kill();
    gateways[index] = await serveGateway(path);
  }
  async function restartEngine(index) {
    await engines[index].close();
    await sleep(300);
    engines[index] = await startFakeEngine({ intercept }, engines[index].port);
  }
  async function restartValkey(snapshot) {
    await valkey.kill();
    await sleep(300);
    await valkey.start(snapshot);
  }
  async function slowValkey() {
    valkey.delayMs = 2000;
    await sleep(LEASE_MS + 1000);
    valkey.delayMs = 0;
  }
  return { valkey, gateways, restartGateway, restartEngine, restartValkey, slowValkey };
}

test(`faults in the order of seed ${SEED} cut no answer short, cross no domain and undo no purge`, {
  timeout: ROUNDS * 180_000,
}, async (context) => {
  const requests = [];
  const purges = [];
  const cluster = await startCluster(context, tellingCache(requests));
  const { valkey, gateways } = cluster;
  const [faultRandom, loadRandom] = [seededRandom(SEED), seededRandom(`${SEED} load`)];
  const anyOf = (items) => items[Math.floor(loadRandom() * items.length)];

  const stopLoad = keepDoing(8, async (lane) => {
    const gateway = anyOf(gateways);
    if (gateway.wasKilled) return;
    const request = { name: anyOf(NAMES), gateway, sentAtMs: performance.now() };
    const id = requests.push(request) - 1;
    const body = {
      messages: say(`The same document for all. REQUEST ${id}`),
      stream: lane % 2 === 0,
    };
    Object.assign(request, await endingOf(request.gateway.post(request.name, body)));
    request.mayBreak = request.gateway.wasKilled;
    const source = requests[/^from (\d+)\.$/.exec(request.text)?.[1]];
    if (request.outcome === "ok" && source === undefined) request.outcome = "truncated";
    if (source !== request) request.source = source;
  });
  /** The control, and what gives a later fault something to bring back. */
  async function untilAllHit() {
    const start = requests.length;
    const hitters = () =>
      requests
        .slice(start)
        .filter(({ source }) => source)
        .map(({ name }) => name);
    await expect.poll(() => new Set(hitters()).size).toBe(NAMES.length);
  }
  await untilAllHit();
  const oldSnapshot = await valkey.snapshot();

  const stopPurges = keepDoing(3, async () => {
    const purge = { name: anyOf(NAMES), sentAtMs: performance.now() };
    const target = { tenant: TENANT_OF[purge.name], user: purge.name };
    const reply = await anyOf(gateways)
      .admin("purge", target)
      .catch(() => undefined);
    if (reply?.status === 200) purges.push({ ...purge, acknowledgedAtMs: performance.now() });
    else await sleep(100);
  });
  await expect.poll(() => purges.length).toBeGreaterThan(0);

  const faults = [
    () => cluster.restartEngine(Math.floor(faultRandom() * 3)),
    () => Promise.all(times(3, cluster.restartEngine)),
    () => cluster.restartGateway(Math.floor(faultRandom() * 2)),
    async () => cluster.restartValkey(await valkey.snapshot()),
    () => valkey.command("FLUSHALL"),
    () => cluster.restartValkey(oldSnapshot),
    // With no gateway left to remember the purges, only the store itself can give the loss away.
    () => Promise.all([cluster.restartValkey(oldSnapshot), ...times(2, cluster.restartGateway)]),
    cluster.slowValkey,
  ];
  for (const fault of times(ROUNDS, () => shuffled(faults, faultRandom)).flat()) {
    await fault();
    await sleep(600);
    await untilAllHit();
  }
  await Promise.all([stopLoad(), stopPurges()]);

  const hits = requests.filter(({ source }) => source);
  const isUndone = ({ name, source, sentAtMs }) =>
    purges.some(
      (purge) =>
        purge.name === name &&
        source.cachedAtMs < purge.sentAtMs &&
        purge.acknowledgedAtMs < sentAtMs,
    );
  const endsBadly = ({ outcome, mayBreak }) =>
    outcome === "broken" ? !mayBreak : outcome !== "ok" && !EXPLICIT_ERRORS.includes(outcome);
  const violations = {
    badEndings: countsOf(requests.filter(endsBadly).map(({ outcome }) => outcome)),
    crossingHits: hits.filter(({ name, source }) => source.name !== name).length,
    purgedHits: hits.filter(isUndone).length,
  };
  const outcomes = countsOf(requests.map(({ outcome }) => outcome));
  console.log(JSON.stringify({ seed: SEED, outcomes, hits: hits.length, purges: purges.length }));
  expect(violations).toEqual({ badEndings: {}, crossingHits: 0, purgedHits: 0 });
});
