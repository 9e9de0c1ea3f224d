// @module-tag heavy
// Evaluation jobs on real vLLM with the plugin, through the gateway and directly.
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { INNER_URL, needAgents, runInSandbox } from "../../testing/agents/sandbox.ts";
import { ENGINE_KEY } from "../../testing/engines/llama-server.ts";
import { callEngine, sharedEngine, THIN } from "../../testing/engines/python-engine.ts";
import { freshText, gatewayForTest, keyOf } from "../../testing/gateway.ts";
import { scratchFolder } from "../../testing/scratch.ts";

const AGENTS = join(import.meta.dirname, "../../testing/agents");
const PATH = "/v1/completions";
/** Batches of another shape round differently. */
const FLOAT_NOISE = 1e-3;

const engine = sharedEngine("vllm", ["--plugin"], THIN);
afterAll(() => engine.stop());

const withinNoise = (_key, value) => (typeof value === "number" ? expect.closeTo(value, 2) : value);

async function setUp(context) {
  const entry = await engine.entry(context);
  const gateway = await gatewayForTest({ models: { m: { ...entry, plugin: "required" } } });
  return { gateway, url: entry.urls[0] };
}

test("each form of a completion is answered as vLLM answers it, within its domain", async (context) => {
  const { gateway, url } = await setUp(context);
  const complete = async (body, name = "alice") =>
    (await gateway.post(name, body, { path: PATH })).json();

  for (const fields of [
    { prompt: "Héllo, 1 2 3", echo: true, logprobs: 2, max_tokens: 0 },
    { prompt: ["One two", "Three"], echo: true, max_tokens: 3 },
    { prompt: [504, 2000, 17], echo: true, max_tokens: 2 },
    { prompt: [[504, 2000], [17]], echo: true, logprobs: 0, max_tokens: 2 },
    { prompt: "One two three", prompt_logprobs: 2, max_tokens: 1 },
    { prompt: "One two", n: 3, temperature: 1.5, seed: 5, logprobs: 1, max_tokens: 4 },
  ]) {
    const body = { model: "m", temperature: 0, ...fields };
    const direct = await (await callEngine(url, PATH, body)).json();
    const through = await complete(body);
    expect(through.error).toBeUndefined();
    const expected = direct.choices.map(({ index, text, logprobs, finish_reason, ...rest }) => {
      const prompt_logprobs = fields.prompt_logprobs && rest.prompt_logprobs;
      return { index, text, logprobs, finish_reason, prompt_logprobs };
    });
    expect(through.choices).toEqual(JSON.parse(JSON.stringify(expected), withinNoise));
    expect(through.usage.prompt_tokens).toBe(direct.usage.prompt_tokens);
    expect(through.usage.completion_tokens).toBe(direct.usage.completion_tokens);
  }
  expect((await gateway.post("alice", { prompt: [5, 10_000_000] }, { path: PATH })).status).toBe(
    400,
  );

  const { tokens } = await (await callEngine(url, "/tokenize", { prompt: freshText(400) })).json();
  const cachedFor = async (name, fields) =>
    (await complete({ prompt: tokens, max_tokens: 1, ...fields }, name)).usage.prompt_tokens_details
      .cached_tokens;
  const scoring = { echo: true, logprobs: 1 };
  expect([await cachedFor("alice", scoring), await cachedFor("alice", scoring)]).toEqual([0, 0]);
  expect(await cachedFor("zoe", { n: 2 })).toBe(0);
  expect(await cachedFor("alice")).toBeGreaterThan(200);
});

test("lm-evaluation-harness gives the same scores through the gateway", async (context) => {
  const install = join(AGENTS, "install-lm-eval");
  const python = execFileSync(install, [needAgents(context)], { encoding: "utf8" }).trim();
  const { gateway, url } = await setUp(context);
  const headers = { authorization: `Bearer ${ENGINE_KEY}` };
  const [{ root: tokenizer }] = (await (await fetch(`${url}/v1/models`, { headers })).json()).data;

  async function scoresAt(target, key) {
    const home = scratchFolder();
    const env = { OPENAI_API_KEY: key, HF_HUB_OFFLINE: "1" };
    const command = [python, join(AGENTS, "score_choices.py"), tokenizer, INNER_URL + PATH];
    const { status, stderr } = await runInSandbox(target, command, { cwd: home, home, env });
    expect(status, stderr).toBe(0);
    return JSON.parse(readFileSync(join(home, "scores.json"), "utf8"));
  }
  const [direct, through] = await Promise.all([
    scoresAt(url, ENGINE_KEY),
    scoresAt(gateway.url, keyOf("alice")),
  ]);

  for (const batchSize of [1, 8]) {
    const [{ accuracies, answers }, seen] = [direct[batchSize], through[batchSize]];
    const gaps = answers.map(([likelihood], index) =>
      Math.abs(likelihood - seen.answers[index][0]),
    );
    console.log(`Batches of ${batchSize}: ${accuracies}; the widest gap is ${Math.max(...gaps)}`);
    expect(gaps).toHaveLength(32);
    expect(Math.max(...gaps)).toBeLessThan(FLOAT_NOISE);
    expect(seen.answers.map(([, isGreedy]) => isGreedy)).toEqual(answers.map(([, each]) => each));
    expect(seen.accuracies).toEqual(accuracies);
  }
  expect(await gateway.usage()).toMatchObject([{ requests: 64, outputTokens: 64 }]);
});
