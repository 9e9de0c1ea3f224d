import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { dump, load } from "js-yaml";
import { expect, test } from "vitest";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { ADMIN_KEY, gatewayForTest, say } from "../../testing/gateway.ts";
import { needProgram, OUTSIDE } from "../../testing/prerequisites.ts";
import { scratchFolder } from "../../testing/scratch.ts";

const here = (name) => join(import.meta.dirname, name);
const read = (name) => load(readFileSync(here(name), "utf8"));
const promtool = (...args) => execFileSync("promtool", args, { encoding: "utf8" });

const rules = read("alerts.yaml").groups.flatMap((group) => group.rules);
const panelQueries = read("dashboard.json")
  .panels.flatMap(({ targets }) => targets)
  .map(({ expr }) => expr.replaceAll("$__rate_interval", "1m").replaceAll("$model", ".*"));

test("every alert fires when it should, and not before", OUTSIDE, (context) => {
  needProgram(context, "promtool");
  expect(promtool("check", "rules", here("alerts.yaml"))).toContain(`${rules.length} rules found`);
  expect(promtool("test", "rules", here("alerts.test.yaml"))).toContain("SUCCESS");

  const checks = read("alerts.test.yaml").tests.flatMap((entry) => entry.alert_rule_test);
  expect(new Set(checks.map(({ alertname }) => alertname))).toEqual(
    new Set(rules.map(({ alert }) => alert)),
  );
});

test("the dashboard's queries are valid PromQL", OUTSIDE, (context) => {
  needProgram(context, "promtool");
  const recorded = panelQueries.map((expr, index) => ({ record: `query_${index}`, expr }));
  const folder = scratchFolder({
    "rules.yaml": dump({ groups: [{ name: "dashboard", rules: recorded }] }),
  });
  expect(promtool("check", "rules", join(folder, "rules.yaml"))).toContain(
    `${panelQueries.length} rules found`,
  );
});

test("a gateway serves every metric that the alerts and the dashboard name", async () => {
  const engine = await startFakeEngine();
  const gateway = await gatewayForTest({ models: modelsAt("vllm", [engine.url]) });
  await gateway.chat("alice", say("Hello"));
  const headers = { authorization: `Bearer ${ADMIN_KEY}` };
  const text = await (await fetch(`${gateway.adminUrl}/metrics`, { headers })).text();

  const served = [...text.matchAll(/^# TYPE (\w+) (\w+)/gm)].map(([, name, type]) =>
    type === "histogram" ? `${name}_bucket` : name,
  );
  const queries = [...rules.map(({ expr }) => expr), ...panelQueries].join("\n");
  const named = new Set(queries.match(/\b(kvfence|process)_\w+/g));
  expect(named).toContain("kvfence_requests_total");
  expect([...named].filter((name) => !served.includes(name))).toEqual([]);
});
