// The engine is a double, whose counts of characters make every total exact.
import { expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { ADMIN_KEY, freshText, gatewayForTest, say, under, user } from "../../testing/gateway.ts";

const SYSTEM = freshText(300);

async function setUp() {
  const engine = await startFakeEngine();
  return gatewayForTest({
    models: modelsAt("vllm", [engine.url]),
    publicPrompts: { guide: { text: SYSTEM } },
    policies: { once: { scope: "request" } },
    keys: [user("alice"), user("once", { policy: "once" })],
  });
}

test("the metrics add up to what callers were told", async () => {
  const { chat, post, metric } = await setUp();
  const document = say(freshText(200));
  const byPartition = {
    private: [await chat("alice", document), await chat("alice", document)],
    "public+private": [await chat("alice", under(SYSTEM, "hi"))],
    public: [await chat("once", under(SYSTEM, "hi"))],
    none: [await chat("once", document)],
  };
  await post("nobody", { messages: document });
  await post("alice", { messages: document, model: "absent" });

  const sum = (replies, field) => replies.reduce((total, reply) => total + reply[field], 0);
  for (const [partition, replies] of Object.entries(byPartition)) {
    const tokens = (cache) =>
      metric("prompt_tokens_total", `partition="${partition}",cache="${cache}"`);
    expect(await tokens("hit"), partition).toBe(sum(replies, "cached"));
    expect(await tokens("miss"), partition).toBe(sum(replies, "prompt") - sum(replies, "cached"));
  }
  const all = Object.values(byPartition).flat();
  expect(sum(all, "cached")).toBeGreaterThan(800);
  for (const [name, label, value] of [
    ["tokens_total", '"prompt"', sum(all, "prompt")],
    ["tokens_total", '"cached"', sum(all, "cached")],
    ["tokens_total", '"output"', 5],
    ["requests_total", '"ok"', 5],
    ["refusals_total", '"invalid_api_key"', 1],
    ["refusals_total", '"model_not_found"', 1],
    ["first_token_seconds_count", "", 5],
    ["request_seconds_count", "", 5],
    ["replicas", '"ready"', 1],
    ["replica_probe", '"isolated"', 1],
    ["replica_probe", "", 1],
    ["reloads_total", "", 0],
  ]) {
    expect(await metric(name, label), `${name} ${label}`).toBe(value);
  }
});

test("nothing that a caller sends becomes a label", async () => {
  const gateway = await setUp();
  async function seriesAfter(mark) {
    const messages = say(mark);
    const degraded = [...say([{ type: mark }]), { role: "assistant", content: "b" }, ...messages];
    await gateway.chat("alice", degraded, { user: mark }, { "kvfence-session": mark });
    await gateway.post("alice", { messages, [mark]: 1 });
    await gateway.post("alice", { messages, model: mark });
    await gateway.post("alice", { messages }, { path: `/v1/${mark}` });
    await gateway.post(mark, { messages });
    const headers = { authorization: `Bearer ${ADMIN_KEY}` };
    const text = await (await fetch(`${gateway.adminUrl}/metrics`, { headers })).text();
    expect(text).not.toMatch(new RegExp(`${mark}|alice`));
    return text.match(/^kvfence_\S+/gm);
  }
  expect(await seriesAfter("markOne")).toEqual(await seriesAfter("markTwo"));
});
