// @module-tag slow
// The engine is a double, since only what it is sent matters here.
import { expect, onTestFinished, test, vi } from "vitest";
import { modelsAt, startFakeEngine } from "../../../../../testing/engines/fake-engine.ts";
import { FakePlugin, termsOf } from "../../../../../testing/engines/fake-plugin.ts";
import {
  configOf,
  freshText,
  gatewayForTest,
  under,
  user,
} from "../../../../../testing/gateway.ts";
import { Budgets } from "../../../../isolation/budgets.ts";

const HANDBOOK = freshText(100);

async function setUp() {
  const plugin = new FakePlugin();
  const engine = await startFakeEngine({ plugin });
  const config = {
    models: modelsAt("vllm", [engine.url], { plugin: "required", healthIntervalMs: 100 }),
    publicPrompts: { common: { text: freshText(100) }, own: { text: HANDBOOK, tenants: ["acme"] } },
    keys: [user("alice"), user("bob"), user("pat", { policy: "padded" })],
    policies: { padded: { scope: "user", padding: { ttftMs: 20 } } },
  };
  const gateway = await gatewayForTest(config);
  async function termsFor(name, fields = {}, system = "Be brief.") {
    await gateway.chat(name, under(system, "CUE"), fields);
    return termsOf(engine.requestsWith("CUE").at(-1).body);
  }
  return { plugin, gateway, config, termsFor };
}

test("terms are reused only within a domain, and never for a padded one", async () => {
  const { termsFor } = await setUp();
  const workings = vi.spyOn(Budgets.prototype, "accountsOf");
  onTestFinished(() => workings.mockRestore());
  async function isWorkedOut(...request) {
    workings.mockClear();
    await termsFor(...request);
    return workings.mock.calls.length > 0;
  }
  const others = [["bob"], ["alice", { user: "eve" }], ["alice", { cache_salt: "salt" }]];
  for (const request of [["alice"], ...others]) {
    expect([await isWorkedOut(...request), await isWorkedOut(...request)]).toEqual([true, false]);
  }
  expect([await isWorkedOut("pat"), await isWorkedOut("pat")]).toEqual([true, true]);
});

test("a domain's terms follow its prompt, a purge, the plugin's room and the keys", async () => {
  const { plugin, gateway, config, termsFor } = await setUp();
  const first = await termsFor("alice");
  expect((await termsFor("alice", {}, HANDBOOK)).partition).not.toBe(first.partition);

  await gateway.admin("purge", { tenant: "acme" });
  expect((await termsFor("alice")).owner.revision).toBeGreaterThan(first.owner.revision);

  const tenantCap = async () => (await termsFor("alice")).owner.accounts[0].capTokens;
  const wholeCap = await tenantCap();
  plugin.keptTokens += 1000;
  await expect.poll(tenantCap, { timeout: 30_000 }).toBe(wholeCap + 1000);

  const keys = [...config.keys, user("zoe", { tenant: "globex" })];
  await gateway.reload(async (inForce) => ({
    ...inForce,
    keys: configOf({ ...config, keys }).keys,
  }));
  await expect.poll(tenantCap, { timeout: 30_000 }).toBeLessThan(wholeCap);
});
