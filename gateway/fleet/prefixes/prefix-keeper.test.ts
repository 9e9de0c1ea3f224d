// Replicas and their holders are doubles, so that restarts, faults and slow warm-ups are exact.
import { expect, onTestFinished, test } from "vitest";
import { configOf, SECRET } from "../../../testing/gateway.ts";
import { ManualClock } from "../../../testing/manual-clock.ts";
import { sleep } from "../../core/clock.ts";
import { GatewayError } from "../../core/errors.ts";
import { createLogger } from "../../core/log.ts";
import { WastedWarmup } from "../../engines/prefix-holder.ts";
import { fleetContextOf, fleetInputsOf } from "../../server/deployment.ts";
import { MemoryStore } from "../../state/memory-store.ts";
import { Fleet } from "../fleet.ts";
import { prefixFiguresOf } from "./figures.ts";
import { MAX_CONCURRENT_WARMUPS } from "./warmup-turns.ts";

const [A, B, C] = ["a", "b", "c"].map((host) => `http://${host}.test`);
const WARMUP_MS = 100;
const RENEWAL_MS = 60_000;
const NEVER = new AbortController().signal;
const COSTS = {
  cold: [
    { promptLength: 0, firstTokenMs: 1 },
    { promptLength: 1000, firstTokenMs: 101 },
  ],
  requestMs: 0,
  stepMs: 1,
  streamMs: 0,
  positionMs: 0,
  bytesPerToken: 3,
};
const TERMS = { costs: COSTS, headroom: 1, maxRunning: 4, chunkTokens: 512, cycleMs: 0 };
const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));

/** A character is a token. */
function prefixOf(tenant, name, tokens = 100) {
  return {
    id: `${tenant}/${name}`,
    name: String(name),
    input: { kind: "text", text: "x".repeat(tokens) },
    audience: { id: tenant, kind: "key", tenant },
    within: [],
    registrant: { model: "m", spec: { scope: "user", identity: { tenant }, narrowing: {} } },
  };
}

function serverOn(clock, pins) {
  const server = { held: new Map(), warmed: [], calls: [], faults: {}, isUp: true, mostAtOnce: 0 };
  let runningCount = 0;
  function call(name) {
    server.calls.push(name);
    if (server.faults[name]) throw new GatewayError(server.faults[name], "A planted fault.");
  }
  const holder = {
    pins,
    renewalIntervalMs: RENEWAL_MS,
    async hold({ id, input }, signal) {
      call("hold");
      server.mostAtOnce = Math.max(server.mostAtOnce, ++runningCount);
      await sleep(clock, WARMUP_MS);
      runningCount--;
      const tokens = input.text.length;
      server.held.set(id, { sharedTokens: tokens, computedTokens: 0 });
      server.warmed.push(id);
      signal.throwIfAborted();
      return { sharedTokens: tokens, computedTokens: tokens * (server.openingCount ?? 1) };
    },
    async renew(prefixes) {
      call("renew");
      const held = prefixes.filter(({ id }) => server.held.has(id));
      return new Map(held.map(({ id }) => [id, server.held.get(id)]));
    },
    async release(prefixes) {
      call("release");
      for (const { id } of prefixes) server.held.delete(id);
    },
  };
  server.restart = () => {
    server.held.clear();
    server.holder = { ...holder };
  };
  server.restart();
  return server;
}

/** A store on disk would answer in real time, which the manual clock does not wait for. */
function recordsInMemory() {
  const stores = new Map();
  const storeOf = (group, id) => {
    const key = JSON.stringify([group, id]);
    if (!stores.has(key)) stores.set(key, new MemoryStore());
    return stores.get(key);
  };
  return {
    get: (group, id) => storeOf(group, id).read(),
    put: async (group, id, { expectedHead, textFor }) =>
      (await storeOf(group, id).write(expectedHead, textFor)) ? "written" : "conflict",
  };
}

function worldOf({ pins = true } = {}) {
  const clock = new ManualClock();
  const servers = Object.fromEntries([A, B, C].map((url) => [url, serverOn(clock, pins)]));
  const records = recordsInMemory();
  const replicaAt = ({ name, url, pool }) => ({
    name,
    pool,
    contextTokens: 1000,
    get isReady() {
      return servers[url].isUp;
    },
    get prefixHolder() {
      return servers[url].holder;
    },
    countTokens: async ({ request }) => request.input.text.length,
    start: async () => {},
    update() {},
    close: async () => {},
  });

  /** Runs the clock until `work` has ended. */
  async function finish(work) {
    let isDone = false;
    const end = () => {
      isDone = true;
    };
    work.then(end, end);
    expect(await clock.advanceUntil(() => isDone, 60_000)).toBe(true);
    return work;
  }

  async function gateway(model = {}, settings = {}) {
    const configFor = (changes) =>
      configOf({ models: { m: { engine: "vllm", urls: [A], ...model, ...changes } }, ...settings });
    const config = configFor();
    const inputs = fleetInputsOf(config, SECRET, createLogger("silent"), clock);
    inputs.histories.keepIn({ records }, clock);
    const context = fleetContextOf(inputs, config);
    const book = inputs.jobs.prefixes;
    const fleet = new Fleet(config, context, () => ({ replicaAt }), book);
    const keeper = fleet.prefixes;
    const bill = [];
    keeper.onWarmup = ({ id }, tokens) => bill.push([id, tokens]);
    onTestFinished(() => fleet.close());
    await finish(fleet.start());
    async function register(prefix) {
      const holding = await finish(keeper.admit(prefix, NEVER));
      book.apply({ added: [prefix] });
      return holding;
    }
    const reload = (changes) => fleet.update(configFor(changes), context, () => {});
    return { fleet, keeper, book, bill, register, reload };
  }
  return { clock, servers, gateway, finish };
}

test("a prefix is held on its tenant's replicas and prefillers, and on no others", async () => {
  const { servers, gateway } = worldOf();
  const urls = [A, { url: B, prefill: true }, { url: C, pool: "big" }];
  const keys = ["acme", "big"].map((tenant) => ({ key: `the-key-of-${tenant}-for-tests`, tenant }));
  const { keeper, register, bill } = await gateway({ urls }, { keys });
  const prefix = prefixOf("acme", "guide");
  expect(await register(prefix)).toEqual({ sharedTokens: 100, computedTokens: 200 });
  expect(await register(prefix)).toEqual({ sharedTokens: 100, computedTokens: 0 });
  await register(prefixOf("big", "guide"));
  expect([A, B, C].map((url) => [...servers[url].held.keys()])).toEqual([
    ["acme/guide"],
    ["acme/guide"],
    ["big/guide"],
  ]);
  expect(keeper.stateOf(prefix)).toEqual({ sharedTokens: 100, warmReplicas: 2, replicas: 2 });
  expect(bill).toEqual([]);
});

test("a registration pays for a warm-up that turns out not to fit, and a retry does not", async () => {
  const { clock, servers, gateway } = worldOf();
  const { register, book, bill } = await gateway();
  servers[A].holder.hold = () => Promise.reject(new WastedWarmup("No room.", 100));
  const refused = register(prefixOf("acme", "guide"));
  await expect(refused).rejects.toMatchObject({ code: "prefix_does_not_fit" });
  book.apply({ added: [prefixOf("acme", "stored")] });
  await clock.advance(2 * RENEWAL_MS);
  expect(bill).toEqual([["acme/guide", 100]]);
});

test("the operator's are warm before the gateway is ready", async () => {
  const { servers, gateway } = worldOf();
  const { fleet } = await gateway({}, { publicPrompts: { start: { prompt: "Once upon a time" } } });
  expect(fleet.isReady).toBe(true);
  expect(servers[A].held.size).toBe(1);
});

test("one that a replica refuses is held nowhere, and its warm-ups are billed", async () => {
  const { clock, servers, gateway } = worldOf();
  const { register, bill } = await gateway({ urls: [A, B] });
  servers[B].faults.hold = "prefix_does_not_fit";
  const refused = register(prefixOf("acme", "guide"));
  await expect(refused).rejects.toMatchObject({ code: "prefix_does_not_fit" });
  await clock.advance(1000);
  expect(servers[A].warmed).toEqual(["acme/guide"]);
  expect(servers[A].held.size).toBe(0);
  expect(bill).toEqual([["acme/guide", 100]]);
});

test("one that is admitted and never stored is released", async () => {
  const { clock, servers, gateway, finish } = worldOf();
  const { keeper } = await gateway();
  await finish(keeper.admit(prefixOf("acme", "guide"), NEVER));
  expect(servers[A].held.size).toBe(1);
  await clock.advance(62_000);
  expect(servers[A].held.size).toBe(0);
});

test("a registration says so when no replica is up, or none can share", async () => {
  const { servers, gateway } = worldOf();
  const { register } = await gateway();
  const prefix = prefixOf("acme", "guide");
  servers[A].holder = undefined;
  await expect(register(prefix)).rejects.toMatchObject({ code: "prefix_not_shareable" });
  servers[A].isUp = false;
  await expect(register(prefix)).rejects.toMatchObject({ code: "model_unavailable" });
});

test("restarted, new and reloaded replicas are warmed, at the tenant's cost", async () => {
  const { clock, servers, gateway } = worldOf();
  const { keeper, register, reload, bill } = await gateway();
  const prefix = prefixOf("acme", "guide");
  await register(prefix);
  servers[A].restart();
  expect(keeper.stateOf(prefix).warmReplicas).toBe(0);
  await clock.advance(2000);
  reload({ urls: [A, B] });
  await clock.advance(2000);
  reload({ urls: [A, B, C], upstreamModel: "another" });
  await clock.advance(2000);
  expect(keeper.stateOf(prefix)).toMatchObject({ warmReplicas: 3, replicas: 3 });
  expect(bill).toEqual(times(3, () => [prefix.id, 100]));
});

test.each([
  ["once its prefixes are warm", 20, 20],
  ["without the last of a long backlog", 1000, 300],
])("a reload's new model takes over %s", async (_, count, warmCount) => {
  const { clock, servers, gateway } = worldOf();
  const { fleet, keeper, book, register, reload } = await gateway();
  const [first, ...others] = times(count, (index) => prefixOf("acme", index));
  await register(first);
  const old = fleet.models.get("m");
  reload({ urls: [B], upstreamModel: "another" });
  await clock.advance(WARMUP_MS / 2);
  book.apply({ added: others });
  expect(keeper.stateOf(first)).toMatchObject({ warmReplicas: 1, replicas: 1 });

  expect(await clock.advanceUntil(() => fleet.models.get("m") !== old, 60_000)).toBe(true);
  expect(servers[B].warmed.length).toBeCloseTo(warmCount, -1);
  expect(keeper.stateOf(first)).toMatchObject({ warmReplicas: 1, replicas: 1 });
});

test("a prefix that a reload's new model refuses does not hold it up", async () => {
  const { clock, servers, gateway } = worldOf();
  const { fleet, register, reload } = await gateway();
  await register(prefixOf("acme", "guide"));
  const old = fleet.models.get("m");
  servers[B].faults.hold = "prefix_does_not_fit";
  reload({ urls: [B], upstreamModel: "another" });
  await clock.advance(1000);
  expect(fleet.models.get("m")).not.toBe(old);
});

test("a registration waits for no other tenant's backlog, and for one warm-up of its own", async () => {
  const { clock, servers, gateway } = worldOf();
  const { book, register } = await gateway();
  book.apply({ added: times(3000, (index) => prefixOf(`t${index % 3}`, index)) });
  book.apply({ added: times(50, (index) => prefixOf("busy", index)) });
  await clock.advance(250);
  for (const [tenant, mostMs] of [
    ["acme", WARMUP_MS],
    ["busy", 2 * WARMUP_MS],
  ]) {
    const startMs = clock.nowMs();
    await register(prefixOf(tenant, "new"));
    expect(clock.nowMs() - startMs).toBeLessThanOrEqual(mostMs);
  }
  expect(servers[A].mostAtOnce).toBe(MAX_CONCURRENT_WARMUPS + 1);
});

test("tenants take turns, a few at a time", async () => {
  const { clock, servers, gateway } = worldOf();
  const { book } = await gateway();
  const backlogs = times(8, (tenant) => times(5, (index) => prefixOf(`t${tenant}`, index)));
  book.apply({ added: backlogs.flat() });
  await clock.advance(2.5 * WARMUP_MS);
  expect(servers[A].warmed.toSorted()).toEqual(backlogs.map(([first]) => first.id));
  expect(servers[A].mostAtOnce).toBe(MAX_CONCURRENT_WARMUPS);
});

test("10,000 pins are found and renewed in ten calls each time, and none need no call", async () => {
  const { clock, servers, gateway } = worldOf();
  const { book, keeper } = await gateway();
  await clock.advance(RENEWAL_MS);
  expect(servers[A].calls).toEqual([]);

  const added = times(10_000, (index) => prefixOf(`t${index % 200}`, index));
  for (const { id } of added) servers[A].held.set(id, { sharedTokens: 100, computedTokens: 0 });
  book.apply({ added });
  await clock.advance(RENEWAL_MS + 1000);
  expect(servers[A].calls).toEqual(times(20, () => "renew"));
  const rows = prefixFiguresOf(keeper);
  expect(rows).toHaveLength(101);
  expect(rows.at(-1)).toMatchObject({ tenant: "(others)", counts: { warm: 5000 } });
});

test("twenty gateways warm a restarted engine once", async () => {
  const { clock, servers, gateway } = worldOf();
  const added = times(5, (index) => prefixOf("acme", index));
  const gateways = [];
  while (gateways.length < 20) gateways.push(await gateway());
  for (const { book } of gateways) book.apply({ added });
  await clock.advance(3000);
  servers[A].restart();
  await clock.advance(4000);
  expect(servers[A].warmed).toHaveLength(2 * added.length);
  expect(gateways.flatMap(({ bill }) => bill)).toHaveLength(2 * added.length);
  for (const { keeper } of gateways)
    expect(added.map((prefix) => keeper.stateOf(prefix).warmReplicas)).toEqual([1, 1, 1, 1, 1]);
});

test("a gateway that hears late of a deletion undoes its own warm-up", async () => {
  const { clock, servers, gateway, finish } = worldOf();
  const [first, late] = [await gateway(), await gateway()];
  const prefix = prefixOf("acme", "guide");
  await first.register(prefix);
  late.book.apply({ added: [prefix] });
  await clock.advance(1000);
  first.book.apply({ removed: [prefix] });
  await finish(first.keeper.released([prefix]));
  expect(servers[A].held.size).toBe(0);

  const holdCount = () => servers[A].calls.filter((name) => name === "hold").length;
  expect(await clock.advanceUntil(() => holdCount() === 2, 2 * RENEWAL_MS)).toBe(true);
  late.book.apply({ removed: [prefix] });
  await finish(late.keeper.released([prefix]));
  expect(servers[A].warmed).toHaveLength(2);
  expect(servers[A].held.size).toBe(0);
});

test("failed warm-ups and releases are retried, less and less often", async () => {
  const { clock, servers, gateway, finish } = worldOf();
  const { book, keeper } = await gateway();
  const server = servers[A];
  const prefix = prefixOf("acme", "guide");
  const countOf = (wanted) => server.calls.filter((name) => name === wanted).length;
  server.faults = { hold: "engine_failed" };
  book.apply({ added: [prefix] });
  await clock.advance(60_000);
  expect(countOf("hold")).toBe(6);
  expect(keeper.stateOf(prefix)).toMatchObject({ warmReplicas: 0, problem: "engine_failed" });
  server.faults = { release: "engine_failed" };
  await clock.advance(10_000);
  expect(keeper.stateOf(prefix)).toEqual({ sharedTokens: 100, warmReplicas: 1, replicas: 1 });

  book.apply({ removed: [prefix] });
  await finish(keeper.released([prefix]));
  await clock.advance(20_000);
  expect([countOf("release"), server.held.size]).toEqual([5, 1]);
  server.faults = {};
  await clock.advance(10_000);
  expect(server.held.size).toBe(0);
});

test("pins that cannot be renewed are not called warm for long", async () => {
  const { clock, servers, gateway } = worldOf();
  const { keeper, register } = await gateway();
  const prefix = prefixOf("acme", "guide");
  await register(prefix);
  servers[A].faults = { renew: "engine_failed" };
  await clock.advance(RENEWAL_MS + 40_000);
  expect(keeper.stateOf(prefix)).toMatchObject({ warmReplicas: 0, problem: "engine_failed" });
  servers[A].faults = {};
  await clock.advance(20_000);
  expect(keeper.stateOf(prefix).warmReplicas).toBe(1);
});

test("a release that is still owed does not undo a new registration", async () => {
  const { clock, servers, gateway } = worldOf();
  const { book, register } = await gateway();
  const prefix = prefixOf("acme", "guide");
  await register(prefix);
  servers[A].faults = { release: "engine_failed" };
  book.apply({ removed: [prefix] });
  await register(prefix);
  servers[A].faults = {};
  await clock.advance(10_000);
  expect(servers[A].held.size).toBe(1);
});

test("an engine that does not pin takes one context of each tenant's, and renews them", async () => {
  const { clock, servers, gateway } = worldOf({ pins: false });
  const { book, register } = await gateway();
  const [first, second] = times(2, (index) => prefixOf("acme", index, 600));
  await register(first);
  await expect(register(second)).rejects.toMatchObject({ code: "prefix_does_not_fit" });
  await register(prefixOf("other", 0, 600));
  book.apply({ removed: [first] });
  await register(second);
  servers[A].held.clear();
  await clock.advance(RENEWAL_MS + 1000);
  expect([...servers[A].held.keys()].sort()).toEqual(["acme/1", "other/0"]);
});

test("a warm-up counts as a miss in the queue that padded replies wait for", async () => {
  const { clock, gateway, finish } = worldOf();
  const { fleet, keeper } = await gateway();
  const queues = fleet.board.follow(A);
  queues.terms = TERMS;
  const waitMs = () => queues.queueOf("").open().waitMs(10).total;
  const idleMs = waitMs();
  const admitted = keeper.admit(prefixOf("acme", "guide", 900), NEVER);
  await clock.advance(10);
  expect(waitMs() - idleMs).toBeCloseTo(80);
  await finish(admitted);
  expect(queues.openCount).toBe(0);
});

test("under lanes a tenant's warm-ups keep to its own lane's share", async () => {
  const { clock, servers, gateway } = worldOf();
  const { fleet, book, register } = await gateway();
  const model = fleet.models.get("m");
  Object.defineProperty(model, "lanes", { value: ["busy", "quiet"] });
  const queues = fleet.board.follow(A);
  const lanes = { count: 2, headroom: 1, maxPromptTokens: 1000, promptShare: 0.1 };
  queues.terms = { ...TERMS, lanes };
  const waitMsOf = (lane) => queues.queueOf(lane).open().waitMs(10).total;
  const idleMs = waitMsOf("quiet");
  book.apply({ added: times(50, (index) => prefixOf("busy", index, 1000)) });
  // Each takes 100 ms of the engine's time, of which the lane has a twentieth.
  await clock.advance(9000);
  expect(servers[A].warmed).toHaveLength(5);
  expect(waitMsOf("busy")).toBeGreaterThan(idleMs);
  expect(waitMsOf("quiet")).toBe(idleMs);
  servers[A].openingCount = 2;
  await clock.advance(20_000);
  expect(servers[A].warmed).toHaveLength(10);
  const tooLong = register(prefixOf("quiet", "long", 1001));
  await expect(tooLong).rejects.toMatchObject({ code: "context_length_exceeded" });
});
