// The engine is a double that renders real Jinja, so that a template can misbehave on purpose.
// engines/http/tests/real-prefixes.test.ts asks the same of llama.cpp and real models' templates.
import { describe, expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../../../../testing/engines/fake-engine.ts";
import { checkPrefixProperty } from "../../../../../testing/engines/prefix-property.ts";
import { MISBEHAVING, TEMPLATES } from "../../../../../testing/engines/templates.ts";
import { freshText, gatewayForTest, under, user } from "../../../../../testing/gateway.ts";
import { prefixesOf } from "../../../../../testing/prefixes.ts";
import { SLOW } from "../../../../../testing/slow.ts";

const ALL = { ...TEMPLATES, ...MISBEHAVING };

async function propertyOf(template, kind, options) {
  const engine = await startFakeEngine({ template: ALL[template] });
  const given = { engine: kind, urls: [engine.url] };
  return checkPrefixProperty(given, { seed: 3, count: 25, ...options });
}

test.for([
  ["oneWord", "vllm"],
  ["oneWord", "llamacpp"],
  ["toolsFirst", "llamacpp"],
  ["nameFirst", "vllm"],
  ["nameFirst", "llamacpp"],
])("under %s on %s, a prefix reaches its readers alone", SLOW, async ([template, kind]) => {
  const { violations, insideConversation, imitated } = await propertyOf(template, kind);
  expect(violations).toEqual([]);
  expect(Math.min(insideConversation, imitated)).toBeGreaterThan(2);
});

test.for(["reader", "audience", "imitation"])(
  "without the defence against the %s, it does not",
  SLOW,
  async (without) => {
    const template = without === "audience" ? "nameFirst" : "oneWord";
    const { violations } = await propertyOf(template, "llamacpp", { without });
    expect(violations.map(([kind]) => kind)).toContain(without);
  },
);

const [SUPPORT, HANDBOOK] = [freshText(300), freshText(600)];
const PREFIX = { messages: under(SUPPORT, HANDBOOK) };
const tool = (name) => ({ type: "function", function: { name, description: "d".repeat(300) } });

async function setUp(behaviour, kind, prompt = {}, settings = {}) {
  const engine = await startFakeEngine(behaviour);
  const gateway = await gatewayForTest({
    models: modelsAt(kind, [engine.url], settings),
    publicPrompts: { support: { text: SUPPORT, ...prompt } },
    keys: ["app", "other"].map((name) => user(name)),
  });
  /** From an end user who has never been seen. */
  const ask = (holder, messages = under(SUPPORT, `${HANDBOOK}\nWhy?`), fields = {}) =>
    gateway.chatForHit(holder, messages, { user: freshText(8), ...fields });
  return { engine, gateway, ask, app: prefixesOf(gateway, "app") };
}

/** Has the engine call each tool by the name that it was given, and gives the names that the client sees. */
async function namesCalled({ engine, ask }, tools) {
  engine.script("CUE", (response, { body }) => {
    const calls = body.tools.map(({ function: { name } }, index) => ({
      index,
      id: name,
      function: { name, arguments: "{}" },
    }));
    const choice = { index: 0, delta: { tool_calls: calls }, finish_reason: "tool_calls" };
    response.end(`data: ${JSON.stringify({ choices: [choice] })}\n\ndata: [DONE]\n\n`);
  });
  const { body } = await ask("app", under(SUPPORT, "CUE"), { tools });
  return body.choices[0].message.tool_calls.map((call) => call.function.name);
}

describe.each(["vllm", "llamacpp"])("on %s", (kind) => {
  test("a key's end users share its prefix, which reuses the operator's text", SLOW, async () => {
    const { engine, gateway, ask, app } = await setUp({}, kind);
    const computedFor = async (holder, name, prefix) => {
      const before = await gateway.metric("warmup_tokens");
      expect((await prefixesOf(gateway, holder).put(name, prefix)).code).toBeLessThan(300);
      return (await gateway.metric("warmup_tokens")) - before;
    };
    const computed = await computedFor("app", "handbook", PREFIX);
    expect([computed > 600, computed < 900]).toEqual([true, true]);

    const [first, second] = [await ask("app"), await ask("app")];
    expect(first.cached).toBeGreaterThan(900);
    expect(second.cached).toBe(first.cached);
    expect((await ask("other")).cached).toBeLessThan(350);
    // Another key computes its own copy, and the first key's next prefix only its new end.
    expect(await computedFor("other", "handbook", PREFIX)).toBeGreaterThan(600);
    const longer = { messages: under(SUPPORT, `${HANDBOOK}\nMore.`) };
    expect(await computedFor("app", "longer", longer)).toBeLessThan(300);

    await app.delete("handbook");
    expect((await ask("app")).cached).toBeLessThan(350);
    const refusal = await app.put("story", { prompt: HANDBOOK });
    expect(refusal.error.code).toBe("prefix_not_shareable");
    expect(engine.requests.filter(({ body }) => body.prompt?.includes(HANDBOOK))).toEqual([]);
  });

  test(
    "registered tools are shared when a caller's own follow them, but not in a slot",
    SLOW,
    async () => {
      const [common, more] = [[tool("a"), tool("b")], [tool("c")]];
      const tested = await setUp({ template: TEMPLATES.toolsFirst }, kind, { tools: common });
      const { ask, app } = tested;
      const hitWith = async (tools) =>
        (await ask("app", under(SUPPORT, "a"), { tools: [...tools, tool("mine")] })).cached;
      const onCommon = await hitWith(common);
      expect([onCommon > 600, await hitWith(common)]).toEqual([kind === "vllm", onCommon]);

      expect(await namesCalled(tested, [...common, tool("mine")])).toEqual(["a", "b", "mine"]);

      // The audience's marker goes where the domain's did.
      const tools = [...common, ...more];
      await app.put("tools", { messages: [{ role: "system", content: SUPPORT }], tools });
      const { cached } = await ask("app", under(SUPPORT, "a"), { tools });
      expect(cached).toBeGreaterThan(onCommon + 600);
      const names = await namesCalled(tested, tools);
      expect(names).toEqual(["a", "b", "c"]);
    },
  );
});

test.for([
  ["llamacpp", {}],
  ["vllm", { blockLength: 16 }],
  ["vllm", { counters: "nonZero" }],
])(
  "on %s %o, an eviction shows in no count, and brings a free renewal",
  SLOW,
  async ([kind, behaviour]) => {
    const { engine, gateway, ask, app } = await setUp(behaviour, kind);
    await app.put("handbook", PREFIX);
    const warm = await ask("app");
    const billed = await gateway.metric("prefix_warmup_tokens");
    const warmed = await gateway.metric("warmup_tokens");

    engine.cache.drop(() => true);
    const [first, second] = [await ask("app"), await ask("app")];
    expect([first.cached, warm.cached > 900, second.cached > 900]).toEqual([0, true, true]);
    expect([first.told, second.told]).toEqual([warm.told, warm.told]);

    const warmupTokens = () => gateway.metric("warmup_tokens");
    await expect.poll(warmupTokens, { timeout: 30_000 }).toBeGreaterThan(warmed);
    await app.delete("handbook");
    expect((await gateway.metric("prefix_warmup_tokens")) ?? billed).toBe(billed);
  },
);

test.each(["vllm", "sglang", "llamacpp"])(
  "on %s, no count shows whether a public prompt was evicted, or who came first",
  async (kind) => {
    const { engine, ask } = await setUp({}, kind);
    const read = (holder) => ask(holder, under(SUPPORT, "Why?"));
    const warm = await read("app");
    engine.cache.drop(() => true);
    const [first, second] = [await read("app"), await read("other")];
    expect([first.cached, warm.cached > 280, second.cached > 280]).toEqual([0, true, true]);
    expect([first.told, second.told]).toEqual([warm.told, warm.told]);
  },
);

test("a renewal is billed alike whether or not a reader kept the prefix cached", SLOW, async () => {
  const { engine, gateway, app } = await setUp({}, "vllm", {}, { warmIntervalMs: 200 });
  await app.put("handbook", PREFIX);
  const billed = () => gateway.metric("prefix_warmup_tokens");
  const isPrefix = ({ prompt }) => prompt.includes(HANDBOOK);
  const nextBill = async () => {
    const before = await billed();
    await expect.poll(billed, { timeout: 30_000 }).toBeGreaterThan(before);
  };
  const before = await billed();
  const renewalsBefore = engine.requestsWith(HANDBOOK).length;
  engine.cache.drop(isPrefix);
  await nextBill();
  const warmups = engine.requestsWith(HANDBOOK).length - renewalsBefore;
  expect([...engine.cache].some(isPrefix)).toBe(true);
  expect(((await billed()) - before) / warmups).toBeLessThan(100);
});

test("under a new date, a prefix is not shared until the gateway has warmed it", SLOW, async () => {
  const dated = (date) => `Today is ${date}.\n${TEMPLATES.plain}`;
  const { engine, ask, app } = await setUp({ template: dated("Monday") }, "vllm");
  await app.put("handbook", PREFIX);
  engine.template = dated("Tuesday");
  let reply;
  const publicTokens = async () => {
    reply = await ask("app");
    return Number(reply.headers.get("kvfence-public-tokens"));
  };
  await expect.poll(publicTokens, { timeout: 30_000 }).toBeGreaterThan(900);
  expect(reply.cached).toBeGreaterThan(900);
});

test("a prefix that no marker can precede is refused, and never computed", SLOW, async () => {
  const { engine, app } = await setUp({ template: TEMPLATES.nameFirst }, "llamacpp");
  const { error } = await app.put("named", {
    messages: [{ role: "system", content: "a", name: "CUE" }],
  });
  expect([error?.code, engine.requestsWith("CUE")]).toEqual(["prefix_not_shareable", []]);
});

test(
  "a request falls back to a shorter prefix where a marker would split a sentence",
  SLOW,
  async () => {
    const { ask, app } = await setUp({}, "vllm", {}, { verify: false });
    await app.put("handbook", PREFIX);
    await app.put("longer", { messages: under(SUPPORT, `${HANDBOOK}\n${SUPPORT} above $100.`) });
    const hitWith = async (end) =>
      (await ask("app", under(SUPPORT, `${HANDBOOK}\n${SUPPORT} above $100.${end}`))).cached;
    expect(await hitWith(" Why?")).toBeGreaterThan(1200);
    const split = await hitWith("50");
    expect([split > 900, split < 1000]).toEqual([true, true]);
  },
);
