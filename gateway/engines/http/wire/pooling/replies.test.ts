// The engine is a double, so that it can answer as each server does. real-encoders.test.ts uses the servers.
import { expect, test } from "vitest";
import { base64Of, embeddingsOf, poolingGateway } from "../../../../../testing/engines/pooling.ts";

const VECTOR = Array.from({ length: 384 }, (_, index) => Math.fround(Math.sin(index)));
const RERANK = { query: "q", documents: ["a", "b"] };
const scores = () => ({ results: [0, 1].map((index) => ({ index, relevance_score: index })) });

test.each([
  ["numbers", VECTOR],
  ["base64", base64Of(VECTOR)],
])("a server that answers only in %s gives the SDK its vector in either form", async (_, given) => {
  const { gateway } = await poolingGateway({ engine: "openai" }, embeddingsOf(given));
  for (const encoding_format of [undefined, "float"]) {
    const request = { model: "m", input: "a", encoding_format };
    const { data } = await gateway.client("alice").embeddings.create(request);
    expect(data[0].embedding).toEqual(VECTOR);
  }
});

test.each([[[]], [""], ["not base64!!!!!!"], ["AAAAAAA="], [[1, null]], [[[1, 2]]], [[1e300]]])(
  "%j is not passed on as a vector",
  async (given) => {
    const { send } = await poolingGateway({}, embeddingsOf(given));
    expect((await send({ input: "a" })).body.error.code).toBe("engine_failed");
  },
);

test("a vector of another length than was asked for is an error", async () => {
  const other = await poolingGateway({ engine: "openai" }, embeddingsOf(VECTOR));
  const llama = await poolingGateway({ engine: "llamacpp" }, embeddingsOf(VECTOR));
  for (const { send } of [other, llama]) {
    expect((await send({ input: "a", dimensions: 384 })).status).toBe(200);
    const { status, body } = await send({ input: "a", dimensions: 32 });
    expect([status, body.error?.param]).toEqual([400, "dimensions"]);
  }
  expect([other.bodies.length, llama.bodies.length]).toEqual([2, 1]);
});

test("SGLang's rerank is read, with the tokens that it gives beside each score", async () => {
  const { gateway, send } = await poolingGateway({ engine: "sglang", task: "rerank" }, () => [
    { score: 2.5, index: 1, document: 'b "}]\\', meta_info: { prompt_tokens: 7 } },
    { score: -1, index: 0, meta_info: { prompt_tokens: 5 } },
  ]);
  expect((await send(RERANK)).body).toMatchObject({
    results: [
      { index: 1, relevance_score: 2.5, document: { text: "b" } },
      { index: 0, relevance_score: -1, document: { text: "a" } },
    ],
    usage: { total_tokens: 12 },
  });
  expect(await gateway.usage()).toMatchObject([{ promptTokens: 12 }]);
});

test.each([
  [{ usage: { total_tokens: 9 } }, 9],
  [{ usage: { prompt_tokens: 0, total_tokens: 9 } }, 9],
  [{ usage: { input_tokens: 9 } }, 9],
  [{ meta: { tokens: { input_tokens: 9 } } }, 9],
  [{ meta: { billed_units: { input_tokens: 9 } } }, 9],
  [{ meta: "other" }, undefined],
])("a reply with %j has a count of %s", async (fields, count) => {
  const entry = { engine: "openai", task: "rerank" };
  const { send } = await poolingGateway(entry, () => ({ ...scores(), ...fields }));
  const { status, body } = await send(RERANK);
  expect([status, body.usage?.total_tokens]).toEqual([200, count]);
});

test("an option reaches an engine that takes it, and is otherwise refused before any work", async () => {
  const options = { truncate_prompt_tokens: 8, max_tokens_per_doc: 1, instruction: "Be fair." };
  const vllm = await poolingGateway({ task: "rerank" }, scores);
  const sent = await vllm.send({ ...RERANK, ...options, rank_fields: null, request_id: "mine" });
  expect(vllm.bodies).toMatchObject([options]);
  expect(sent.headers.get("kvfence-ignored-fields")).toBe("request_id");

  const sglang = await poolingGateway({ engine: "sglang", task: "rerank" }, scores);
  for (const [name, value] of Object.entries(options)) {
    const { status, body } = await sglang.send({ ...RERANK, [name]: value });
    expect([status, body.error?.param]).toEqual([400, name]);
  }
  expect(sglang.bodies).toEqual([]);
  expect((await sglang.gateway.usage()).filter(({ promptTokens }) => promptTokens)).toEqual([]);
});

test("what Cohere's clients send by default is served, at either version's path", async () => {
  const { gateway } = await poolingGateway({ engine: "sglang", task: "rerank" }, scores);
  const body = { ...RERANK, max_tokens_per_doc: 4000, rank_fields: ["text"] };
  for (const path of ["/rerank", "/v1/rerank", "/v2/rerank", "/v1/v2/rerank"]) {
    const { results, meta } = await (await gateway.post("alice", body, { path })).json();
    expect([results?.length, meta]).toEqual([RERANK.documents.length, expect.any(Object)]);
  }
});

test("an option that is not known needs allowFields, which cannot change how vectors are read", async () => {
  const entry = { engine: "openai", allowFields: ["input_type", "embed_dtype"] };
  const { send, bodies } = await poolingGateway(entry, embeddingsOf(VECTOR));
  const errorOf = async (fields) => (await send({ input: "a", ...fields })).body.error;
  expect((await errorOf({ task: "retrieval.query" }))?.message).toContain("allowFields");
  expect(await errorOf({ embed_dtype: "float16" })).toMatchObject({ param: "embed_dtype" });
  expect(JSON.stringify(await errorOf({ "my secret words": 1 }))).not.toContain("secret");
  expect(await errorOf({ input_type: "query", embed_dtype: "float32" })).toBeUndefined();
  expect(bodies).toMatchObject([{ input_type: "query" }]);
});
