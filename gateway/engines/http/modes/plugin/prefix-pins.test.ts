// The gateway's side of holding prefixes, in virtual time. The engine is a double; real-prefixes has real ones.
import { expect, test } from "vitest";
import { freshText } from "../../../../../proto/support/filler-text.ts";
import { FakePlugin } from "../../../../../testing/engines/fake-plugin.ts";
import { probedFleet } from "../../../../../testing/engines/probed-fleet.ts";
import { TEMPLATES } from "../../../../../testing/engines/templates.ts";
import { scratchFolder } from "../../../../../testing/scratch.ts";

const { signal } = new AbortController();
const HANDBOOK = freshText(200);
const SYSTEM = { role: "system", content: HANDBOOK };
const TOOLS = [{ name: "look_up", description: freshText(100) }];

function prefixOf(key, input = { kind: "chat", messages: [SYSTEM], tools: [] }) {
  const spec = { scope: "user", identity: { tenant: "acme", user: key }, narrowing: {} };
  const audience = { id: `the audience of ${key}`, kind: "key", tenant: "acme" };
  const id = freshText(8);
  return { id, name: "p", input, audience, within: [], registrant: { spec, model: "m" } };
}

async function setUp(pluginSettings = {}, engineSettings = {}) {
  const plugin = Object.assign(new FakePlugin(), pluginSettings);
  const fleet = probedFleet(scratchFolder(), { plugin, ...engineSettings });
  const { engine } = fleet.server;
  const calls = [];
  const { intercept } = engine;
  engine.intercept = (call, response) => calls.push(call) && intercept(call, response);

  async function join(model) {
    const [gateway] = await fleet.start(1, { publicPrompts: {}, model });
    const holder = () => gateway.replica().prefixHolder;
    const outcomeOf = (work) => fleet.finish(work.catch((error) => error.code));
    const hold = (prefix) => outcomeOf(holder().hold(prefix, signal));
    const renew = (...prefixes) => outcomeOf(holder().renew(prefixes, signal));
    return { holder, hold, renew };
  }
  const routesWith = (text) =>
    calls.filter(({ body }) => JSON.stringify(body ?? "").includes(text)).map(({ route }) => route);
  return { plugin, fleet, engine, calls, join, routesWith };
}

test("a prefix costs a few renderings once, and a gateway that joins adopts it with none", async () => {
  const { join, routesWith, plugin } = await setUp();
  const prefix = prefixOf("alice");
  const { sharedTokens, computedTokens } = await (await join()).hold(prefix);
  expect(sharedTokens).toBeGreaterThan(HANDBOOK.length);
  expect([computedTokens, plugin.pins.length]).toEqual([sharedTokens, 1]);
  const renderings = routesWith(HANDBOOK).length;
  expect(renderings).toBeLessThanOrEqual(6);

  const later = await join();
  const adopted = { sharedTokens, computedTokens: 0 };
  expect(await later.renew(prefix, prefixOf("bob"))).toEqual(new Map([[prefix.id, adopted]]));
  expect(await later.hold(prefix)).toEqual(adopted);
  expect(routesWith(HANDBOOK)).toHaveLength(renderings);
});

test("a prefix borrows from its own audience and from wider ones, and from no other", async () => {
  const { hold } = await (await setUp()).join();
  const first = await hold(prefixOf("alice"));
  expect(await hold(prefixOf("bob"))).toEqual(first);
  const nested = { ...prefixOf("carol"), within: [prefixOf("alice").audience] };
  for (const prefix of [prefixOf("alice"), nested]) {
    expect((await hold(prefix)).computedTokens).toBeLessThan(first.computedTokens / 10);
  }
});

test("tools that a template writes after the system text are pinned too, and all or nothing counts", async () => {
  const { join, plugin } = await setUp();
  const { hold, renew } = await join();
  const prefix = prefixOf("alice", { kind: "chat", messages: [SYSTEM], tools: TOOLS });
  await hold(prefix);
  const hasTools = ({ prompt }) => prompt.includes(TOOLS[0].description);
  expect(plugin.pins.map(hasTools)).toEqual([false, true]);

  const warmup = { opening: plugin.pins[1].opening };
  plugin.unpin([{ body: { vllm_xargs: { kvfence: JSON.stringify({ warmup }) } } }]);
  expect(await renew(prefix)).toEqual(new Map());
});

test("a new date in the template replaces a chat's opening, and leaves a text's", async () => {
  const dated = (day) => `Today is ${day}.\n${TEMPLATES.plain}`;
  const { join, plugin, engine, fleet } = await setUp({}, { template: dated("Monday") });
  const { hold, renew } = await join();
  const [chat, text] = [prefixOf("alice"), prefixOf("alice", { kind: "text", text: HANDBOOK })];
  await hold(chat);
  await hold(text);
  engine.template = dated("Tuesday");
  await fleet.run(5000);
  expect([...(await renew(chat, text)).keys()]).toEqual([text.id]);
  await hold(chat);
  expect(plugin.pins.map(({ prompt }) => /Today is (\w+)/.exec(prompt)?.[1])).toEqual([
    undefined,
    "Tuesday",
  ]);
});

test.each([
  ["prefix_does_not_fit", { keptTokens: 3 * HANDBOOK.length }, {}, TOOLS],
  ["context_length_exceeded", {}, { contextTokens: 20_000 }, [{ name: "x".repeat(20_000) }]],
])("a prefix that fails with %s leaves nothing pinned", async (code, room, limits, tools) => {
  const { join, plugin } = await setUp(room, limits);
  const prefix = prefixOf("alice", { kind: "chat", messages: [SYSTEM], tools });
  expect(await (await join()).hold(prefix)).toBe(code);
  expect(plugin.pins).toEqual([]);
});

test("a prefix that does not fit says what was computed for it", async () => {
  const { join, fleet } = await setUp({ keptTokens: 3 * HANDBOOK.length });
  const prefix = prefixOf("alice", { kind: "chat", messages: [SYSTEM], tools: TOOLS });
  const held = (await join()).holder().hold(prefix, signal);
  const { computedTokens } = await fleet.finish(held.catch((error) => error));
  expect(computedTokens).toBeGreaterThan(HANDBOOK.length);
});

test("a prefix that fills no block is refused", async () => {
  const { hold } = await (await setUp()).join();
  const prefix = prefixOf("alice", { kind: "text", text: "Once" });
  expect(await hold(prefix)).toBe("prefix_not_shareable");
});

test.each(["requests", "warmups"])(
  "a plugin whose %s cross audiences is never sent an application's text",
  async (crossesAudiences) => {
    const { join, routesWith } = await setUp({ crossesAudiences });
    const { hold, holder } = await join();
    expect(await hold(prefixOf("alice"))).toBe("isolation_unproven");
    expect([holder(), routesWith(HANDBOOK)]).toEqual([undefined, []]);
  },
);

test("the probe costs nothing until a prefix is held, then little, and a later leak ends the holding", async () => {
  const { join, plugin, fleet, calls } = await setUp();
  const { hold, holder } = await join();
  const probedTokens = () =>
    calls.reduce(
      (sum, { body }) => sum + (Array.isArray(body?.prompt) ? body.prompt.length : 0),
      0,
    );
  expect(probedTokens()).toBe(0);

  await hold(prefixOf("alice"));
  const [before, heldBy] = [probedTokens(), holder()];
  await fleet.run(130_000);
  // Two rounds of four prompts, each of two blocks and a token.
  expect(probedTokens() - before).toBe(2 * 4 * (2 * fleet.server.engine.blockLength + 1));
  expect(holder()).toBe(heldBy);

  plugin.crossesAudiences = "requests";
  await fleet.run(70_000);
  expect([holder(), plugin.pins]).toEqual([undefined, []]);
});

test("a route that is not proven gets no prefix", async () => {
  const { join, engine, routesWith } = await setUp();
  const { intercept } = engine;
  engine.intercept = (call, response) => {
    const isText = call.url === "/v1/completions" && typeof call.body.prompt === "string";
    return isText ? (response.writeHead(404).end() ?? true) : intercept(call, response);
  };
  const { hold } = await join();
  expect(await hold(prefixOf("alice", { kind: "text", text: HANDBOOK }))).toBe(
    "isolation_unproven",
  );
  expect(routesWith(HANDBOOK)).toEqual([]);
  expect(await hold(prefixOf("alice"))).toHaveProperty("sharedTokens");
});

test.each([
  ["the plugin is of an earlier release", { holdsPrefixes: undefined }, {}],
  ["the config shares no prompt", {}, { publicMode: "copy" }],
])("nothing holds prefixes where %s", async (_reason, pluginSettings, model) => {
  const { holder } = await (await setUp(pluginSettings)).join(model);
  expect(holder()).toBeUndefined();
});
