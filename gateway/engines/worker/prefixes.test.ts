import { expect, onTestFinished, test, vi } from "vitest";
import { prefixRows } from "../../../testing/engines/prefix-rows.ts";
import { freshText, gatewayForTest, keyOf, say, under } from "../../../testing/gateway.ts";
import { SLOW } from "../../../testing/slow.ts";
import { tinyModels } from "../../../testing/tiny-worker.ts";
import { Worker } from "../../../workers/worker.ts";

const BLOCK_TOKENS = 16;

async function start({ cacheTokens, ...config } = {}) {
  const gateway = await gatewayForTest({ ...config, models: await tinyModels({ cacheTokens }) });
  const call = (method, key, name, body) =>
    fetch(`${gateway.url}/v1/prefixes/${name}`, {
      method,
      headers: { authorization: `Bearer ${keyOf(key)}` },
      body: body && JSON.stringify({ model: "m", ...body }),
    });
  return {
    ...gateway,
    register: async (key, name, prefix) => (await call("PUT", key, name, prefix)).status,
    remove: (key, name) => call("DELETE", key, name),
    prefixBlocks: () => gateway.metric("worker_blocks", '"prefix"'),
  };
}

test(
  "a new end user hits 95% of each kind of common part once it is registered",
  SLOW,
  async () => {
    // `tiny` has a token for each byte.
    const { publicPrompts, rows } = prefixRows(1500);
    const byName = Object.fromEntries(publicPrompts.map(({ name, ...entry }) => [name, entry]));
    const gateway = await start({ publicPrompts: byName, cacheTokens: 65_536 });
    const table = [];
    for (const { name, prefix, path, request } of rows) {
      const cachedShare = async () => {
        const body = { ...request("Where is my order?"), user: freshText(8), max_tokens: 1 };
        const { usage } = await (await gateway.post("alice", body, { path })).json();
        return usage.prompt_tokens_details.cached_tokens / usage.prompt_tokens;
      };
      const before = await cachedShare();
      expect(await gateway.register("alice", "row", prefix), name).toBeLessThan(300);
      table.push({ name, before, after: await cachedShare() });
      await gateway.remove("alice", "row");
    }
    if (process.env.KVFENCE_PRINT_TABLE) console.table(table);
    expect(table.filter(({ before, after }) => before > 0.3 || after < 0.95)).toEqual([]);
  },
);

test(
  "a prefix changes no reply, is its key's alone, and leaves a conversation its own hits",
  SLOW,
  async () => {
    const gateway = await start();
    const text = freshText(100);
    const messages = under(text, freshText(600));
    const ask = (key, user) => gateway.chat(key, messages, { user, max_tokens: 12 });
    await gateway.register("alice", "p", { messages: messages.slice(0, 1) });

    const [first, outsider] = [await ask("alice", "ann"), await ask("bob", "ann")];
    expect([first.cached, first.headers.get("kvfence-public")]).toEqual([
      7 * BLOCK_TOKENS,
      "shared",
    ]);
    expect([outsider.cached, outsider.headers.get("kvfence-public")]).toEqual([0, "none"]);
    expect(first.text).toBe(outsider.text);

    await gateway.remove("alice", "p");
    expect(await gateway.prefixBlocks()).toBe(0);
    expect((await ask("alice", "ben")).cached).toBe(0);
    // She computes one step, which covers the gap, and then finds her own blocks.
    const again = await ask("alice", "ann");
    expect(again.prompt - again.cached).toBeLessThanOrEqual(128 + BLOCK_TOKENS);
    expect(again.text).toBe(first.text);
  },
);

test(
  "a prefix beyond half of its tenant's cap is refused whole, and a purge frees one",
  SLOW,
  async () => {
    const gateway = await start({ cacheTokens: 2048 });
    const register = (length) =>
      gateway.register("zoe", `p${length}`, { messages: say(freshText(length)) });
    expect(await register(600)).toBe(409);
    expect(await gateway.prefixBlocks()).toBe(0);
    expect(await register(300)).toBeLessThan(300);
    expect(await gateway.prefixBlocks()).toBeGreaterThanOrEqual(19);
    await gateway.admin("purge", { tenant: "globex" });
    expect(await gateway.prefixBlocks()).toBe(0);
  },
);

test(
  "the operator's turns are pinned in room that floors had, and the floors then follow",
  SLOW,
  async () => {
    const messages = say(freshText(1300));
    const gateway = await start({ cacheTokens: 2048, publicPrompts: { p: { messages } } });
    await expect.poll(() => gateway.metric("worker_blocks", '"public"')).toBeGreaterThan(80);
    expect((await gateway.chat("bob", messages)).cached).toBeGreaterThan(1280);
    expect((await gateway.chat("zoe", messages)).cached).toBeGreaterThan(1280);
  },
);

test("a warm-up takes its turn where its key's requests do", async () => {
  const gateway = await start();
  const spies = ["holdPrefix", "generate"].map((method) => vi.spyOn(Worker.prototype, method));
  onTestFinished(() => vi.restoreAllMocks());
  await gateway.register("alice", "p", { prompt: freshText(50) });
  await gateway.chat("alice", say("hi"));
  const [warmup, request] = spies.map(({ mock }) => mock.lastCall[0].queuePath);
  expect(warmup).toEqual(request);
});
