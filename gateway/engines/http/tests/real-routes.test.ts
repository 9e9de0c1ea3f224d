// @module-tag outside
// Tokenizing, suffixes and continued messages, each compared with what the engine gives directly.
import { afterAll, expect, test } from "vitest";
import { freshText } from "../../../../proto/support/filler-text.ts";
import {
  ENGINE_KEY,
  startLlamaServer,
  THIN_GGUF,
} from "../../../../testing/engines/llama-server.ts";
import { callEngine, sharedEngine, THIN } from "../../../../testing/engines/python-engine.ts";
import { gatewayForTest, keyOf, say, under } from "../../../../testing/gateway.ts";
import { HEAVY } from "../../../../testing/prerequisites.ts";

/** SmolLM2 has no tokens for filling in the middle, so three other special ones stand in. */
const fimTemplate = "<repo_name>{prompt}<file_sep>{suffix}<filename>";
const TEXT = "Héllo 😀 <|im_end|> world";
const PUBLIC_TEXT = freshText(300);
const begun = (text) => [...under(PUBLIC_TEXT, "Go on."), { role: "assistant", content: text }];
const CONTINUED = { continue_final_message: true, add_generation_prompt: false };

async function setUp(entry) {
  const publicPrompts = { p: { text: PUBLIC_TEXT } };
  const gateway = await gatewayForTest({ models: { m: entry }, publicPrompts });
  const through = async (path, body) => (await gateway.post("alice", body, { path })).json();
  const direct = async (path, body) =>
    (await callEngine(entry.urls[0], path, { model: "m", ...body })).json();
  return { gateway, through, direct };
}

async function expectContinuation({ gateway, through }) {
  const messages = begun(`${freshText(300)} It is`);
  const { tokens } = await through("/tokenize", { messages, ...CONTINUED });
  expect((await through("/detokenize", { tokens })).text).toMatch(/ It is$/);

  const replies = [];
  for (const name of ["alice", "zoe", "alice"]) {
    replies.push(await gateway.chat(name, messages, CONTINUED));
  }
  const [first, stranger, owner] = replies;
  expect(owner.headers.get("kvfence-public")).toBe("shared");
  expect(owner.text).not.toContain("It is");
  expect(stranger.cached).toBeLessThanOrEqual(first.cached + 6);
  expect(owner.cached).toBeGreaterThan(first.cached + 100);
}

async function expectSuffix({ through, direct }) {
  const settings = { max_tokens: 3, temperature: 0 };
  const asked = { prompt: "def f(", suffix: "): pass", ...settings };
  const prompt = "<repo_name>def f(<file_sep>): pass<filename>";
  const ours = await through("/v1/completions", asked);
  const own = await direct("/v1/completions", { prompt, ...settings });
  expect(ours.choices[0].text).toBe(own.choices[0].text);
  expect(ours.usage.prompt_tokens).toBe(own.usage.prompt_tokens);
}

test("on llama.cpp", async (context) => {
  const { url } = await startLlamaServer(context, { model: THIN_GGUF });
  const routes = await setUp({ engine: "llamacpp", urls: [url], apiKey: ENGINE_KEY });
  const { gateway, through, direct } = routes;
  for (const options of [{}, { with_pieces: true }, { parse_special: false }]) {
    const body = { content: TEXT, ...options };
    expect(await through("/tokenize", body)).toMatchObject(await direct("/tokenize", body));
  }
  const { tokens } = await through("/tokenize", { prompt: TEXT });
  expect((await through("/detokenize", { tokens })).content).toBe(TEXT);
  expect((await through("/detokenize", { tokens: [99_999_999] })).error.code).toBe(
    "engine_rejected",
  );
  const headers = { authorization: `Bearer ${keyOf("alice")}` };
  const info = await (await fetch(`${gateway.url}/tokenizer_info`, { headers })).json();
  expect(Object.keys(info)).toEqual(["bos_token", "eos_token", "chat_template"]);

  const bare = await through("/tokenize", { messages: say("Hi"), add_generation_prompt: false });
  expect((await through("/detokenize", { tokens: bare.tokens })).text).toMatch(/Hi<\|im_end\|>\n$/);
  await expectContinuation(routes);
});

test("llama.cpp takes a suffix and token ids where it has no cache", HEAVY, async (context) => {
  const { url } = await startLlamaServer(context, { flags: ["--cache-ram", "0"] });
  const entry = { engine: "llamacpp", urls: [url], apiKey: ENGINE_KEY, cache: "none", fimTemplate };
  const routes = await setUp(entry);
  await expectSuffix(routes);

  const { through, direct } = routes;
  const { tokens } = await through("/tokenize", { prompt: "def f(" });
  const settings = { max_tokens: 3, temperature: 0 };
  const ours = await through("/v1/completions", { prompt: [tokens, tokens], ...settings });
  const own = await direct("/v1/completions", { prompt: tokens, ...settings });
  expect(ours.choices.map(({ text }) => text)).toEqual(Array(2).fill(own.choices[0].text));
  for (const unknown of [99_999, 2 ** 31 - 1]) {
    const { error } = await through("/v1/completions", { prompt: [1, unknown], ...settings });
    expect(error.code).toBe("engine_rejected");
  }
  expect((await through("/v1/completions", { prompt: tokens })).choices).toHaveLength(1);
});

for (const kind of ["vllm", "sglang"]) {
  const engine = sharedEngine(kind, [], THIN);
  afterAll(() => engine.stop());

  test(`on ${kind}`, HEAVY, async (context) => {
    const routes = await setUp({ ...(await engine.entry(context)), fimTemplate });
    const { through, direct } = routes;
    const ownOptions = kind === "vllm" && { return_token_strs: true };
    for (const body of [{ prompt: TEXT }, { messages: under(PUBLIC_TEXT, TEXT), ...ownOptions }]) {
      const { max_model_len, ...own } = await direct("/tokenize", body);
      expect(await through("/tokenize", body)).toMatchObject(own);
      const { tokens } = own;
      expect(await through("/detokenize", { tokens })).toMatchObject(
        await direct("/detokenize", { tokens }),
      );
    }
    await through("/detokenize", { tokens: [2 ** 31 - 1] });
    await expectContinuation(routes);
    await expectSuffix(routes);
  });
}
