import { expect, test } from "vitest";
import { ADMIN_KEY, configOf, freshText, gatewayForTest, say } from "../../../testing/gateway.ts";
import { newcomersHit, prefixesOf } from "../../../testing/prefixes.ts";
import { SLOW } from "../../../testing/slow.ts";
import { tinyModels } from "../../../testing/tiny-worker.ts";
import { assessDeployment } from "../../commands/doctor/doctor.ts";

const HANDBOOK = freshText(300);
const publicPrompts = { handbook: { messages: say(HANDBOOK) } };

async function adminText({ adminUrl }, path) {
  const headers = { authorization: `Bearer ${ADMIN_KEY}` };
  return (await fetch(adminUrl + path, { headers })).text();
}

test(
  "the operator's prefix is warm for its first reader, and the gateway shows it",
  SLOW,
  async () => {
    const gateway = await gatewayForTest({ models: await tinyModels(), publicPrompts });
    const { cached, prompt } = await gateway.chat("alice", say(`${HANDBOOK}\nWhen?`));
    expect(cached).toBeGreaterThan(prompt / 2);
    expect(await gateway.metric("prefixes", 'tenant="",state="warm"')).toBe(1);
    expect(await gateway.metric("prefix_tokens", 'tenant=""')).toBe(cached);
    expect(await gateway.metric("prefix_warmup_tokens", 'tenant=""')).toBeGreaterThanOrEqual(
      cached,
    );

    const page = await adminText(gateway, "/status");
    expect(page).toMatch(/<h2>Prefixes<\/h2>[\s\S]*the operator/);
    expect(page).toContain("<b>yes</b>, each entry is warmed");
    expect(page).not.toContain("no public prompt is registered");
  },
);

test("an application's is warm on every replica, and is shown without its name", SLOW, async () => {
  const [first, second] = [await tinyModels(), await tinyModels()];
  const models = { m: { ...first.m, urls: [...first.m.urls, ...second.m.urls] } };
  const gateway = await gatewayForTest({ models });
  const prefixes = prefixesOf(gateway, "alice");
  await prefixes.put("merger-plans", { messages: say(HANDBOOK) });
  const hit = await newcomersHit(gateway, "alice", HANDBOOK);
  expect(hit).toBeGreaterThan(0);
  expect(await gateway.metric("prefixes", 'tenant="acme",state="warm"')).toBe(1);
  expect(await gateway.metric("prefix_tokens", 'tenant="acme"')).toBe(2 * hit);
  for (const path of ["/status", "/metrics"])
    expect(await adminText(gateway, path)).not.toContain("merger-plans");

  await prefixes.delete("merger-plans");
  expect(await gateway.metric("worker_blocks", 'state="prefix"')).toBe(0);
});

test("doctor says how much of each is shared, and which does not fit", SLOW, async () => {
  const models = await tinyModels({ cacheTokens: 2048 });
  const doctorOn = async (entries) => {
    const report = await assessDeployment(configOf({ models, publicPrompts: entries }));
    return { ok: report.ok, ...report.models[0].replicas[0] };
  };
  const sound = await doctorOn(publicPrompts);
  expect(sound).toMatchObject({ ok: true, promises: { P2: { holds: true } } });
  expect(sound.shares).toMatchObject([{ prompt: "handbook" }]);
  expect(sound.shares[0].sharedTokens).toBeGreaterThan(0);

  const stories = Array.from({ length: 8 }, (_, index) => [
    `story${index}`,
    { prompt: freshText(600) },
  ]);
  const crowded = await doctorOn(Object.fromEntries(stories));
  expect(crowded).toMatchObject({ ok: false, promises: { P2: { holds: false } } });
  expect(crowded.findings.at(-1).problem).toMatch(/story7 is not shared/);
});
