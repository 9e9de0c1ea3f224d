// @module-tag outside
// Valkey is real. The engine is a double, since only its count of cached characters matters here.
import { expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { freshText, gatewayForTest, say, under, user } from "../../testing/gateway.ts";
import { countsOf } from "../../testing/load.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { serveGateway, writeConfig } from "../../testing/served-gateway.ts";
import { startValkey } from "../../testing/valkey.ts";

async function setUp(context, changes) {
  const [valkey, engine] = await Promise.all([startValkey(context), startFakeEngine()]);
  const config = { state: valkey.url, models: modelsAt("vllm", [engine.url]), ...changes };
  return { valkey, config };
}

test("two gateways share a rate, and each counts by itself while Valkey is away", async (context) => {
  const names = Array.from({ length: 20 }, (_, index) => `user${index}`);
  const { valkey, config } = await setUp(context, {
    limits: { keyRate: { requestsPerMinute: 1, burstSeconds: 240 } },
    keys: [user("alice"), ...names.map((name) => user(name))],
  });
  const gateways = [await gatewayForTest(config), await gatewayForTest(config)];
  async function statusesOf(name) {
    const statuses = [];
    for (let turn = 0; turn < 12; turn++) {
      statuses.push((await gateways[turn % 2].post(name, { messages: say("hi") })).status);
    }
    return countsOf(statuses);
  }
  // On a busy machine a draw can miss its deadline and be made locally, so each try has a new key.
  const expectShared = () =>
    expect.poll(() => statusesOf(names.pop()), { interval: 1000 }).toEqual({ 200: 4, 429: 8 });
  await expectShared();
  await valkey.kill();
  expect(await statusesOf("alice")).toEqual({ 200: 8, 429: 4 });
  await valkey.start();
  await expectShared();
});

test("past the lease, private reuse and purges stop, while public hits go on", async (context) => {
  const system = freshText(600);
  const { valkey, config } = await setUp(context, { publicPrompts: { guide: { text: system } } });
  const gateway = await gatewayForTest(config);
  const messages = under(system, freshText(600));
  async function reuse() {
    await gateway.chat("alice", messages);
    const { cached } = await gateway.chat("alice", messages);
    return cached >= 1200 ? "private" : cached >= 600 ? "public" : "none";
  }
  await expect.poll(reuse).toBe("private");

  await valkey.kill();
  await expect.poll(() => gateway.metric("state_leased")).toBe(0);
  expect(await reuse()).toBe("public");
  expect(await gateway.statusOf("/readyz")).toBe(200);
  const purge = await gateway.admin("purge", { tenant: "acme" });
  expect([purge.status, purge.body.error.code]).toEqual([503, "state_unavailable"]);

  await valkey.start();
  await expect.poll(reuse).toBe("private");
});

test("a gateway whose password is refused serves, says so, and logs no password", async (context) => {
  const { valkey, config } = await setUp(context, { logLevel: "debug" });
  const serve = (state) => serveGateway(writeConfig(scratchFolder(), { ...config, state }));
  const gateways = await Promise.all([valkey.urlWith("hush-wrong"), valkey.url].map(serve));
  await gateways[0].waitFor(/WRONGPASS.*state store is failing/);
  await expect.poll(() => gateways[1].metric("state_leased")).toBe(1);
  await valkey.kill();

  for (const gateway of gateways) {
    await gateway.waitFor(/state store is failing/);
    expect((await gateway.chat("alice", say("hi"))).text).toBe("ok");
    gateway.child.kill("SIGTERM");
    const { status, stdout, stderr } = await gateway.result;
    expect(status).toBe(0);
    expect(stdout + stderr).not.toContain("hush");
  }
});
