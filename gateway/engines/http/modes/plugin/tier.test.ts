// What the gateway makes of a plugin's tiers. The engine is a double; real-tier.test.ts has a real one.
import { expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../../../../testing/engines/fake-engine.ts";
import { FakePlugin, termsOf } from "../../../../../testing/engines/fake-plugin.ts";
import { configOf, gatewayForTest, say, user } from "../../../../../testing/gateway.ts";
import { assessDeployment } from "../../../../commands/doctor/doctor.ts";

const FENCED = { tier: { tokens: 1_000_000, usedTokens: 0, chunkTokens: 16 } };

class TieredPlugin extends FakePlugin {
  answer(call, engine) {
    const reply = super.answer(call, engine);
    return call.route === "/status" ? { ...reply, ...this.status } : reply;
  }

  keep(entry, body, cache) {
    const isLost = this.losesCopies && termsOf(body)?.owner?.party === "tier-probe";
    if (!isLost) super.keep(entry, body, cache);
  }
}

async function setUp(fields) {
  const engine = await startFakeEngine({ plugin: Object.assign(new TieredPlugin(), fields) });
  const config = { models: modelsAt("vllm", [engine.url], { plugin: "required" }) };
  const doctor = async () => (await assessDeployment(configOf(config))).models[0].replicas[0];
  return { engine, config, doctor };
}

test.for([
  ["a fenced tier", { status: FENCED }, true, "in host memory"],
  ["a tier that gives no hit", { status: FENCED, losesCopies: true }, false, "tier gave no hit"],
  ["LMCache", { status: { hasExternalTier: true, externalTier: "LMCache" } }, false, "(LMCache)"],
])("what doctor says of P3 with %s", async ([, fields, holds, words]) => {
  const report = await (await setUp(fields)).doctor();
  expect(report.promises.P3.holds).toBe(holds);
  expect(JSON.stringify(report)).toContain(words);
});

test("only padded requests stay out of host memory, and a purge frees it", async () => {
  const { engine, config } = await setUp({ status: FENCED });
  const gateway = await gatewayForTest({
    ...config,
    keys: [user("alice"), user("bob", { policy: "padded" })],
    policies: { padded: { scope: "user", padding: { ttftMs: 50 } } },
  });
  for (const name of ["alice", "bob"]) await gateway.chat(name, say("CUE"));
  const sent = engine.requestsWith("CUE").map(({ body }) => termsOf(body).skipsTier);
  expect(sent).toEqual([undefined, true]);
  const { body } = await gateway.admin("purge", { tenant: "acme" });
  expect(body.replicas).toMatchObject([{ state: "freed" }]);
});

test.for([
  [FENCED, "raise --kv-offloading-size"],
  [{}, "raise KVFENCE_KEPT_SHARE"],
])("the warning about small floors names the setting that helps (%#)", async ([status, advice]) => {
  const gateway = await gatewayForTest((await setUp({ status, keptTokens: 512 })).config);
  expect(gateway.logs.find(({ msg }) => /is sure of only/.test(msg)).msg).toContain(advice);
});
