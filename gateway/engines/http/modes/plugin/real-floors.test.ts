// @module-tag heavy
// Real engines with the plugin, and the default budgets.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { freshText } from "../../../../../proto/support/filler-text.ts";
import { ENGINE_KEY } from "../../../../../testing/engines/llama-server.ts";
import {
  BLOCK_TOKENS,
  PLUGIN_ENGINES,
  pluginEngine,
} from "../../../../../testing/engines/plugin-engine.ts";
import { floodTools, tenantKeys } from "../../../../../testing/floods.ts";
import { gatewayForTest, under } from "../../../../../testing/gateway.ts";
import { scratchFolder } from "../../../../../testing/scratch.ts";

const KEPT_TOKENS = 32_768;

async function gatewayOn(engine, context, config) {
  const entry = { ...(await engine.entry(context)), plugin: "required", healthIntervalMs: 200 };
  const headers = { authorization: `Bearer ${ENGINE_KEY}` };
  const read = async () => (await fetch(`${entry.urls[0]}/v1/kvfence/status`, { headers })).json();
  const gateway = await gatewayForTest({ models: { m: entry }, ...config });
  return {
    ...gateway,
    ...floodTools(gateway, freshText),
    freeTokens: () => read().then(({ keptTokens, usedTokens }) => keptTokens - usedTokens),
  };
}

describe.each(PLUGIN_ENGINES)("%s", (kind) => {
  const engine = pluginEngine(kind, { ranks: 1, contextTokens: 2048, poolTokens: 2 * KEPT_TOKENS });
  afterAll(() => engine.stop());

  test("of 40 tenants, the last hits although the other 39 have filled the cache, and so does a 41st", async (context) => {
    const keysFile = join(scratchFolder(), "keys.yaml");
    const listKeys = (count) => writeFileSync(keysFile, JSON.stringify(tenantKeys(count)));
    listKeys(40);
    const gateway = await gatewayOn(engine, context, { keys: [], keysFile });
    context.onTestFinished(() => engine.empty(context));
    for (const { user } of tenantKeys(39)) await gateway.flood(user, 900);
    expect(await gateway.freeTokens()).toBeLessThanOrEqual(400);
    expect(await gateway.missedOnRepeat("t39")).toBeLessThanOrEqual(BLOCK_TOKENS);
    // The floor is all that it has.
    expect(await gateway.missedOnRepeat("t39", 600)).toBeGreaterThan(200);
    expect(await gateway.freeTokens()).toBeLessThanOrEqual(0);

    listKeys(41);
    await expect.poll(gateway.freeTokens).toBe(384);
    await gateway.flood("t0", 900);
    expect(await gateway.missedOnRepeat("t40")).toBeLessThanOrEqual(BLOCK_TOKENS);
  });

  test("public prompts that need the floors' room get it, and the floors then follow", async (context) => {
    const keys = tenantKeys(3);
    const prompts = Array.from({ length: 12 }, () => ({ text: freshText(1900) }));
    const publicPrompts = Object.fromEntries(prompts.map((prompt, index) => [`p${index}`, prompt]));
    const gateway = await gatewayOn(engine, context, { keys, publicPrompts });
    for (const { text } of prompts) {
      expect((await gateway.chat("t0", under(text, "hi"))).cached).toBeGreaterThan(1880);
    }
    for (const name of ["t0", "t1"]) await gateway.flood(name, 5500);
    expect(await gateway.missedOnRepeat("t2", 1400)).toBeLessThanOrEqual(BLOCK_TOKENS);
  });
});
