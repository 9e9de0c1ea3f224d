import { expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { freshText, gatewayForTest, say, under } from "../../testing/gateway.ts";
import { tinyModels } from "../../testing/tiny-worker.ts";
import { canCutAt, withTailInUserTurn } from "./private-tail.ts";

const text = freshText(200);
const tools = [{ type: "function", function: { name: "f", description: freshText(600) } }];

const MODELS = {
  "the worker": tinyModels,
  // The double's template writes tools after the system text, as Qwen3's does.
  "a salted engine": async () => modelsAt("vllm", [(await startFakeEngine()).url]),
  "an engine with no salt": async () => modelsAt("llamacpp", [(await startFakeEngine()).url]),
};

test.each(Object.keys(MODELS))(
  "on %s, moving the tail shares the tools and no more",
  async (name) => {
    const publicPrompts = { p: { text, tools, privateTail: "user" } };
    const gateway = await gatewayForTest({ models: await MODELS[name](), publicPrompts });
    const cachedFor = async (caller, tail) =>
      (await gateway.chatForHit(caller, under(`${text}\n${tail}`, "hi"), { tools })).cached;
    const secret = freshText(300);
    const first = await cachedFor("alice", secret);
    expect(first).toBeGreaterThan(800);
    expect(await cachedFor("alice", secret)).toBeGreaterThan(first + 280);
    expect(await cachedFor("bob", secret)).toBeLessThan(first + 16);
  },
);

test("by default the tail stays, and the log and metrics say what that costs", async () => {
  const models = await MODELS["a salted engine"]();
  const gateway = await gatewayForTest({ models, publicPrompts: { p: { text, tools } } });
  const { cached } = await gateway.chatForHit("alice", under(`${text}\nPRIVATE`, "hi"), { tools });
  expect(cached).toBeLessThan(300);
  await gateway.chatForHit("alice", under(`Today is PRIVATE.\n${text}`, "hi"));
  await gateway.chatForHit("alice", under("Something else altogether.", "hi"));

  await expect
    .poll(() => gateway.logs.filter(({ kind }) => kind))
    .toMatchObject([
      {
        publicPrompt: "p",
        replica: models.m.urls[0],
        firstTokenMs: expect.any(Number),
        nearMiss: { prompt: "p", reason: "private_tail" },
      },
      { nearMiss: { prompt: "p", reason: "text_before" } },
      expect.not.objectContaining({ nearMiss: expect.anything() }),
    ]);
  expect(JSON.stringify(gateway.logs)).not.toContain("PRIVATE");
  expect([
    await gateway.metric("near_misses_total", 'prompt="p",reason="text_before"'),
    await gateway.metric("public_prompt_requests_total", 'prompt="p",use="shared"'),
    await gateway.metric("replica_first_token_seconds_count", models.m.urls[0]),
  ]).toEqual([1, 1, 3]);
});

test("two entries with one text are reported by their tools", async () => {
  const newTools = [{ type: "function", function: { name: "g" } }];
  const publicPrompts = { old: { text, tools }, new: { text, tools: newTools } };
  const gateway = await gatewayForTest({
    models: await MODELS["a salted engine"](),
    publicPrompts,
  });
  const nameFor = async (sent) =>
    (await gateway.chatForHit("alice", under(text, "hi"), { tools: sent })).headers.get(
      "kvfence-public-prompt",
    );
  expect([await nameFor(tools), await nameFor(newTools)]).toEqual(["old", "new"]);
});

test("a tail gets a turn of its own where no user speaks first", () => {
  const [system, greeting] = [
    { role: "system", content: "Public.\nMine." },
    { role: "assistant", content: "Hi." },
  ];
  const { messages } = withTailInUserTurn({ messages: [system, greeting] }, "Public.");
  expect(messages).toEqual([{ ...system, content: "Public." }, ...say("Mine."), greeting]);
});

test.each([
  ["Ask before paying above $100.", "50 in one day.", false],
  ["Ask before paying above $100", " million.", false],
  ["Prices are in U.S.", " dollars.", false],
  ["The customer's name is:", " Alice.", false],
  ["Open https://x.test/a?", "id=5", false],
  ["Read example.", "com first.", false],
  ["Ask before paying above $100.", " Today is Friday.", true],
  ["The customer's name is:", " \r\nAlice.", true],
  ["请简短回答。", "今天是星期五。", true],
  ["Be brief", "", true],
])("%j and %j may be parted: %s", (start, rest, isParted) => {
  expect(canCutAt(start + rest, start.length)).toBe(isParted);
});

test.each([
  ["vllm", "system"],
  ["vllm", "user"],
  ["llamacpp", "system"],
])("on %s, with the tail in the %s turn, a number stays whole", async (kind, privateTail) => {
  const engine = await startFakeEngine();
  const registered = `${text} Ask before paying above $100.`;
  const gateway = await gatewayForTest({
    models: modelsAt(kind, [engine.url]),
    publicPrompts: { p: { text: registered, privateTail } },
  });
  const useOf = async (rest) =>
    (await gateway.chatForHit("alice", under(registered + rest, "CUE"))).headers.get(
      "kvfence-public",
    );
  expect(await useOf(" Be brief.")).toBe("shared");
  expect(await useOf("50 in one day.")).not.toBe("shared");
  const [system] = engine.requestsWith("CUE").at(-1).body.messages;
  expect(system.content).toContain(`${registered}50 in one day.`);
  await expect.poll(() => gateway.metric("near_misses_total", "mid_sentence")).toBe(1);
});
