// The engine is a double that renders real Jinja, so that a template can misbehave on purpose.
// engines/http/tests/real-templates.test.ts asks the same of real engines and real models' templates.
import { expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../../../../testing/engines/fake-engine.ts";
import { checkMarkerProperty } from "../../../../../testing/engines/marker-property.ts";
import { MISBEHAVING, TEMPLATES } from "../../../../../testing/engines/templates.ts";
import { freshText, gatewayForTest, say, under } from "../../../../../testing/gateway.ts";
import { SLOW } from "../../../../../testing/slow.ts";

const SUPPORT = freshText(300);
const tool = (name) => ({ type: "function", function: { name, description: "d".repeat(300) } });
const REGISTERED = [tool("registered")];
const HISTORY = [...under(SUPPORT, "a"), { role: "assistant", content: "b" }, ...say("c")];
const ALL = { ...TEMPLATES, ...MISBEHAVING };

async function setUp(behaviour, kind = "vllm", prompt = {}, settings = {}) {
  const engine = await startFakeEngine(behaviour);
  const gateway = await gatewayForTest({
    models: modelsAt(kind, [engine.url], settings),
    publicPrompts: { support: { text: SUPPORT, tools: REGISTERED, ...prompt } },
  });
  const useOf = async (messages, fields) =>
    (await gateway.chatForHit("alice", messages, fields)).headers.get("kvfence-public");
  // Probes and warm-ups may come at any time, so a caller's request is known by its cue.
  const lastSent = (cue = "CUE") => engine.requestsWith(cue).at(-1).body;
  return { engine, gateway, useOf, lastSent };
}

async function propertyOf(template, kind, options) {
  const engine = await startFakeEngine({ template: ALL[template] });
  return checkMarkerProperty({ engine: kind, urls: [engine.url] }, { seed: 3, ...options });
}

async function expectNoCallerTextBeforeMarker(template) {
  const outcomes = [
    await propertyOf(template, "vllm", { count: 100 }),
    await propertyOf(template, "llamacpp", { count: 100 }),
  ];
  expect(outcomes.flatMap(({ violations }) => violations)).toEqual([]);
  expect(outcomes[1].shared).toBeGreaterThan(50);
}

const QUICK = ["plain", ...Object.keys(MISBEHAVING)];
const PROPERTY = "under %s, nothing before a marker is the caller's";
test.each(QUICK)(PROPERTY, expectNoCallerTextBeforeMarker);
test.each(Object.keys(ALL).filter((name) => !QUICK.includes(name)))(
  PROPERTY,
  SLOW,
  expectNoCallerTextBeforeMarker,
);

test.each([...Object.keys(MISBEHAVING), "formatFirst", "nameFirst", "laterSystemFirst"])(
  "under %s something is, with the proof removed",
  async (template) => {
    const { violations } = await propertyOf(template, "vllm", { count: 100, isProofRemoved: true });
    expect(violations).not.toEqual([]);
  },
);

test.each(["vllm", "llamacpp"])(
  "on %s, a word that moves private text forward gives a neighbour nothing",
  async (kind) => {
    const { gateway } = await setUp({ template: MISBEHAVING.oneWord }, kind);
    const plain = under(SUPPORT, freshText(300));
    await gateway.chatForHit("alice", plain);
    expect((await gateway.chatForHit("alice", plain)).cached).toBeGreaterThan(600);

    const urgent = under(SUPPORT, `URGENT ${freshText(300)}`);
    await gateway.chatForHit("alice", urgent);
    expect((await gateway.chatForHit("zoe", urgent)).cached).toBeLessThan(20);
  },
);

test.each(["plain", "toolsFirst"])(
  "under %s, registered tools are shared on every turn, and the header says how much",
  async (template) => {
    const { gateway } = await setUp({ template: TEMPLATES[template] });
    const first = await gateway.chatForHit("alice", under(`${SUPPORT}\n`, "a"), {
      tools: REGISTERED,
    });
    const publicTokens = Number(first.headers.get("kvfence-public-tokens"));
    expect(publicTokens).toBeGreaterThan(600);
    expect(first.cached).toBeGreaterThanOrEqual(publicTokens);

    const second = await gateway.chatForHit("alice", HISTORY, { tools: REGISTERED });
    expect(second.cached).toBeGreaterThan(publicTokens + 22);
  },
);

test("a private end to the system text keeps later tools private, and the header shows it", async () => {
  const { gateway } = await setUp({});
  const messages = under(`${SUPPORT}\nToday is Monday.`, "a");
  await gateway.chatForHit("alice", messages, { tools: REGISTERED });
  const { headers, cached } = await gateway.chatForHit("zoe", messages, { tools: REGISTERED });
  expect(headers.get("kvfence-public")).toBe("shared");
  for (const count of [cached, Number(headers.get("kvfence-public-tokens"))]) {
    expect([count > 300, count < 350]).toEqual([true, true]);
  }
});

test("an effort that the template writes first is shared only if it is registered", async () => {
  const usesOn = async (template) => {
    const { useOf } = await setUp({ template }, "vllm", { efforts: ["high"] });
    const withEffort = (effort) => useOf(under(SUPPORT, "a"), { reasoning_effort: effort });
    return [await withEffort("high"), await withEffort("low")];
  };
  expect(await usesOn(TEMPLATES.effortFirst)).toEqual(["shared", "copy"]);
  expect(await usesOn(TEMPLATES.plain)).toEqual(["shared", "shared"]);
});

test("an effort that the template lacks becomes the nearest that it has", async () => {
  const { useOf, lastSent } = await setUp({ template: TEMPLATES.threeEfforts });
  for (const [asked, sent] of Object.entries({
    none: "low",
    medium: "medium",
    xhigh: "high",
    max: "high",
  })) {
    await useOf(say("CUE"), { reasoning_effort: asked });
    expect(lastSent().reasoning_effort).toBe(sent);
  }
});

test("opening system messages are merged, and later ones join a turn where they must", async () => {
  const system = (content) => ({ role: "system", content });
  const reply = { role: "assistant", content: "b" };
  const messages = [system("one"), { role: "developer", content: "two" }, ...say("CUE"), reply];
  messages.push(system("three"), ...say("c"), system("four"));

  const strict = await setUp({ template: TEMPLATES.oneSystem });
  await strict.useOf(messages);
  expect(strict.lastSent().messages).toEqual([
    ...under("one\n\ntwo", "CUE"),
    reply,
    ...say("three\n\nc\n\nfour"),
  ]);

  const lenient = await setUp({});
  await lenient.useOf(messages);
  expect(lenient.lastSent().messages).toEqual([system("one\n\ntwo"), ...messages.slice(2)]);
});

test("a field that the render route drops cannot be proved, so it takes the salt", async () => {
  const required = { tools: REGISTERED, tool_choice: "required" };
  const { useOf } = await setUp({ rendersWhole: false });
  expect(await useOf(HISTORY, { tools: REGISTERED })).toBe("shared");
  expect(await useOf(HISTORY, required)).toBe("copy");
  expect(await (await setUp({})).useOf(HISTORY, required)).toBe("shared");
});

test.each([
  [400, "shared"],
  [500, "copy"],
  [200, "copy"],
])(
  "a render route that answers %i to nonsense in response_format gives %s",
  async (status, use) => {
    const intercept = ({ body }, response) =>
      Array.isArray(body?.response_format) && response.writeHead(status).end("{}");
    const { useOf } = await setUp({ rendersWhole: false, intercept });
    expect(await useOf(HISTORY, { response_format: { type: "json_object" } })).toBe(use);
  },
);

test("the bytes that were proved are the bytes that are sent, and a salt alone needs no proof", async () => {
  const { engine, useOf, lastSent } = await setUp({});
  const rendered = [];
  engine.intercept = ({ route, body }) => {
    if (route !== "/completions" && JSON.stringify(body ?? "").includes("CUE")) rendered.push(body);
  };
  await useOf(say("CUE"));
  expect(rendered).toEqual([]);
  await useOf(under(SUPPORT, "CUE"));
  expect(rendered).toHaveLength(1);
  expect(lastSent()).toMatchObject(rendered[0]);
});

test("an engine that is too busy to render gets the salt", async () => {
  const { engine, useOf } = await setUp({});
  engine.intercept = ({ route, body }, response) =>
    route === "/render" && JSON.stringify(body).includes("CUE") && response.writeHead(503).end();
  expect(await useOf(under(SUPPORT, "CUE"))).toBe("copy");
});

test("a slow proof stays inside padding, and holds the caller's place", SLOW, async () => {
  const engine = await startFakeEngine();
  const gateway = await gatewayForTest({
    models: modelsAt("vllm", [engine.url]),
    publicPrompts: { support: { text: SUPPORT } },
    limits: { maxRequestsPerReplica: 1, maxQueueWaitMs: 1, drainTimeoutMs: 100 },
    policies: { default: { padding: { ttftMs: 2000 } } },
  });
  const { promise: isProving, resolve } = withResolvers();
  const { promise: mayAnswer, resolve: answer } = withResolvers();
  engine.intercept = async ({ route, body }) => {
    if (route !== "/render" || !JSON.stringify(body).includes("CUE")) return;
    resolve();
    await mayAnswer;
  };
  const startedMs = performance.now();
  const reply = gateway.chatForHit("alice", under(SUPPORT, "CUE"));
  await isProving;
  const second = gateway.post("bob", { messages: say("a") });
  expect((await second).status).toBe(503);
  answer();
  expect((await reply).headers.get("kvfence-public")).toBe("shared");
  expect(performance.now() - startedMs).toBeGreaterThan(2000);
});

function withResolvers() {
  let resolve;
  const promise = new Promise((settle) => {
    resolve = settle;
  });
  return { promise, resolve };
}

test("a new date is approved and warmed by the gateway, never by a caller", SLOW, async () => {
  const dated = (date) => `Today is ${date}.\n${TEMPLATES.plain}`;
  const { engine, gateway } = await setUp({ template: dated("Monday") });
  engine.template = dated("Tuesday");
  let reply;
  await expect
    .poll(async () => {
      reply = await gateway.chatForHit("alice", under(SUPPORT, "a"), { user: freshText(8) });
      return reply.headers.get("kvfence-public");
    })
    .toBe("shared");
  expect(reply.cached).toBeGreaterThan(300);
});

test("a prompt is not shared until a warm-up has worked", async () => {
  let isBusy = true;
  const intercept = ({ route, body }, response) => {
    const isWarmup = route === "/completions" && body.max_tokens === 1;
    const fails = isBusy && isWarmup && JSON.stringify(body).includes(SUPPORT);
    return fails && response.writeHead(503).end();
  };
  const { useOf } = await setUp({ intercept });
  const use = () => useOf(under(SUPPORT, "a"), { max_tokens: 2 });
  expect(await use()).toBe("copy");
  isBusy = false;
  await expect.poll(use).toBe("shared");
});

test("on llama.cpp a marker goes ahead of private tools, and never reaches the client", async () => {
  const { engine, gateway, lastSent } = await setUp({ template: TEMPLATES.toolsFirst }, "llamacpp");
  const fields = { tools: [tool("mine"), tool("other")] };
  await gateway.chatForHit("alice", say("FIRST"), fields);
  expect((await gateway.chatForHit("zoe", say("FIRST"), fields)).cached).toBe(0);
  expect((await gateway.chatForHit("alice", say("FIRST"), fields)).cached).toBeGreaterThan(600);

  const { name } = lastSent("FIRST").tools[0].function;
  engine.script("CUE", (response) => {
    const call = { index: 0, id: "1", function: { name, arguments: "{}" } };
    const choice = { index: 0, delta: { tool_calls: [call] }, finish_reason: "tool_calls" };
    response.end(`data: ${JSON.stringify({ choices: [choice] })}\n\ndata: [DONE]\n\n`);
  });
  const { message } = (await gateway.chatForHit("alice", say("CUE"), fields)).body.choices[0];
  expect([name === "mine", message.tool_calls[0].function.name]).toEqual([false, "mine"]);

  const result = { role: "tool", tool_call_id: "1", content: "done" };
  await gateway.chatForHit("alice", [...say("FIRST"), message, result], fields);
  expect(lastSent("FIRST").messages[1].tool_calls[0].function.name).toBe(name);
});

test(
  "on llama.cpp, no reuse is the last resort only where the probe has seen it work",
  SLOW,
  async () => {
    const urgent = under(SUPPORT, "URGENT");
    const { useOf, lastSent } = await setUp({ template: MISBEHAVING.oneWord }, "llamacpp");
    expect(await useOf(urgent)).toBe("copy");
    expect(lastSent("URGENT")).toMatchObject({ cache_prompt: false, id_slot: 0 });

    const behaviour = { template: MISBEHAVING.oneWord, honoursCachePrompt: false };
    await expect((await setUp(behaviour, "llamacpp")).useOf(urgent)).rejects.toThrow(
      /400.*shape_not_isolable/,
    );
  },
);
