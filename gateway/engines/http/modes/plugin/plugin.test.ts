// What the gateway sends to the plugin. The engine is a double; the real-* tests have real ones.
import { expect, test } from "vitest";
import { freshText } from "../../../../../proto/support/filler-text.ts";
import { modelsAt, startFakeEngine } from "../../../../../testing/engines/fake-engine.ts";
import { FakePlugin, termsOf } from "../../../../../testing/engines/fake-plugin.ts";
import { gatewayForTest, say, under } from "../../../../../testing/gateway.ts";

const SUPPORT = freshText(100);

async function setUp({ kind = "vllm", adapters = {}, plugin: pluginSettings, ...settings } = {}) {
  const plugin = Object.assign(new FakePlugin(), pluginSettings);
  const saltOf = ({ model, cache_salt }) => `${model} ${cache_salt}`;
  const engine = await startFakeEngine({ plugin, saltOf, ...settings });
  const entries = Object.entries(adapters).map(([name, fields]) => [
    name,
    { engine: "lora", base: "m", ...fields },
  ]);
  const gateway = await gatewayForTest({
    models: {
      ...modelsAt(kind, [engine.url], { plugin: "required" }),
      ...Object.fromEntries(entries),
    },
    publicPrompts: { support: { text: SUPPORT } },
  });
  async function newcomerOn(model) {
    const fields = { model, user: freshText(6) };
    const { cached = 0, headers } = await gateway.chat("alice", under(SUPPORT, "hi"), fields);
    return [headers.get("kvfence-public"), cached >= SUPPORT.length];
  }
  const warmupsOf = (model) =>
    engine.requests.filter(({ body }) => body.model === model && termsOf(body)?.warmup);
  return { plugin, engine, gateway, newcomerOn, warmupsOf };
}

const SHARED = ["shared", true];
const PRIVATE = ["copy", false];

test.each([
  ["vllm", "vllm_xargs", "custom_params"],
  ["sglang", "custom_params", "vllm_xargs"],
])("on %s the terms travel in %s, where no caller can write", async (kind, field, otherField) => {
  const { engine, gateway, newcomerOn } = await setUp({ kind });
  expect(await newcomerOn("m")).toEqual(SHARED);

  const forged = { kvfence: JSON.stringify({ partition: "forged" }) };
  const body = { messages: say("CUE"), max_tokens: 1 };
  await gateway.post("alice", { ...body, [field]: forged });
  await gateway.post("alice", body);
  const sent = engine.requestsWith("CUE").at(-1).body;
  expect(JSON.parse(sent[field].kvfence).owner).toBeDefined();
  expect(sent).not.toHaveProperty(otherField);
  expect(engine.requestsWith("forged")).toEqual([]);
});

test("a changed ending loses only what follows, and a tenant's prompt is read by that tenant alone", async () => {
  const handbook = freshText(100);
  const engine = await startFakeEngine({ plugin: new FakePlugin() });
  const gateway = await gatewayForTest({
    models: modelsAt("vllm", [engine.url], { plugin: "required" }),
    publicPrompts: { support: { text: SUPPORT }, own: { text: handbook, tenants: ["globex"] } },
  });
  async function hitsMostOf(name, text) {
    const { cached = 0 } = await gateway.chat(name, under(`${text.slice(0, -3)}!`, "hi"));
    return cached > text.length - 3;
  }
  expect([await hitsMostOf("zoe", SUPPORT), await hitsMostOf("zoe", handbook)]).toEqual([
    true,
    true,
  ]);
  expect([await hitsMostOf("bob", SUPPORT), await hitsMostOf("bob", handbook)]).toEqual([
    true,
    false,
  ]);
});

test("an adapter reads only a copy that was warmed under it, and is warmed again after a load", async () => {
  const adapters = { sql: {}, quiet: { sharesPrompts: false }, absent: {} };
  const intercept = ({ body }, response) =>
    body?.model === "absent" && response.writeHead(404).end();
  const { plugin, gateway, newcomerOn, warmupsOf } = await setUp({ adapters, intercept });
  expect(await Promise.all(["m", "sql", "quiet"].map(newcomerOn))).toEqual([
    SHARED,
    SHARED,
    PRIVATE,
  ]);
  expect(gateway.logs.filter(({ adapter }) => adapter)).toMatchObject([{ adapter: "absent" }]);

  plugin.unpin(warmupsOf("sql"));
  await expect.poll(() => newcomerOn("sql"), { timeout: 30_000 }).toEqual(SHARED);
});

test.each(["keptTokens", "pinnableTokens"])("adapters' copies stop at half of %s", async (room) => {
  const { newcomerOn, gateway } = await setUp({
    adapters: { sql: {} },
    plugin: { [room]: 3 * SUPPORT.length },
  });
  expect([await newcomerOn("m"), await newcomerOn("sql")]).toEqual([SHARED, PRIVATE]);
  expect(gateway.logs.find(({ adapter }) => adapter).reason).toMatch(/half/);
});

test("a plugin that does not count loads is sent no warm-up for an adapter", async () => {
  const { newcomerOn, warmupsOf } = await setUp({
    adapters: { sql: {} },
    plugin: { adapterLoads: undefined },
  });
  expect([await newcomerOn("m"), await newcomerOn("sql")]).toEqual([SHARED, PRIVATE]);
  expect(warmupsOf("sql")).toEqual([]);
});
