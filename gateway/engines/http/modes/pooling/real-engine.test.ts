// @module-tag outside
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import OpenAI from "openai";
import { afterAll, expect, test } from "vitest";
import { freshText } from "../../../../../proto/support/filler-text.ts";
import { ENGINE_KEY } from "../../../../../testing/engines/llama-server.ts";
import { sharedEngine } from "../../../../../testing/engines/python-engine.ts";
import { gatewayForTest, keyOf } from "../../../../../testing/gateway.ts";
import { missing } from "../../../../../testing/prerequisites.ts";

// A decoder, pooled at its last token, and so using the prefix cache.
const vllm = sharedEngine("vllm", ["--runner=pooling", "--convert=embed"]);
afterAll(() => vllm.stop());

const TEXTS = ["The pump moved 37 litres.", "Où se trouve la tour Eiffel ?"];

async function gatewayOn(context, task) {
  const entry = await vllm.entry(context);
  const gateway = await gatewayForTest({
    models: { m: { ...entry, task, probeIntervalMs: 800_000 } },
  });
  // The probe goes by timing here, so on a busy machine it may take several rounds.
  await expect.poll(() => gateway.statusOf("/readyz"), { timeout: 600_000 }).toBe(200);
  return { gateway, url: entry.urls[0] };
}

async function hitTokensAt(url) {
  const text = await (await fetch(`${url}/metrics`)).text();
  return Number(/^vllm:prefix_cache_hits_total\S* (\S+)/m.exec(text)[1]);
}

test("embeddings equal vLLM's own from two clients, and only their owner hits", async (context) => {
  const python =
    process.env.KVFENCE_TEST_PYTHON ?? missing(context, "KVFENCE_TEST_PYTHON is not set");
  const { gateway, url } = await gatewayOn(context, "embeddings");
  const direct = new OpenAI({ baseURL: `${url}/v1`, apiKey: ENGINE_KEY, maxRetries: 0 });
  const embed = async (client, input) =>
    (await client.embeddings.create({ model: "m", input })).data.map(({ embedding }) => embedding);
  const withLlamaIndex = async (root, key, text) =>
    (
      await promisify(execFile)(python, [
        "testing/clients/llama_index_embeddings.py",
        root,
        key,
        text,
      ])
    ).stdout;

  for (const text of TEXTS)
    expect(await embed(gateway.client("alice"), text)).toEqual(await embed(direct, text));
  const viaGateway = JSON.parse(await withLlamaIndex(gateway.url, keyOf("alice"), TEXTS[0]));
  expect(viaGateway).toEqual(await embed(direct, TEXTS[0]));

  const secret = freshText(400);
  const hitsOf = async (client) => {
    const before = await hitTokensAt(url);
    await embed(client, secret);
    return (await hitTokensAt(url)) - before;
  };
  await hitsOf(gateway.client("alice"));
  expect(await hitsOf(gateway.client("alice"))).toBeGreaterThan(250);
  expect(await hitsOf(gateway.client("zoe"))).toBe(0);
  // With no salt, any second caller hits.
  await hitsOf(direct);
  expect(await hitsOf(direct)).toBeGreaterThan(250);
});

test("a rerank equals vLLM's own", async (context) => {
  const { gateway, url } = await gatewayOn(context, "rerank");
  const body = { model: "m", query: "How much water?", documents: TEXTS };
  const headers = { authorization: `Bearer ${ENGINE_KEY}`, "content-type": "application/json" };
  const direct = await (
    await fetch(`${url}/v1/rerank`, { method: "POST", headers, body: JSON.stringify(body) })
  ).json();
  const { results } = await (await gateway.post("alice", body, { path: "/v1/rerank" })).json();
  expect(results).toMatchObject(
    direct.results.map(({ index, relevance_score }) => ({
      index,
      relevance_score: expect.closeTo(relevance_score, 2),
    })),
  );
});
