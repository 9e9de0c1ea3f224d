// @module-tag outside
// Valkey is real. The engine is a double, since no reply matters here.
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { configOf, gatewayForTest, say } from "../../testing/gateway.ts";
import { startValkey } from "../../testing/valkey.ts";
import { assessDeployment } from "../commands/doctor/doctor.ts";
import { formatReport } from "../commands/doctor/report.ts";

const textOf = (path) => readFileSync(new URL(`../../${path}`, import.meta.url), "utf8");

async function setUp(context, flags, aclRules) {
  const [valkey, engine] = await Promise.all([startValkey(context, flags), startFakeEngine()]);
  if (aclRules) await valkey.command("ACL", "SETUSER", "kvfence", "on", ">hush", ...aclRules);
  const settings = {
    state: aclRules ? valkey.urlWith("hush").replace("//", "//kvfence") : valkey.url,
    models: modelsAt("vllm", [engine.url]),
    usage: { budgets: [{ tenant: "acme", monthlyTokens: 1e6 }] },
  };
  return { valkey, settings };
}

const statusOf = async (gateway, name) =>
  (await gateway.post(name, { messages: say("hi") })).status;

test.for([
  ["volatile-lru", { "maxmemory-policy": "volatile-lru" }],
  ["allkeys-lfu", { "maxmemory-policy": "allkeys-lfu" }],
  ["INFO", {}, ["~*", "&*", "+@all", "-info"]],
  ["HSCAN", {}, ["~*", "&*", "+@all", "-hscan"]],
  ["eval", {}, ["~*", "&*", "+@all", "-eval"]],
])("start-up and doctor refuse a server, and name %s", async ([name, flags, rules], context) => {
  const { settings } = await setUp(context, flags, rules);
  const report = await assessDeployment(configOf(settings));
  expect(report.ok).toBe(false);
  expect(formatReport(report)).toMatch(new RegExp(`ERROR: The state server.*${name}`));
  expect(formatReport(report)).not.toContain("hush");
  await expect(gatewayForTest(settings)).rejects.toThrow(name);
});

test("the manual's user is enough, and doctor leaves no key behind", async (context) => {
  const rules = textOf("docs/operate/operations.md").match(/^ACL SETUSER kvfence (.*)$/m)[1];
  const { valkey, settings } = await setUp(context, { appendonly: "yes" }, rules.split(" "));
  expect(await assessDeployment(configOf(settings))).toMatchObject({ ok: true, state: [] });
  expect(await valkey.command("DBSIZE")).toBe(0);
  const gateway = await gatewayForTest(settings);
  expect(await statusOf(gateway, "alice")).toBe(200);
  expect(await gateway.usage()).toMatchObject([{ requests: 1 }]);
  const refused = await valkey.command("ACL", "LOG");
  expect(refused.map((entry) => entry[entry.indexOf("object") + 1])).toEqual([]);
});

test.for(["deploy/compose/compose.yaml", "deploy/helm/kvfence/templates/valkey.yaml"])(
  "a server with the flags of %s passes",
  async (path, context) => {
    const [, list] = textOf(path).match(/\[([^\]]*--appendonly[^\]]*)\]/);
    const pairs = [...list.matchAll(/--([\w-]+),\s*"?([^",]*)/g)].map((match) => match.slice(1));
    const { dir: _dir, requirepass: _password, ...flags } = Object.fromEntries(pairs);
    const { settings } = await setUp(context, flags);
    expect(await assessDeployment(configOf(settings))).toMatchObject({ ok: true, state: [] });
  },
);

test.for([
  ["maxmemory-policy", "volatile-lru", "noeviction", "volatile-lru"],
  ["maxmemory", "1", "0", "OOM"],
])(
  "a running server whose %s is set to %s closes budgets, says why, and loses no usage",
  async ([setting, bad, good, cause], context) => {
    const { valkey, settings } = await setUp(context);
    const gateway = await gatewayForTest(settings);
    await valkey.command("CONFIG", "SET", setting, bad);
    expect([await statusOf(gateway, "zoe"), await statusOf(gateway, "alice")]).toEqual([200, 503]);
    expect(JSON.stringify(gateway.logs)).toContain(cause);
    expect(await assessDeployment(configOf(settings))).toMatchObject({
      ok: false,
      state: [{ problem: expect.stringContaining(cause) }],
    });

    await valkey.command("CONFIG", "SET", setting, good);
    await expect.poll(() => gateway.usage()).toMatchObject([{ tenant: "globex", requests: 1 }]);
    await expect.poll(() => statusOf(gateway, "alice")).toBe(200);
  },
);
