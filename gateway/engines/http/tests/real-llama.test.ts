// @module-tag outside
// What llama-server keeps beside its prompt cache, on its own default settings.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { freshText } from "../../../../proto/support/filler-text.ts";
import { ENGINE_KEY, startLlamaServer } from "../../../../testing/engines/llama-server.ts";
import { configOf, gatewayForTest, say, under } from "../../../../testing/gateway.ts";
import { freePort } from "../../../../testing/http-server.ts";
import { missing, needProgram } from "../../../../testing/prerequisites.ts";
import { scratchFolder } from "../../../../testing/scratch.ts";
import { assessDeployment } from "../../../commands/doctor/doctor.ts";

async function modelsOn(context, flags, settings) {
  const { url } = await startLlamaServer(context, { onlyFlags: flags.split(" ") });
  return { m: { engine: "llamacpp", urls: [url], apiKey: ENGINE_KEY, ...settings } };
}

test("a decoder that embeds reuses any caller's input, and so gets none", async (context) => {
  const settings = { task: "embeddings", cache: "none" };
  const models = await modelsOn(context, "--embeddings --pooling last --parallel 1", settings);
  const gateway = await gatewayForTest({ models });
  const reply = await gateway.post("alice", { input: "A secret." }, { path: "/v1/embeddings" });
  expect((await reply.json()).error.code).toMatch(/^isolation_(failed|unproven)$/);
});

test("a long prompt waits for a stream that shares its context, where it would have ended it", async (context) => {
  const models = await modelsOn(context, "--ctx-size 2048");
  async function endingOfStream(settings) {
    const gateway = await gatewayForTest({ models: { m: { ...models.m, ...settings } } });
    const endless = { max_tokens: 1000, logit_bias: { 0: -100, 2: -100 }, stream: true };
    const stream = await gateway.post("alice", { messages: say(freshText(280)), ...endless });
    const long = await gateway.post("zoe", { messages: say(freshText(1780)), max_tokens: 1 });
    return [/engine_failed|"length"/.exec(await stream.text())[0], long.status];
  }
  expect(await endingOfStream({})).toEqual(['"length"', 200]);
  expect((await endingOfStream({ verify: false }))[0]).toBe("engine_failed");
});

test("a count of cached tokens shows nothing of the last caller, on any route", async (context) => {
  const support = freshText(200);
  const models = await modelsOn(context, "--ctx-size 4096 --parallel 1");
  const gateway = await gatewayForTest({ models, publicPrompts: { p: { text: support } } });
  const routes = {
    "/v1/chat/completions": (text) => ({ messages: under(support, text), max_tokens: 1 }),
    "/v1/responses": (text) => ({ input: text, max_output_tokens: 16 }),
    "/v1/messages": (text) => ({ messages: say(text), max_tokens: 1 }),
  };
  async function cachedOn(path, session, text = freshText(100)) {
    const headers = { "kvfence-session": session };
    const reply = await (await gateway.post("alice", routes[path](text), { path, headers })).text();
    return Number(/"(?:cached_tokens|cache_read_input_tokens)":(\d+)/.exec(reply)[1]);
  }

  for (const path of Object.keys(routes)) {
    const counts = new Set();
    for (const lastCallers of Object.keys(routes)) {
      await cachedOn(lastCallers, freshText(8));
      counts.add(await cachedOn(path, freshText(8)));
    }
    expect([path, counts.size]).toEqual([path, 1]);
    const text = freshText(100);
    await cachedOn(path, "owner", text);
    expect(await cachedOn(path, "owner", text)).toBeGreaterThan([...counts][0] + 100);
  }
});

test("a text completion is served only with no cache, and then as the engine itself would", async (context) => {
  const { m } = await modelsOn(context, "--ctx-size 2048 --parallel 1 --cache-ram 0");
  const gateway = await gatewayForTest({ models: { m, bare: { ...m, cache: "none" } } });
  const request = { prompt: freshText(100), max_tokens: 2, logprobs: 1 };
  const { completions } = gateway.client("alice");
  await expect(completions.create({ ...request, model: "m" })).rejects.toMatchObject({
    status: 400,
    code: "shape_not_isolable",
  });

  const direct = await fetch(`${m.urls[0]}/v1/completions`, {
    method: "POST",
    headers: { authorization: `Bearer ${m.apiKey}` },
    body: JSON.stringify(request),
  });
  const { choices, usage } = await completions.create({ ...request, model: "bare" });
  expect(usage.prompt_tokens).toBe((await direct.json()).usage.prompt_tokens);
  expect(usage.prompt_tokens_details.cached_tokens).toBe(0);
  expect(choices[0].logprobs.token_logprobs[0]).toBeLessThanOrEqual(0);
});

test("drafts from other callers' text close the replica, and doctor names the flag", async (context) => {
  const models = await modelsOn(context, "--ctx-size 2048 --parallel 1 --spec-type ngram-mod");
  const gateway = await gatewayForTest({ models });
  await expect(gateway.chat("alice", say("Hello"))).rejects.toThrow(/isolation_failed/);
  const report = await assessDeployment(configOf({ models }));
  expect([report.ok, report.models[0].replicas[0].findings[0].fix]).toEqual([
    false,
    expect.stringContaining("--spec-type"),
  ]);
});

/** A llama-server that starts another for the model `one` when it is first named. */
async function startRouter(context) {
  needProgram(context, "llama-server");
  const model = process.env.KVFENCE_TEST_GGUF ?? missing(context, "KVFENCE_TEST_GGUF is not set");
  const [folder, port] = [scratchFolder(), await freePort()];
  symlinkSync(model, join(folder, "one.gguf"));
  const flags = `--offline --host 127.0.0.1 --port ${port} --threads 1 --ctx-size 4096 --parallel 2`;
  const options = { stdio: "ignore", detached: true };
  const router = spawn("llama-server", ["--models-dir", folder, ...flags.split(" ")], options);
  onTestFinished(async () => {
    process.kill(-router.pid, "SIGKILL");
    await once(router, "exit");
  });
  const url = `http://127.0.0.1:${port}`;
  await expect.poll(async () => (await fetch(`${url}/props?model=one`)).ok).toBe(true);
  return url;
}

test("behind --models-dir, a public prompt is shared and the model's own context is known", async (context) => {
  const models = {
    m: { engine: "llamacpp", urls: [await startRouter(context)], upstreamModel: "one" },
  };
  const [support, secret] = [freshText(200), freshText(200)];
  const gateway = await gatewayForTest({ models, publicPrompts: { p: { text: support } } });
  await gateway.chat("alice", under(support, secret));
  const { cached } = await gateway.chatForHit("zoe", under(support, secret));
  expect(cached).toBeGreaterThanOrEqual(200);
  expect(cached).toBeLessThan(250);
  expect(JSON.stringify((await gateway.client("zoe").models.list()).data)).toContain(":2048");
});
