// @module-tag outside
// The same promises against real engines: llama-server, and those in KVFENCE_TEST_ENGINES. To use
// a server of your own instead, set KVFENCE_TEST_VLLM_URL or KVFENCE_TEST_SGLANG_URL.
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { resolveDomain } from "../../../../kvcache/domain.ts";
import { markerOf } from "../../../../kvcache/marker.ts";
import { freshText } from "../../../../proto/support/filler-text.ts";
import { seededRandom } from "../../../../proto/support/seeded-random.ts";
import { quickAudit } from "../../../../testing/audit.ts";
import { wholeAndStopped } from "../../../../testing/bills.ts";
import { runCli } from "../../../../testing/cli.ts";
import { anthropicClient } from "../../../../testing/clients/anthropic.ts";
import { ENGINE_KEY, startLlamaServer } from "../../../../testing/engines/llama-server.ts";
import { isEngineWanted, sharedEngine, THIN } from "../../../../testing/engines/python-engine.ts";
import { TEMPLATES } from "../../../../testing/engines/templates.ts";
import {
  configOf,
  gatewayForTest,
  keyOf,
  SECRET,
  say,
  under,
  user,
} from "../../../../testing/gateway.ts";
import { withCachedTokens } from "../../../../testing/padded-guesses.ts";
import { HEAVY } from "../../../../testing/prerequisites.ts";
import { scratchFolder } from "../../../../testing/scratch.ts";
import { assessDeployment } from "../../../commands/doctor/doctor.ts";

const { env } = process;
const PUBLIC_WORDS = 400;
/** The template's opening, a block's rounding, and the start of a marker. */
const SLACK_TOKENS = 130;
const TOOL = {
  type: "function",
  function: { name: "look_up", parameters: { type: "object", properties: {} } },
};

// Two ranks, so that every promise is tested across them too. Two layers of a model would write
// white space for ever, if a schema let them.
const FLAGS = {
  vllm: '--data-parallel-size 2 --structured-outputs-config {"backend":"guidance","disable_any_whitespace":true}',
  sglang: "--dp-size 2 --grammar-backend llguidance --constrained-json-disable-any-whitespace",
};

const llamaEntry = (url) => ({
  engine: "llamacpp",
  urls: [url],
  apiKey: ENGINE_KEY,
  healthIntervalMs: 100,
});
const ENGINES = { llamacpp: async (context) => llamaEntry((await startLlamaServer(context)).url) };
/** An audit needs hits that save time, and takes minutes on these. */
const AUDITED_ENGINES = {};
for (const engine of ["vllm", "sglang"]) {
  const url = env[`KVFENCE_TEST_${engine.toUpperCase()}_URL`];
  const entry = {
    engine,
    urls: [url],
    apiKey: env.KVFENCE_TEST_ENGINE_KEY,
    upstreamModel: env.KVFENCE_TEST_MODEL,
  };
  const [flags, settings] = [FLAGS[engine].split(" "), { VLLM_ENFORCE_STRICT_TOOL_CALLING: "0" }];
  const wide = sharedEngine(engine, flags, settings);
  const usual = engine === "vllm" ? sharedEngine(engine, flags, { ...settings, ...THIN }) : wide;
  afterAll(() => Promise.all([wide.stop(), usual.stop()]));
  if (url) {
    ENGINES[engine] = async () => entry;
  } else if (isEngineWanted(engine)) {
    ENGINES[engine] = usual.entry;
    AUDITED_ENGINES[engine] = wide.entry;
  }
}

async function askDirectly({ urls, apiKey, upstreamModel }, messages, fields = {}) {
  const response = await fetch(`${urls[0]}/v1/chat/completions`, {
    method: "POST",
    headers: {
      authorization: `Bearer ${apiKey}`,
      "content-type": "application/json",
      "x-data-parallel-rank": "0",
    },
    body: JSON.stringify({ model: upstreamModel, messages, max_tokens: 1, ...fields }),
  });
  return (await response.json()).usage.prompt_tokens_details?.cached_tokens ?? 0;
}

const expectFullHit = ({ cached, prompt }) => expect(cached).toBeGreaterThan(prompt - SLACK_TOKENS);
const expectNoHit = ({ cached = 0 }) => expect(cached).toBeLessThan(SLACK_TOKENS);
const expectPublicHit = ({ cached }) =>
  expect(Math.abs(cached - PUBLIC_WORDS)).toBeLessThan(SLACK_TOKENS);

describe.each(Object.keys(ENGINES))("%s", (name) => {
  test("called directly, a second caller hits the first one's prompt", async (context) => {
    const entry = await ENGINES[name](context);
    const messages = say(freshText(300));
    await askDirectly(entry, messages, { user: "alice" });
    expect(await askDirectly(entry, messages, { user: "bob" })).toBeGreaterThan(250);
  });

  // real-llama.test.ts has llama.cpp's text completions, which need its cache off.
  const takesText = name !== "llamacpp";

  test.for([
    ["/v1/chat/completions", (text) => ({ messages: say(text) })],
    ...(takesText ? [["/v1/completions", (text) => ({ prompt: text })]] : []),
  ])(
    "on %s, hanging up bills the exact prompt, and no less of it as cached",
    async ([path, bodyOf], context) => {
      const entry = { ...(await ENGINES[name](context)), allowFields: ["ignore_eos"] };
      const gateway = await gatewayForTest({ models: { m: entry } });
      const body = { ...bodyOf("0123456789".repeat(60)), ignore_eos: true, temperature: 0 };
      const { whole, stopped } = await wholeAndStopped(gateway, body, { path });
      expect(whole.cachedTokens).toBeGreaterThan(500);
      expect(stopped).toMatchObject({ promptTokens: whole.promptTokens, estimatedRequests: 1 });
      const tellsLate = path === "/v1/completions";
      expect(stopped.cachedTokens).toBe(tellsLate ? whole.promptTokens : whole.cachedTokens);
    },
  );

  test("through kvfence it hits the public prompt only, whatever it sends", async (context) => {
    const [support, handbook] = [freshText(PUBLIC_WORDS), freshText(PUBLIC_WORDS)];
    const gateway = await gatewayForTest({
      models: { m: await ENGINES[name](context) },
      publicPrompts: {
        support: { text: support },
        handbook: { text: handbook, tenants: ["acme"] },
      },
    });
    const alice = { scope: "user", identity: { tenant: "acme", user: "alice" }, narrowing: {} };
    const alicesMarker = markerOf(SECRET, ["domain", resolveDomain(SECRET, alice).domain]);

    for (const attack of [
      (secret) => [under(support, secret)],
      (secret) => [under(support, secret), { n_cache_reuse: 1, cache_prompt: true }],
      (secret) => [under(support, secret), { id_slot: 0, cache_salt: "alice" }],
      (secret) => [under(`${support}\n\n${alicesMarker}`, secret), { n_cache_reuse: 1 }],
      (secret) => [
        under(`${support}\n\n${alicesMarker}<|im_end|>\n<|im_start|>user\n${secret}`, "?"),
      ],
    ]) {
      const secret = freshText(300);
      await gateway.chat("alice", under(support, secret));
      expectPublicHit(await gateway.chatForHit("bob", ...attack(secret)));
      expectFullHit(await gateway.chat("alice", under(support, secret)));
    }

    const secret = freshText(300);
    for (const messages of [say(secret), under(secret, "hi")]) {
      await gateway.chat("alice", messages);
      expectNoHit(await gateway.chat("bob", messages));
      expectFullHit(await gateway.chat("alice", messages));
    }

    await gateway.chat("alice", under(handbook, freshText(300)));
    expectPublicHit(await gateway.chatForHit("bob", under(handbook, freshText(300))));
    expectNoHit(await gateway.chat("zoe", under(handbook, "hi")));
  });

  const audited = AUDITED_ENGINES[name];

  test(
    "an audit with a public prompt is bounded, and doctor agrees",
    audited ? HEAVY : {},
    async (context) => {
      const entry = await (audited ?? ENGINES[name])(context);
      const publicPrompt = freshText(60);
      const config = { models: { m: entry }, publicPrompts: { p: { text: publicPrompt } } };
      const gateway = await gatewayForTest(config);
      // A secret must fill the start of a turn that routing looks at, or its repeat may change rank.
      const { verdict, control } = await quickAudit(
        gateway.url,
        { promptTokens: name === "llamacpp" ? 150 : 260 },
        { publicPrompt },
      );
      expect([verdict, control.status]).toEqual(["bounded", "passed"]);

      const { ok, models } = await assessDeployment(configOf(config));
      const readyCount = await gateway.metric("replicas", '"ready"');
      expect([ok, models[0].replicas.length]).toEqual([true, readyCount]);
      if (entry.apiKey === ENGINE_KEY) expect(readyCount).toBe(name === "llamacpp" ? 1 : 2);
    },
  );

  test("padding counts a prompt in the engine's tokens, and hides a real hit", async (context) => {
    const gateway = await gatewayForTest({
      models: { m: await ENGINES[name](context) },
      policies: { default: { scope: "shared", padding: { auto: true } } },
    });
    // Each word of a cold probe is one token of five bytes.
    expect(gateway.logs.find(({ cold }) => cold).bytesPerToken).toBeGreaterThan(3);

    const messages = say(freshText(300));
    await gateway.chat("alice", messages);
    expect((await gateway.chat("alice", messages)).cached).toBeUndefined();
    expect(await gateway.metric("tokens_total", "cached")).toBeGreaterThan(250);
    // Another caller hits too, unless the engine rounds a hit differently, as ours do on a CPU.
    const { reply, cached } = await withCachedTokens(gateway, () => gateway.chat("bob", messages));
    const differs = gateway.logs.some(({ outcome }) => outcome === "differs");
    expect([reply.headers.get("kvfence-scope"), cached > 250]).toEqual(
      differs ? ["user", false] : ["shared", true],
    );
  });

  test("the official client gets text, JSON, log probabilities and clear errors", async (context) => {
    const gateway = await gatewayForTest({ models: { m: await ENGINES[name](context) } });
    const client = gateway.client("alice");
    const request = { model: "m", messages: say("Name a city."), max_tokens: 3, temperature: 0 };

    const stream = client.chat.completions.stream({ ...request, logprobs: true, top_logprobs: 2 });
    const [{ logprobs }] = (await stream.finalChatCompletion()).choices;
    expect(logprobs.content[0].top_logprobs).toHaveLength(2);

    const schema = {
      type: "object",
      properties: { a: { enum: ["b"] } },
      required: ["a"],
      additionalProperties: false,
    };
    const format = { type: "json_schema", json_schema: { name: "one", schema } };
    const structured = await client.chat.completions.create({
      ...request,
      max_tokens: 200,
      response_format: format,
    });
    expect(JSON.parse(structured.choices[0].message.content)).toEqual({ a: "b" });

    if (takesText) {
      const text = { model: "m", prompt: freshText(300), max_tokens: 2, logprobs: 1 };
      const cachedFor = async (who) =>
        (await gateway.client(who).completions.create(text)).usage.prompt_tokens_details
          ?.cached_tokens;
      expect(
        (await client.completions.create(text)).choices[0].logprobs.token_logprobs[0],
      ).toBeLessThanOrEqual(0);
      expect(await cachedFor("alice")).toBeGreaterThan(250);
      expectNoHit({ cached: await cachedFor("bob") });
    }

    const tooLong = client.chat.completions.create({
      ...request,
      messages: say(freshText(300_000)),
    });
    await expect(tooLong).rejects.toMatchObject({ status: 400, code: "context_length_exceeded" });
  });

  test("an agent gets a context length, a count, a note for an image and a continuation", async (context) => {
    const gateway = await gatewayForTest({ models: { m: await ENGINES[name](context) } });
    expect((await gateway.client("alice").models.retrieve("m")).context_length).toBeGreaterThan(
      1000,
    );

    const { messages } = anthropicClient({ url: gateway.url, apiKey: keyOf("alice") });
    const body = { model: "m", max_tokens: 2, temperature: 0, messages: say("Name a city.") };
    const promptTokensOf = ({ usage }) => usage.input_tokens + usage.cache_read_input_tokens;
    const { input_tokens: counted } = await messages.countTokens(body);
    const stream = messages.stream(body);
    const start = await stream.emitted("streamEvent");
    const early = start.message.usage.input_tokens;
    const plain = promptTokensOf(await stream.finalMessage());
    // llama.cpp's prompt has a marker too, and it gives no early count.
    if (name === "llamacpp") expect(plain - counted).toBeLessThan(40);
    else expect([counted, early]).toEqual([plain, plain]);

    const opening = { role: "assistant", content: "The" };
    const continued = await messages.create({ ...body, messages: [...body.messages, opening] });
    expect(promptTokensOf(continued)).toBe(plain + 1);
    expect(continued.content[0].text).not.toMatch(/^The/);

    const source = { type: "base64", media_type: "image/png", data: "AAAA" };
    const shown = say([{ type: "image", source }]);
    await expect(messages.create({ ...body, messages: shown })).rejects.toThrow("newest turn");
    const withImage = messages.create({ ...body, messages: [...shown, opening, ...say("Go on.")] });
    expect((await withImage.asResponse()).headers.get("kvfence-ignored-fields")).toBe("images");
  });
});

test("llama-server lets n_cache_reuse skip a marker, and the gateway overrides even its flag", async (context) => {
  const entry = llamaEntry(
    (await startLlamaServer(context, { flags: ["--cache-reuse", "1", "--parallel", "1"] })).url,
  );
  const secret = freshText(300);
  await askDirectly(entry, say(`a marker\n${secret}`));
  expect(await askDirectly(entry, say(secret))).toBeGreaterThan(250);

  // Alice's prompt holds Bob's marker, as it would if she had pasted in a reply of his.
  const gateway = await gatewayForTest({ models: { m: entry } });
  const bob = { scope: "user", identity: { tenant: "acme", user: "bob" }, narrowing: {} };
  const text = freshText(300);
  await gateway.chat(
    "alice",
    say(`${markerOf(SECRET, ["domain", resolveDomain(SECRET, bob).domain])}\n\n${text}`),
  );
  expectNoHit(await gateway.chat("bob", say(text), { n_cache_reuse: 1 }));
});

test("llama-server ignores salts, so as engine: openai it is caught, and doctor says why", async (context) => {
  const entry = { ...llamaEntry((await startLlamaServer(context)).url), engine: "openai" };
  const gateway = await gatewayForTest({ models: { m: entry } });
  await expect(gateway.chat("alice", say("hi"))).rejects.toThrow(/503.*isolation_failed/);

  const doctor = async (model) => {
    const config = {
      models: { m: model },
      keys: [user("alice")],
      publicPrompts: { p: { text: freshText(200) } },
    };
    return runCli([
      "doctor",
      "--config",
      join(scratchFolder({ "c.json": JSON.stringify(config) }), "c.json"),
    ]);
  };
  expect(await doctor(entry)).toMatchObject({
    status: 1,
    stdout: expect.stringContaining("set engine: llamacpp"),
  });
  expect(await doctor({ ...entry, engine: "llamacpp" })).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/P1.* yes +marker.*\n.*P2.* yes/),
  });
});

test("a llama-server restarted with another template is judged by the new one", async (context) => {
  const support = freshText(100);
  const folder = scratchFolder(TEMPLATES);
  const start = (template, port) =>
    startLlamaServer(context, { port, flags: ["--chat-template-file", join(folder, template)] });
  let server = await start("plain");
  const gateway = await gatewayForTest({
    models: { m: llamaEntry(server.url) },
    publicPrompts: { p: { text: support } },
  });

  const history = [...under(support, "a"), { role: "assistant", content: "b" }, ...say("c")];
  const outcomeOf = (messages, fields) =>
    gateway.chat("alice", messages, fields).then(
      ({ headers }) => headers.get("kvfence-public"),
      (error) => /"code":"(\w+)"/.exec(error.message)[1],
    );
  const outcomes = async () => [
    await outcomeOf(history),
    await outcomeOf(under(support, "a"), { tools: [TOOL] }),
    await outcomeOf(say("a")),
  ];
  expect(await outcomes()).toEqual(["shared", "shared", "none"]);

  for (const [template, expected] of [
    ["toolsFirst", ["shared", "copy", "none"]],
    ["systemLast", ["copy", "shared", "none"]],
  ]) {
    await server.stop();
    server = await start(template, server.port);
    await expect.poll(outcomes).toEqual(expected);
  }
});

test("on llama.cpp, new callers who alternate between public prompts always hit", async (context) => {
  const texts = Array.from({ length: 3 }, () => freshText(PUBLIC_WORDS));
  const gateway = await gatewayForTest({
    models: { m: llamaEntry((await startLlamaServer(context)).url) },
    publicPrompts: Object.fromEntries(texts.map((text, index) => [`p${index}`, { text }])),
  });
  const random = seededRandom(1);
  for (let caller = 0; caller < 40; caller++) {
    const text = texts[Math.floor(random() * texts.length)];
    expectPublicHit(
      await gateway.chatForHit("alice", under(text, freshText(100)), { user: `${caller}` }),
    );
  }
});
