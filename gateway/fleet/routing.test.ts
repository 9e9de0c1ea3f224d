// The replicas are doubles, since four real engines under load would not fit a test machine.
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { inParallel } from "../../bench/in-parallel.ts";
import { delta, modelsAt, sse, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { eventsOf, gatewayForTest, say, under } from "../../testing/gateway.ts";
import { SLOW } from "../../testing/slow.ts";

const SUPPORT = "The one public prompt that they all start with.";
const CUE = "conversation";

/** Each replica answers with its own number, after a moment's work. */
async function fleetOf(count, urlsOf = (urls) => urls, config = {}) {
  const engines = await Promise.all(Array.from({ length: count }, () => startFakeEngine()));
  for (const [index, engine] of engines.entries()) {
    engine.script(CUE, async (response) => {
      await sleep(20);
      response.end(sse(delta({ content: String(index) }, "stop")));
    });
  }
  const models = modelsAt("vllm", urlsOf(engines.map(({ url }) => url)), { healthIntervalMs: 200 });
  const gateway = await gatewayForTest({
    models,
    publicPrompts: { support: { text: SUPPORT } },
    ...config,
  });
  return { engines, gateway };
}

const repeat = (count, ...rest) => inParallel(Array(count).keys(), ...rest);

test(
  "1,000 conversations spread over 4 replicas, and their later turns return",
  SLOW,
  async ({ annotate }) => {
    const { gateway } = await fleetOf(4);
    const loads = [0, 0, 0, 0];
    let returns = 0;
    await repeat(1000, 48, async (index) => {
      const messages = under(SUPPORT, `${CUE} ${index}`);
      const { text: home } = await gateway.chat("alice", messages);
      loads[home]++;
      for (let turn = 0; turn < 2; turn++) {
        messages.push({ role: "assistant", content: home }, ...say("and then?"));
        if ((await gateway.chat("alice", messages)).text === home) returns++;
      }
    });
    await annotate(`loads ${loads}, ${returns} of 2000 later turns returned`);
    expect(Math.max(...loads)).toBeLessThanOrEqual(1.25 * 250);
    expect(returns / 2000).toBeGreaterThanOrEqual(0.95);
  },
);

test("one user's agents spread out behind the same rules, and return", SLOW, async () => {
  const { gateway } = await fleetOf(8);
  const tools = [{ type: "function", function: { name: "shell", parameters: { type: "object" } } }];
  const rules = say(`${CUE} ${"Keep the tests passing. ".repeat(64)}`);
  const homes = new Set();
  // Replicas' ports decide the hash. Of ten tasks, all fall on two replicas once in 40,000 runs.
  for (let task = 0; task < 10; task++) {
    const messages = [...rules, ...say(`Task ${task}`)];
    const { text: home } = await gateway.chat("alice", messages, { tools });
    homes.add(home);
    messages.push({ role: "assistant", content: home }, ...say("and then?"));
    expect((await gateway.chat("alice", messages, { tools })).text).toBe(home);
  }
  expect(homes.size).toBeGreaterThan(2);
});

test("one hot conversation spills over, within the load bound", SLOW, async () => {
  const { engines, gateway } = await fleetOf(4);
  const held = [];
  for (const engine of engines) engine.script(CUE, (response) => held.push(response));
  const replies = Array.from({ length: 100 }, () => gateway.chat("alice", say(CUE)));
  await expect.poll(() => held.length).toBe(100);
  expect(Math.max(...engines.map((engine) => engine.requestsWith(CUE).length))).toBeLessThanOrEqual(
    1.25 * 25 + 8,
  );
  for (const response of held) response.end(sse(delta({}, "stop")));
  await Promise.all(replies);
});

test(
  "stopping a replica under load fails no request, and it returns once probed again",
  SLOW,
  async () => {
    const { engines, gateway } = await fleetOf(4);
    await repeat(600, 48, async (index) => {
      if (index === 200) await engines[0].close();
      const response = await gateway.post("alice", {
        messages: say(`${CUE} ${index}`),
        stream: true,
      });
      expect((await eventsOf(response)).at(-1)).toBe("[DONE]");
    });
    expect(await gateway.metric("replica_ready")).toBe(3);

    const restarted = await startFakeEngine({}, engines[0].port);
    await expect.poll(() => gateway.metric("replica_ready")).toBe(4);
    await repeat(60, 8, (index) => gateway.chat("alice", say(`${CUE} ${index}`)));
    expect(restarted.requestsWith(CUE).length).toBeGreaterThan(0);
  },
);

test("nothing is retried once the client has output, and retries have a budget", SLOW, async () => {
  const { engines, gateway } = await fleetOf(2);
  const attempts = () => engines.reduce((sum, engine) => sum + engine.requestsWith(CUE).length, 0);
  for (const engine of engines)
    engine.script(CUE, (response) => response.end(sse(delta({ content: "a" }))));
  const events = await eventsOf(await gateway.post("alice", { messages: say(CUE), stream: true }));
  expect([events.at(-1).error.code, attempts()]).toEqual(["engine_failed", 1]);

  for (const engine of engines) engine.script(CUE, (response) => response.writeHead(500).end());
  await repeat(800, 16, () => expect(gateway.chat("alice", say(CUE))).rejects.toThrow(/502/));
  expect(attempts()).toBeGreaterThan(800 + 256);
  expect(attempts()).toBeLessThanOrEqual(1 + 800 + 256 + 0.2 * 800);

  // Another tenant's requests are still retried.
  const before = attempts();
  await repeat(3, 1, () => expect(gateway.chat("zoe", say(CUE))).rejects.toThrow(/502/));
  expect(attempts() - before).toBe(6);
});

test("a dedicated pool serves its tenant alone, and that tenant never falls back", async () => {
  const publicPrompts = { own: { text: "The handbook of globex.", tenants: ["globex"] } };
  const { engines, gateway } = await fleetOf(2, ([open, url]) => [open, { url, pool: "globex" }], {
    publicPrompts,
  });
  for (let index = 0; index < 10; index++) {
    const messages = say(`${CUE} ${index}`);
    expect([
      (await gateway.chat("alice", messages)).text,
      (await gateway.chat("zoe", messages)).text,
    ]).toEqual(["0", "1"]);
  }
  expect(engines.map((engine) => engine.requestsWith("handbook").length > 0)).toEqual([
    false,
    true,
  ]);
  await engines[1].close();
  await expect(gateway.chat("zoe", say(CUE))).rejects.toThrow(/50[23]/);
});
