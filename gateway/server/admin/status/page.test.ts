import { expect, test } from "vitest";
import { expectReadable, signIn } from "../../../../testing/admin-pages.ts";
import { modelsAt, startFakeEngine } from "../../../../testing/engines/fake-engine.ts";
import {
  ADMIN_KEY,
  freshText,
  gatewayForTest,
  say,
  under,
  user,
} from "../../../../testing/gateway.ts";
import { OUTSIDE } from "../../../../testing/prerequisites.ts";

const HOSTILE = '"><img src=x onerror=alert(1)>';
const PROMPT = `You are the support assistant. ${freshText(200)}`;

test("the status page needs the admin key, and its password opens nothing else", async () => {
  const engine = await startFakeEngine();
  const { adminUrl } = await gatewayForTest({ models: modelsAt("vllm", [engine.url]) });
  const statusOf = async (path, password, options) => {
    const headers = { authorization: `Basic ${btoa(`anyone:${password}`)}` };
    return (await fetch(adminUrl + path, { headers, ...options })).status;
  };
  expect(await statusOf("/status", "wrong")).toBe(401);
  expect(await statusOf("/status", ADMIN_KEY)).toBe(200);
  expect(
    await statusOf("/admin/purge", ADMIN_KEY, { method: "POST", body: '{"tenant":"acme"}' }),
  ).toBe(401);
});

test(
  "it shows 40 tenants, a leaking replica and near misses, and hostile names as text",
  OUTSIDE,
  async (context) => {
    const [sound, leaking] = [
      await startFakeEngine(),
      await startFakeEngine({ honoursSalt: false }),
    ];
    const tenants = [HOSTILE, ...Array.from({ length: 39 }, (_, index) => `team-${index + 1}`)];
    const expires = new Date(Date.now() + 86_400_000).toISOString();
    const gateway = await gatewayForTest({
      models: {
        ...modelsAt("vllm", [sound.url, leaking.url], { prices: { prompt: 200, output: 900 } }),
        tiny: { engine: "embedded", source: "tiny", threads: 1 },
      },
      publicPrompts: { support: { text: PROMPT } },
      keys: tenants.map((tenant, index) =>
        user(`u${index}`, { tenant, ...(index === 0 && { name: HOSTILE, expires }) }),
      ),
      usage: { budgets: [{ tenant: "team-1", monthlyTokens: 10 }] },
    });
    for (const index of tenants.keys())
      await gateway.chat(`u${index}`, under(PROMPT, freshText(20 * index + 1)));
    await gateway.chat("u2", under(`Today is Monday. ${PROMPT}`, "Hello"));
    await gateway.chat("u3", say("Hello"), { model: "tiny" });

    const { page, problems } = await signIn(context, `${gateway.adminUrl}/status`, ADMIN_KEY);
    const rowsOf = (index) => page.locator("table").nth(index).locator("tbody tr").allInnerTexts();
    expect(await page.locator(".banner.leak").innerText()).toContain(
      `${leaking.url}, a replica of m, let one domain hit`,
    );
    expect(await page.locator(".banner.inconclusive").innerText()).toMatch(
      /team-1 has used up[\s\S]*onerror/,
    );
    expect(await page.locator(".replica").allInnerTexts()).toEqual([
      expect.stringMatching(/ready.*isolated, \d+ s ago.*no reuse across domains; public prompts/s),
      expect.stringMatching(/leaks.*leaks, \d+ s ago.*Promises kept: (?!no reuse)/s),
      expect.stringMatching(/ready.*no reuse across domains; public.*; no eviction/s),
    ]);
    expect(await rowsOf(0)).toEqual([expect.stringMatching(/support\s40\s100.0%.*text_before: 1/)]);
    expect(await rowsOf(1)).toHaveLength(40);
    expect(await rowsOf(1)).toContainEqual(expect.stringContaining(HOSTILE));
    expect(await page.locator("img, script").count()).toBe(0);
    await page.locator("summary").first().click();
    await expectReadable(page, "status");
    expect(problems).toEqual([]);

    await page.getByRole("button", { name: "Sign out" }).click();
    await page.getByRole("button", { name: "Sign in" }).waitFor();
    await expectReadable(page, "sign-in");
  },
);
