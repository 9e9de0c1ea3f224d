// The model runs on the real worker, so a hit is a real one.
import { request } from "node:http";
import { json } from "node:stream/consumers";
import { expect, test } from "vitest";
import { configOf, freshText, gatewayForTest, keyOf, say, user } from "../../testing/gateway.ts";
import { officeGateway } from "../../testing/mcp.ts";
import { prefixesOf } from "../../testing/prefixes.ts";
import { SLOW } from "../../testing/slow.ts";
import { tinyModels } from "../../testing/tiny-worker.ts";
import { createLogger } from "../core/log.ts";
import { Keyring } from "./keyring.ts";

const RULES = { tenantHeader: "X-Team", userHeader: "x-user", tenants: ["acme", "globex"] };
const proxyKey = (rules = {}, fields = {}) => ({
  name: "front",
  key: keyOf("front"),
  proxy: { ...RULES, ...rules },
  ...fields,
});
const as = (tenant, name) => ({ "x-team": tenant, "x-user": name });

function callerOf(changes, headers, holder = "front") {
  const keyring = new Keyring(configOf(changes), createLogger("silent"));
  return keyring.authenticate({ authorization: `Bearer ${keyOf(holder)}`, ...headers });
}

test(
  "each named user has a domain that no tenant, key or forged header reaches",
  SLOW,
  async () => {
    const successor = proxyKey({}, { key: keyOf("successor") });
    const other = proxyKey({}, { name: "other", key: keyOf("other") });
    const gateway = await gatewayForTest({ keys: [proxyKey(), successor, other, user("alice")] });
    const messages = say(freshText(100));
    const hits = async (holder, ...names) =>
      (await gateway.chat(holder, messages, {}, as(...names))).cached > 0;
    const round = async () => [
      await hits("front", "acme", "alice"),
      await hits("front", "acme", "bob"),
      await hits("front", "globex", "alice"),
      await hits("other", "acme", "alice"),
      await hits("alice", "acme", "bob"),
    ];
    expect(await round()).toEqual([false, false, false, false, false]);
    expect(await round()).toEqual([true, true, true, true, true]);
    expect(await hits("successor", "acme", "bob")).toBe(true);

    const purged = await gateway.admin("purge", { tenant: "acme", user: "bob" });
    expect(purged.body.isKnown).toBe(true);
    expect(await round()).toEqual([true, false, true, true, true]);

    const rows = await gateway.usage("by=tenant,user,key");
    const requestsOf = (tenant, name, key) =>
      rows.find((row) => row.tenant === tenant && row.user === name && row.key === key)?.requests;
    expect([requestsOf("acme", "bob", "front"), requestsOf("globex", "alice", "front")]).toEqual([
      4, 3,
    ]);
  },
);

test(
  "however many users are named, together they get their tenant's share of the cache",
  SLOW,
  async () => {
    const models = await tinyModels({ cacheTokens: 2048 });
    const gateway = await gatewayForTest({ models, keys: [proxyKey()] });
    const kept = say(freshText(120));
    await gateway.chat("front", kept, {}, as("globex", "zoe"));
    for (let index = 0; index < 24; index++) {
      await gateway.chat("front", say(freshText(120)), {}, as("acme", `user-${index}`));
    }
    const { cached } = await gateway.chat("front", kept, {}, as("globex", "zoe"));
    expect(cached).toBeGreaterThan(100);
    const acmeTokens = 16 * (await gateway.metric("worker_blocks", "idle")) - cached;
    expect(acmeTokens).toBeGreaterThan(512);
    expect(acmeTokens).toBeLessThanOrEqual(1024);
  },
);

test("rates, budgets and policies follow the named caller", SLOW, async () => {
  const once = { requestsPerMinute: 1 };
  const tenants = ["acme", "globex", "initech", "hooli"];
  const gateway = await gatewayForTest({
    keys: [proxyKey({ tenants, policies: { acme: "slow" } })],
    policies: { slow: { rate: once } },
    limits: { tenantRates: { globex: once } },
    usage: { budgets: [{ tenant: "initech", user: "bob", monthlyTokens: 0 }] },
  });
  const statuses = {};
  for (const tenant of tenants) {
    statuses[tenant] = [];
    for (const name of ["alice", "alice", "bob"]) {
      const body = { messages: say("Hello"), max_tokens: 1 };
      const response = await gateway.post("front", body, { headers: as(tenant, name) });
      await response.text();
      statuses[tenant].push(response.status);
    }
  }
  expect(statuses).toEqual({
    acme: [200, 429, 200],
    globex: [200, 429, 429],
    initech: [200, 200, 402],
    hooli: [200, 200, 200],
  });
});

test("a prefix is its named user's, for as long as the proxy may name them", SLOW, async () => {
  const gateway = await gatewayForTest({ keys: [proxyKey()] });
  const text = `${freshText(96)}\n`;
  const owner = as("acme", "alice");
  const put = await prefixesOf(gateway, "front").put("book", { messages: say(text) }, owner);
  expect(put.code).toBe(200);
  async function hits(headers) {
    const fields = { user: freshText(12) };
    return (await gateway.chat("front", say(text + freshText(20)), fields, headers)).cached >= 80;
  }
  expect([await hits(as("acme", "bob")), await hits(as("globex", "alice"))]).toEqual([
    false,
    false,
  ]);
  expect(await hits(owner)).toBe(true);

  const keys = [proxyKey({}, { key: keyOf("next") }), proxyKey({}, { disabled: true })];
  await gateway.reload((config) => ({ ...config, keys: configOf({ keys }).keys }));
  const messages = say(text + freshText(20));
  expect((await gateway.chat("next", messages, { user: "new" }, owner)).cached).toBeGreaterThan(79);
  await expect(hits(owner)).rejects.toThrow("disabled");
});

test("what one named user reads through MCP binds no other's session", SLOW, async () => {
  const { open } = await officeGateway({ keys: [proxyKey({}, { policy: "agent" })] });
  async function ruleOf(headers, tool) {
    const client = await open({ name: "front", session: "chat-1", headers });
    return (await client.call(tool)).rule ?? "done";
  }
  await ruleOf(as("acme", "alice"), "office__read");
  expect(await ruleOf(as("acme", "alice"), "office__search")).toBe("release");
  expect(await ruleOf(as("acme", "bob"), "office__search")).toBe("done");
  expect(await ruleOf(as("globex", "alice"), "office__search")).toBe("done");
});

test("a header that is sent twice is refused", SLOW, async () => {
  const gateway = await gatewayForTest({ keys: [proxyKey()] });
  async function ruleOf(names) {
    const headers = { authorization: `Bearer ${keyOf("front")}`, ...names };
    const reply = await new Promise((resolve) =>
      request(`${gateway.url}/v1/models`, { headers }, resolve).end(),
    );
    return [reply.statusCode, (await json(reply)).error?.rule];
  }
  expect(await ruleOf(as("acme", "alice"))).toEqual([200, undefined]);
  expect(await ruleOf(as(["acme", "acme"], "alice"))).toEqual([403, "tenant"]);
  expect(await ruleOf(as("acme", ["", "alice"]))).toEqual([403, "user"]);
});

test.each([
  [{}, "tenant"],
  [as("acme", undefined), "user"],
  [as("acme", ""), "user"],
  [as("acme", "a".repeat(257)), "user"],
  [as("acme", "\xe9"), "user"],
  [as("initech", "alice"), "unlisted_tenant"],
  [as("__proto__", "alice"), "unlisted_tenant"],
])("a request that names its caller badly is refused (%#)", async (headers, rule) => {
  const caller = callerOf({ keys: [proxyKey(), user("zoe", { tenant: "initech" })] }, headers);
  await expect(caller).rejects.toMatchObject({ code: "caller_refused", rule });
});

test("a proxy's tenants are each other's neighbours, and may have any number of users", async () => {
  const neighboursOf = async (tenants) =>
    (await callerOf({ keys: [proxyKey({ tenants })] }, as("acme", "alice"))).neighbours;
  const several = { hasOtherTenants: true, hasOtherUsers: true };
  expect(await neighboursOf(["acme", "globex"])).toMatchObject(several);
  expect(await neighboursOf(["acme"])).toMatchObject({ ...several, hasOtherTenants: false });
});

test("pools, lanes and cache budgets may name a proxy's tenants, and no others", () => {
  const configFor = (tenant) => {
    const urls = ["http://127.0.0.1:1", { url: "http://127.0.0.1:2", pool: tenant }];
    const m = { engine: "vllm", urls, lanes: [tenant], budgets: [{ tenant, capTokens: 64 }] };
    return configOf({ keys: [proxyKey()], models: { m } });
  };
  expect(configFor("globex").models.m.lanes).toEqual(["globex"]);
  expect(() => configFor("initech")).toThrow("no key has this tenant");
});

test.each([
  [proxyKey({}, { name: undefined }), "needs a name"],
  [proxyKey({}, { tenant: "acme" }), "has no tenant, user or session"],
  [proxyKey({}, { user: "alice" }), "has no tenant, user or session"],
  [proxyKey({ userHeader: "x-team" }), "another header"],
  [proxyKey({ userHeader: "Authorization" }), "another use"],
  [proxyKey({ userHeader: "from" }), "another use"],
  [proxyKey({ tenants: ["a,b"] }), "comma"],
  [proxyKey({ policies: { acne: "default" } }), "not in tenants"],
  [proxyKey({ policies: { acme: "strict" } }), "no policy has this name"],
])("a proxy that cannot be trusted as written is a mistake (%#)", (entry, message) => {
  expect(() => configOf({ keys: [entry] })).toThrow(message);
});
