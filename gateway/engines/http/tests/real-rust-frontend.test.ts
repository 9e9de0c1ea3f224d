// @module-tag heavy
// Real vLLM with the plugin, behind its Rust frontend, on two data-parallel ranks.
import { afterAll, expect, test } from "vitest";
import { freshText } from "../../../../proto/support/filler-text.ts";
import { ENGINE_KEY } from "../../../../testing/engines/llama-server.ts";
import { sharedEngine, THIN } from "../../../../testing/engines/python-engine.ts";
import { configOf, gatewayForTest, say, under } from "../../../../testing/gateway.ts";
import { assessDeployment } from "../../../commands/doctor/doctor.ts";
import { carriedReply, carryingBody } from "../modes/plugin/carried-call.ts";

const POOL_TOKENS = 4096;
const SUPPORT = freshText(200);

const vllm = sharedEngine(
  "vllm",
  [
    "--plugin",
    "--data-parallel-size=2",
    "--max-model-len=1024",
    `--num-gpu-blocks-override=${POOL_TOKENS / 16 + 1}`,
  ],
  { ...THIN, VLLM_USE_RUST_FRONTEND: "1", KVFENCE_KEPT_SHARE: "0.5" },
);
afterAll(() => vllm.stop());

async function configFor(context) {
  const m = { ...(await vllm.entry(context)), plugin: "required" };
  return { models: { m }, publicPrompts: { support: { text: SUPPORT } } };
}

async function post(context, path, body, key = ENGINE_KEY) {
  const headers = { authorization: `Bearer ${key}`, "content-type": "application/json" };
  return fetch((await vllm.entry(context)).urls[0] + path, { method: "POST", headers, body });
}

test("both ranks are fenced: an owner outlasts a flood, a stranger hits the public part, a purge frees", async (context) => {
  const gateway = await gatewayForTest(await configFor(context));
  // A rank is fenced before it is warm. Until it is ready, its conversations go to the other one.
  await expect.poll(() => gateway.metric("replica_ready"), { timeout: 180_000 }).toBe(2);
  expect(await gateway.metric("plugin_in_use")).toBe(2);

  const messages = under(SUPPORT, freshText(100));
  const first = await gateway.chat("alice", messages);
  expect(Math.abs(first.cached - 200)).toBeLessThanOrEqual(16);
  const { cached } = await gateway.chat("alice", messages);
  expect(cached).toBeGreaterThan(290);
  expect((await gateway.chat("bob", messages)).cached).toBe(first.cached);

  for (let sent = 0; sent < 2 * 3 * POOL_TOKENS; ) {
    sent += (await gateway.chat("zoe", say(freshText(900)))).prompt;
  }
  expect((await gateway.chat("alice", messages)).cached).toBe(cached);

  const { body } = await gateway.admin("purge", { tenant: "acme" });
  expect(body.replicas).toMatchObject([{ state: "freed" }, { state: "freed" }]);
  expect(body.replicas[0].freedBlocks + body.replicas[1].freedBlocks).toBeGreaterThan(5);
});

test("doctor examines both ranks, and claims P1 to P3", async (context) => {
  const { replicas } = (await assessDeployment(configOf(await configFor(context)))).models[0];
  expect(replicas).toHaveLength(2);
  for (const { promises, findings } of replicas) {
    expect(findings).toEqual([]);
    expect([promises.P1.holds, promises.P2.holds, promises.P3.holds]).not.toContain(false);
  }
});

test("a call needs the API key, and no bad call ends the engine", async (context) => {
  const send = async (body) =>
    carriedReply(await (await post(context, "/v1/completions", body)).text());
  const call = (apiKey, ...rest) => send(carryingBody({ upstreamModel: "m", apiKey }, ...rest));
  for (const key of ["wrong", undefined]) {
    await expect(call(key, "status")).rejects.toMatchObject({ engineStatus: 401 });
  }
  await expect(call(ENGINE_KEY, "other")).rejects.toMatchObject({ engineStatus: 404 });
  await expect(call(ENGINE_KEY, "purge", { tags: 1 })).rejects.toMatchObject({ engineStatus: 400 });
  for (const kvfence_call of [1, ["a"], "{", '{"action":"status"}']) {
    const body = { model: "m", prompt: "a", max_tokens: 1, vllm_xargs: { kvfence_call } };
    await expect(send(JSON.stringify(body))).rejects.toMatchObject({ engineStatus: 400 });
  }
  expect(JSON.parse(await call(ENGINE_KEY, "status")).blockTokens).toBe(16);
});
