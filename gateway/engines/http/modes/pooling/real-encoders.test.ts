// @module-tag heavy
// A real embedding model and a real cross-encoder on each engine, one at a time.
import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import OpenAI from "openai";
import { describe, expect, onTestFinished, test } from "vitest";
import { ENGINE_KEY, startLlamaServer } from "../../../../../testing/engines/llama-server.ts";
import { sharedEngine } from "../../../../../testing/engines/python-engine.ts";
import { gatewayForTest } from "../../../../../testing/gateway.ts";
import { missing } from "../../../../../testing/prerequisites.ts";
import { scratchFolder } from "../../../../../testing/scratch.ts";

const MODELS = {
  embeddings: "sentence-transformers/all-MiniLM-L6-v2",
  rerank: "cross-encoder/ms-marco-MiniLM-L6-v2",
};
const FLAGS = {
  vllm: ["--max-model-len=512"],
  sglang: ["--is-embedding", "--context-length=512", "--disable-radix-cache"],
};
const QUERY = "How much water did the pump move?";
const TEXTS = ["Où se trouve la tour Eiffel ?", "The pump moved 37 litres of water."];

async function startEngine(context, kind, task) {
  if (kind !== "llamacpp") {
    const env = { KVFENCE_ENGINE_MODEL: MODELS[task], KVFENCE_ENGINE_LAYERS: "" };
    const engine = sharedEngine(kind, FLAGS[kind], env);
    onTestFinished(() => engine.stop());
    return engine.entry(context);
  }
  const python =
    process.env.KVFENCE_TEST_PYTHON ?? missing(context, "KVFENCE_TEST_PYTHON is not set");
  const model = join(scratchFolder(), "bert.gguf");
  await promisify(execFile)(python, ["testing/engines/write_bert_gguf.py", MODELS[task], model]);
  const onlyFlags = [task === "rerank" ? "--reranking" : "--embeddings"];
  const { url } = await startLlamaServer(context, { model, onlyFlags });
  return { engine: kind, urls: [url], apiKey: ENGINE_KEY };
}

async function clientsOf(context, kind, task) {
  const entry = await startEngine(context, kind, task);
  const gateway = await gatewayForTest({
    models: { m: { ...entry, task, cache: "none", probeIntervalMs: 800_000 } },
  });
  // The probe goes by timing here, so on a busy machine it may take several rounds.
  await expect.poll(() => gateway.statusOf("/readyz"), { timeout: 600_000 }).toBe(200);
  const direct = new OpenAI({ baseURL: `${entry.urls[0]}/v1`, apiKey: ENGINE_KEY, maxRetries: 0 });
  return [gateway.client("alice"), direct];
}

/** Batches round differently, so two answers of one engine may differ a little. */
const near = (numbers) => numbers.map((number) => expect.closeTo(number, 3));
const dot = (left, right) => left.reduce((sum, value, index) => sum + value * right[index], 0);

describe.each(["llamacpp", "sglang", "vllm"])("%s", (kind) => {
  test("embeddings equal the engine's own, in both forms", async (context) => {
    const [ours, direct] = await clientsOf(context, kind, "embeddings");
    const embed = (client, fields) =>
      client.embeddings.create({ model: "m", input: [QUERY, ...TEXTS], ...fields });
    const own = await embed(direct, { encoding_format: "float" });
    const [query, other, answer] = own.data.map(({ embedding }) => embedding);
    expect(query).toHaveLength(384);
    expect(dot(query, answer)).toBeGreaterThan(dot(query, other) + 0.3);
    for (const encoding_format of [undefined, "float"]) {
      const { data, usage } = await embed(ours, { encoding_format });
      expect(data.map(({ embedding }) => embedding)).toEqual([query, other, answer].map(near));
      expect(usage.prompt_tokens).toBe(own.usage.prompt_tokens);
    }

    await expect(embed(ours, { dimensions: 32 })).rejects.toMatchObject({ status: 400 });
    const cut = embed(ours, { truncate_prompt_tokens: 4 });
    if (kind === "vllm") expect((await cut).usage.prompt_tokens).toBe(12);
    else await expect(cut).rejects.toMatchObject({ status: 400, param: "truncate_prompt_tokens" });
  });

  test("a cross-encoder's scores equal the engine's own", async (context) => {
    const [ours, direct] = await clientsOf(context, kind, "rerank");
    const rerank = (client, fields) =>
      client.post("/rerank", { body: { model: "m", query: QUERY, documents: TEXTS, ...fields } });
    for (const fields of kind === "vllm" ? [{}, { max_tokens_per_doc: 5 }] : [{}]) {
      const own = await rerank(direct, fields);
      const scores = (own.results ?? own).map((each) => each.relevance_score ?? each.score);
      const tokenCount =
        own.usage?.total_tokens ?? own.reduce((sum, each) => sum + each.meta_info.prompt_tokens, 0);
      const { results, usage } = await rerank(ours, fields);
      expect(results.map(({ index }) => index)).toEqual([1, 0]);
      expect(results.map(({ relevance_score }) => relevance_score)).toEqual(near(scores));
      expect(usage.total_tokens).toBe(tokenCount);
    }
  });
});
