// The engine is a double, whose counts of characters make every total exact.
import { Registry } from "prom-client";
import { expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { configOf, freshText, gatewayForTest, say, user } from "../../testing/gateway.ts";
import { bearer, startIssuer } from "../../testing/issuer.ts";
import { SLOW } from "../../testing/slow.ts";
import { MAX_TENANTS, TenantMetrics } from "./tenant-metrics.ts";

test("each configured tenant has series, which come and go with a reload", SLOW, async () => {
  const [engine, issuer] = [await startFakeEngine(), await startIssuer()];
  const config = {
    models: modelsAt("vllm", [engine.url]),
    issuers: { corp: { ...issuer.entry, tenant: undefined, claims: { tenant: "org" } } },
    keys: [],
    limits: { tenantRates: { acme: { requestsPerMinute: 1, burstSeconds: 180 } } },
  };
  const { chat, post, metric, reload } = await gatewayForTest(config);
  const [acme, messages] = [bearer(await issuer.sign({ org: "acme" })), say(freshText(300))];
  const replies = [await chat("", messages, {}, acme), await chat("", messages, {}, acme)];
  await post("", { messages, model: "absent" }, { headers: acme });
  await post("", { messages }, { headers: acme });
  for (const org of ["made-up-1", "made-up-2"])
    await chat("", messages, {}, bearer(await issuer.sign({ org })));

  const [miss, hit] = replies;
  expect(hit.cached).toBeGreaterThan(0);
  for (const [name, label, value] of [
    ["requests", '"acme",outcome="ok"', 2],
    ["requests", '"acme",outcome="refused"', 1],
    ["requests", '"acme",outcome="limited"', 1],
    ["answers", '"acme",reuse="on"', 2],
    ["prompt_tokens", '"acme",cache="hit"', miss.cached + hit.cached],
    ["prompt_tokens", '"acme"', miss.prompt + hit.prompt],
    ["output_tokens", '"acme"', 2],
    ["requests", '"(others)"', 2],
    ["requests", "made-up", undefined],
  ]) {
    expect(await metric(`tenant_${name}_total`, label), `${name} ${label}`).toBe(value);
  }

  const requestsOf = (tenant) => metric("tenant_requests_total", `"${tenant}"`);
  const reloadWith = (keys) => reload(() => configOf({ models: config.models, keys }));
  await reloadWith([user("alice"), user("zoe", { tenant: "globex" })]);
  expect([await requestsOf("acme"), await requestsOf("globex")]).toEqual([4, 0]);
  await reloadWith([user("zoe", { tenant: "globex" })]);
  expect(await requestsOf("acme")).toBeUndefined();
});

test("tenants beyond the bound share a label, unless they have a budget", () => {
  const roster = Array.from({ length: 3000 }, (_, at) => ({ identity: { tenant: `t${at}` } }));
  const config = { limits: { tenantRates: {} }, usage: { budgets: [{ tenant: "t2999" }] } };
  const source = { keyring: { roster }, config };
  const metrics = new TenantMetrics(new Registry(), () => source);
  for (const caller of roster) metrics.count({ caller });
  expect(metrics.figures.size).toBe(MAX_TENANTS + 1);
  expect(metrics.figures.get("t2999").ok).toBe(1);
  expect(metrics.figures.get("(others)").ok).toBe(3000 - MAX_TENANTS);
});
