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
`;
const KEYS = `- { sha256: ${"a".repeat(64)}, tenant: acme, user: alice }\n`;

async function check(flags, keys = KEYS) {
  const folder = scratchFolder({ "kvfence.yaml": CONFIG, "keys.yaml": keys });
  const result = await runCli(["check", "--config", join(folder, "kvfence.yaml"), ...flags]);
  expect(readdirSync(folder)).toEqual(["keys.yaml", "kvfence.yaml"]);
  return result;
}

test("check warns of each name that matches no caller, which fails only with --strict", async () => {
  const { status, stdout } = await check(["--without-secrets", "--json"]);
  expect(status).toBe(0);
  expect(JSON.parse(stdout).warnings).toEqual([
    expect.stringContaining("tenantRates lists the tenant acne"),
    expect.stringContaining("the key typo"),
    expect.stringContaining("models.m.urls[1].pool"),
  ]);
  expect((await check(["--without-secrets", "--strict"])).status).toBe(1);
});

test("an unset variable, or a mistake in the keys file, is bad input", async () => {
  expect(await check([])).toMatchObject({
    status: 2,
    stderr: expect.stringContaining("UNSET_SECRET"),
  });
  const { status, stdout } = await check(
    ["--without-secrets", "--json"],
    `${KEYS}- { key: k, tenant: t, policy: p }`,
  );
  expect(status).toBe(2);
  expect(JSON.parse(stdout).mistakes).toEqual([
    expect.stringMatching(/keys.yaml:2: \[1\].policy: no policy/),
  ]);
});
