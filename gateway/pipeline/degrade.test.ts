// The engine is a double, so that a test can see what reaches it and have it refuse images.
import { expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { answerWith } from "../../testing/engines/scripts.ts";
import { gatewayForTest, say, user } from "../../testing/gateway.ts";

const CUE = "a-callers-words";
const PNG = "data:image/png;base64,AAAA";
const LINK = "https://images.example/a.png";

const withCue = (part, type = "text") => say([{ type, text: CUE }, part]);
const picture = (url = PNG) => withCue({ type: "image_url", image_url: { url } });
const answered = (turn, next = say(CUE)) => [...turn, { role: "assistant", content: "b" }, ...next];

async function setUp({ kind = "vllm", entry, config } = {}) {
  const engine = await startFakeEngine();
  engine.script(CUE, (response) => answerWith(response, [{ content: "ok" }]));
  const gateway = await gatewayForTest({ models: modelsAt(kind, [engine.url], entry), ...config });
  async function ask(body, api = "chat/completions", name = "alice") {
    const response = await gateway.post(name, body, { path: `/v1/${api}` });
    const { error } = await response.json();
    return { status: response.status, ...error };
  }
  const sent = () => engine.requestsWith(CUE).map(({ body }) => JSON.stringify(body));
  return { engine, gateway, ask, sent };
}

const pdf = { type: "document", source: { type: "base64", data: "AAAA" } };
const padded = { config: { policies: { default: { padding: { auto: true } } } } };

test.each([
  ["an image by URL", "chat/completions", picture(LINK), "images"],
  ["an image on SGLang", "chat/completions", picture(), "images", { kind: "sglang" }],
  ["an image under padding", "chat/completions", picture(), "images", padded],
  ["an image under lanes", "chat/completions", picture(), "images", { entry: { lanes: ["acme"] } }],
  ["audio", "chat/completions", withCue({ type: "input_audio" }), "content.input_audio"],
  ["Ollama's images", "chat/completions", [{ ...say(CUE)[0], images: ["A"] }], "messages.images"],
  ["a file", "responses", withCue({ type: "input_file" }, "input_text"), "content.input_file"],
  ["an unknown item", "responses", [{ type: "novel" }, ...say(CUE)], "input.novel"],
  ["a PDF", "messages", withCue(pdf), "content.document"],
])("%s is refused in the newest turn, and counted in history", async (_, api, turn, param, how) => {
  const { gateway, ask, sent } = await setUp(how);
  const field = api === "responses" ? "input" : "messages";
  for (const newest of [turn, [...turn, ...say("What is it?")]]) {
    expect(await ask({ [field]: newest }, api)).toMatchObject({ status: 400, param });
  }
  expect([sent(), await gateway.metric("degraded_total")]).toEqual([[], undefined]);

  expect(await ask({ [field]: answered(turn), store: false }, api)).toEqual({ status: 200 });
  expect(sent().join()).not.toMatch(/images\.example|AAAA/);
  const kind = param === "images" ? "images" : "content";
  await expect.poll(() => gateway.metric("degraded_total", `kind="${kind}"`)).toBe(1);
  await expect.poll(() => gateway.logs.flatMap(({ degraded = [] }) => degraded)).toEqual([kind]);
});

test("a tool's result becomes history by its user's words, and not by a client's reminder", async () => {
  const { ask } = await setUp();
  const call = { type: "tool_use", id: "1", name: "read", input: {} };
  const result = { type: "tool_result", tool_use_id: "1", content: [pdf] };
  const before = [...say(CUE), { role: "assistant", content: [call] }];
  const askWith = (text) =>
    ask({ messages: [...before, ...say([result, { type: "text", text }])] }, "messages");
  const reminder = "<system-reminder>\nKeep a list.\n</system-reminder>\n";
  expect(await askWith(reminder)).toMatchObject({ status: 400, param: "content.document" });
  expect(await askWith(`${reminder}Go on without it.`)).toEqual({ status: 200 });
});

test("when an engine refuses images, only those in history give way", async () => {
  const { engine, ask, sent } = await setUp();
  const [older, bad] = [picture(`${PNG}OLD`), picture(`${PNG}BAD`)];
  engine.script(CUE, (response, { body }) => {
    if (!/OLD|BAD/.test(JSON.stringify(body))) answerWith(response, [{ content: "ok" }]);
    else response.writeHead(400).end('{"error":{"message":"At most 1 image may be provided"}}');
  });
  expect(await ask({ messages: answered(older, picture(`${PNG}NEW`)) })).toEqual({ status: 200 });
  expect(sent().at(-1)).toMatch(/left out.*NEW/);
  expect(await ask({ messages: answered(older, bad) })).toMatchObject({ param: "images" });
});

test("a prefill that the engine cannot continue is refused, and makes nothing history", async () => {
  const { ask } = await setUp({ kind: "openai" });
  const opened = (turn) => ({ messages: [...turn, { role: "assistant", content: "It is" }] });
  expect(await ask(opened(say(CUE)), "messages")).toMatchObject({ param: "prefill" });
  expect(await ask(opened(withCue(pdf)), "messages")).toMatchObject({ param: "content.document" });
});

test("a field that could change the answer is refused, with the setting that would help", async () => {
  const { ask, sent } = await setUp({
    entry: { allowFields: ["min_p"] },
    config: {
      policies: { lax: { ignoreFields: ["documents"] } },
      keys: [user("alice"), user("lax", { policy: "lax" })],
    },
  });
  const messages = say(CUE);
  const documents = [{ text: "Rent is 9." }];
  for (const [param, value, mayBeAllowed] of [
    ["documents", documents, false],
    ["web_search_options", {}, false],
    ["image_data", LINK, false],
    ["chat_template_kwargs", { tone: "dry" }, false],
    ["top_k", 5, true],
    ["skip_special_tokens", false, true],
    ["unheard_of", false, true],
  ]) {
    const { message, ...refusal } = await ask({ messages, [param]: value });
    expect(refusal).toMatchObject({ status: 400, code: "unsupported_parameter", param });
    expect([message.includes("allowFields"), message.includes("ignoreFields")], param).toEqual([
      mayBeAllowed,
      true,
    ]);
  }
  expect(sent()).toEqual([]);
  expect(await ask({ messages, min_p: 0.1, top_k: -1, store: true })).toEqual({ status: 200 });
  expect(await ask({ messages, documents }, "chat/completions", "lax")).toEqual({ status: 200 });
});
