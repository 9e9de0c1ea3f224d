import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { runCli } from "../../testing/cli.ts";
import { scratchFolder } from "../../testing/scratch.ts";

const CONFIG = `
secret: \${UNSET_SECRET}
keysFile: keys.yaml
limits: { tenantRates: { acne: { requestsPerMinute: 1 } } }
usage: { budgets: [{ tenant: acme, key: typo, monthlyTokens: 5 }] }
models:
  m: { engine: vllm, urls: ["http://127.0.0.1:1", { url: "http://127.0.0.1:2", pool: gone }] }
publicPrompts: { p: { text: Hello, tenants: [nobody] } }
`;
const KEYS = `- { sha256: ${"a".repeat(64)}, tenant: acme, user: alice }\n`;

async function check(flags, keys = KEYS) {
  const folder = scratchFolder({ "kvfence.yaml": CONFIG, "keys.yaml": keys });
  const result = await runCli(["check", "--config", join(folder, "kvfence.yaml"), ...flags]);
  expect(readdirSync(folder)).toEqual(["keys.yaml", "kvfence.yaml"]);
  return result;
}

test("a limit that names no caller is a mistake, and a prompt that names none is a warning", async () => {
  const { status, stdout } = await check(["--without-secrets", "--json"]);
  expect(status).toBe(2);
  expect(JSON.parse(stdout).mistakes).toEqual([
    expect.stringContaining("kvfence.yaml:4: limits.tenantRates.acne"),
    expect.stringContaining("kvfence.yaml:5: usage.budgets[0].key"),
    expect.stringContaining("kvfence.yaml:7: models.m.urls[1].pool"),
  ]);

  const named = ["tenant: acne", "tenant: acme, name: typo", "tenant: gone"].map(
    (fields, index) => `- { sha256: "${String(index).repeat(64)}", user: u, ${fields} }\n`,
  );
  const mended = await check(["--without-secrets", "--json"], named.join(""));
  expect(mended.status).toBe(0);
  expect(JSON.parse(mended.stdout).warnings).toEqual([
    expect.stringContaining("the tenant nobody"),
  ]);
  expect((await check(["--without-secrets", "--strict"], named.join(""))).status).toBe(1);
});

test("an unset variable, or a mistake in the keys file, is bad input", async () => {
  expect(await check([])).toMatchObject({
    status: 2,
    stderr: expect.stringContaining("UNSET_SECRET"),
  });
  const { status, stdout } = await check(
    ["--without-secrets", "--json"],
    `${KEYS}- { key: a-key-for-these-tests, tenant: t, policy: p }`,
  );
  expect(status).toBe(2);
  expect(JSON.parse(stdout).mistakes).toEqual([
    expect.stringMatching(/keys.yaml:2: \[1\].policy: no policy/),
  ]);
});
