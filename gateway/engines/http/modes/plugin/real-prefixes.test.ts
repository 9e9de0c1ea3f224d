// @module-tag heavy
// Applications' prefixes on real engines with the plugin, through /v1/prefixes.
import { describe, expect, onTestFinished, test } from "vitest";
import {
  BLOCK_TOKENS,
  PLUGIN_ENGINES,
  pluginEngine,
} from "../../../../../testing/engines/plugin-engine.ts";
import { prefixRows } from "../../../../../testing/engines/prefix-rows.ts";
import { THIN } from "../../../../../testing/engines/python-engine.ts";
import { freshText, gatewayForTest } from "../../../../../testing/gateway.ts";
import { prefixesOf } from "../../../../../testing/prefixes.ts";
import { needData } from "../../../../../testing/prerequisites.ts";

const SIZES = { ranks: 1, contextTokens: 4096, poolTokens: 131_072 };

const percent = (share) => `${(100 * share).toFixed(1)}%`;

describe.each(PLUGIN_ENGINES)("%s with the plugin", (kind) => {
  test("a key's new end users hit its prefixes, and another key computes them again", async (context) => {
    // SmolLM2's own template leaves tools out. This one has the same special tokens.
    const template = needData(context, "chat-templates/Qwen-Qwen3-0.6B.jinja");
    const engine = pluginEngine(kind, SIZES, THIN, [`--chat-template=${template}`]);
    onTestFinished(() => engine.stop());
    const { publicPrompts, rows } = prefixRows();
    const gateway = await gatewayForTest({
      models: { m: { ...(await engine.entry(context)), plugin: "required" } },
      publicPrompts: Object.fromEntries(publicPrompts.map(({ name, ...rest }) => [name, rest])),
    });
    /** Resolves with the tokens that the engine computed for it. */
    async function register(key, prefix) {
      const reply = await prefixesOf(gateway, key).put("row", prefix);
      expect(reply).toMatchObject({ status: "warm" });
      return reply.computed_tokens;
    }
    async function newcomer(key, { path, request }) {
      const body = { ...request("Where is my order?"), max_tokens: 1, user: freshText(8) };
      const reply = await (await gateway.post(key, body, { path })).json();
      expect(reply.error).toBeUndefined();
      const cached = reply.usage.prompt_tokens_details?.cached_tokens ?? 0;
      return { cached, share: cached / reply.usage.prompt_tokens };
    }

    const table = {};
    for (const row of rows) {
      const before = await newcomer("alice", row);
      const computed = await register("alice", row.prefix);
      const after = await newcomer("alice", row);
      const stranger = await newcomer("bob", row);
      const computedAgain = await register("bob", row.prefix);
      await prefixesOf(gateway, "alice").delete("row");
      const [deleted, kept] = [await newcomer("alice", row), await newcomer("bob", row)];
      await prefixesOf(gateway, "bob").delete("row");

      const shares = { before: percent(before.share), after: percent(after.share) };
      table[row.name] = { ...shares, computed, computedAgain };
      expect.soft(after.share, row.name).toBeGreaterThanOrEqual(0.95);
      expect.soft([stranger, deleted, kept], row.name).toEqual([before, before, after]);
      expect
        .soft(computed, row.name)
        .toBeGreaterThanOrEqual(after.cached - before.cached - BLOCK_TOKENS);
      expect.soft(computedAgain, row.name).toBe(computed);
    }
    console.log(kind, table);
  });
});
