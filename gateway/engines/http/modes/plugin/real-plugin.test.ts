// @module-tag outside
// Real engines with the plugin, on two data-parallel ranks. A proxy in front supplies the faults.
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { freshText } from "../../../../../proto/support/filler-text.ts";
import { runCliProcess } from "../../../../../testing/cli.ts";
import { ENGINE_KEY } from "../../../../../testing/engines/llama-server.ts";
import {
  BLOCK_TOKENS,
  PLUGIN_ENGINES,
  pluginEngine,
} from "../../../../../testing/engines/plugin-engine.ts";
import { callEngine, THIN } from "../../../../../testing/engines/python-engine.ts";
import { startRankProxy } from "../../../../../testing/engines/rank-proxy.ts";
import { configOf, gatewayForTest, say, under, user } from "../../../../../testing/gateway.ts";
import { scratchFolder } from "../../../../../testing/scratch.ts";
import { assessDeployment } from "../../../../commands/doctor/doctor.ts";

const POOL_TOKENS = 4096;
const SUPPORT = freshText(200);
const TOOLS = [{ type: "function", function: { name: "look_up", description: freshText(40) } }];
const PUBLIC_PROMPTS = { support: { text: SUPPORT, tools: TOOLS } };
const SLOW = { timeout: 180_000 };

const wholeBlocksOf = (tokens) => tokens - (tokens % BLOCK_TOKENS);

function expectPublicHit({ cached, headers }) {
  expect(headers.get("kvfence-public")).toBe("shared");
  // The template's first tokens, the text, and a block's rounding.
  expect(Math.abs(cached - 200)).toBeLessThanOrEqual(BLOCK_TOKENS);
}

describe.each(PLUGIN_ENGINES)("%s with the plugin", (kind) => {
  const engine = pluginEngine(
    kind,
    { ranks: 2, contextTokens: 1024, poolTokens: POOL_TOKENS },
    THIN,
  );
  afterAll(() => engine.stop());

  async function emptyEngine(context) {
    const entry = { ...(await engine.entry(context)), healthIntervalMs: 200 };
    await engine.empty(context);
    return entry;
  }

  /** One rank alone, so that every request meets the same cache. */
  async function oneRank(context, model = {}, changes = {}, faults = {}) {
    const entry = await emptyEngine(context);
    const proxy = await startRankProxy(entry.urls[0], 1, faults);
    const config = {
      models: { m: { ...entry, urls: [proxy.url], dataParallel: 1, ...model } },
      publicPrompts: PUBLIC_PROMPTS,
      ...changes,
    };
    const doctor = async () => (await assessDeployment(configOf(config))).models[0].replicas[0];
    return { proxy, doctor, gateway: await gatewayForTest(config) };
  }

  test("the prompt is unchanged, and a new domain hits the public part and no more", async (context) => {
    const { gateway, proxy } = await oneRank(context, { plugin: "required" });
    const messages = under(SUPPORT, freshText(100));
    const fields = { max_tokens: 12, temperature: 0, logprobs: true };
    const body = { model: "m", messages, cache_salt: "plain", ...fields };
    const plain = await (await callEngine(proxy.url, "/v1/chat/completions", body)).json();

    const first = await gateway.chat("alice", messages, fields);
    const again = await gateway.chat("alice", messages, fields);
    const stranger = await gateway.chat("bob", messages, fields);
    expectPublicHit(first);
    expect(again.cached).toBe(wholeBlocksOf(again.prompt - 1));
    expect(stranger.cached).toBe(first.cached);
    const [{ message, logprobs }] = plain.choices;
    for (const reply of [first, again, stranger]) {
      expect([reply.prompt, reply.text]).toEqual([plain.usage.prompt_tokens, message.content]);
      expect(reply.body.choices[0].logprobs.content.map(({ logprob }) => logprob)).toEqual(
        logprobs.content.map(({ logprob }) => expect.closeTo(logprob, 3)),
      );
    }

    const carrying = proxy.calls.filter(({ body }) =>
      JSON.stringify(body ?? "").includes(messages[1].content),
    );
    expect(carrying.map(({ path, body }) => [path, body.messages])).toEqual(
      Array(4).fill(["/v1/chat/completions", messages]),
    );
    expect(JSON.stringify(carrying)).not.toMatch(/alice|acme/);
  });

  test.for([
    ["auto", true],
    ["off", false],
  ])(
    "with plugin: %s, outlasting a flood of three pools is %s",
    async ([plugin, lasts], context) => {
      const { gateway } = await oneRank(context, { plugin });
      const messages = under(SUPPORT, freshText(100));
      await gateway.chat("alice", messages);
      const { cached } = await gateway.chat("alice", messages);
      expect(cached).toBeGreaterThan(290);

      for (let sent = 0; sent < 3 * POOL_TOKENS; ) {
        sent += (await gateway.chat("zoe", say(freshText(900)))).prompt;
      }
      const newcomer = await gateway.chatForHit("bob", messages);
      const owner = await gateway.chat("alice", messages);
      expect([newcomer.cached > 180, owner.cached === cached]).toEqual([lasts, lasts]);
    },
  );

  test("a reserve is kept although others have filled the rest, and a purge frees it", async (context) => {
    const keys = ["acme", "globex", "initech", "umbrella"].map((tenant) =>
      user(tenant, { tenant }),
    );
    const budgets = [{ tenant: "acme", reserveTokens: 256 }];
    const { gateway } = await oneRank(context, { budgets }, { keys });
    const repeatBy = async (name, words) => {
      const messages = say(freshText(words));
      await gateway.chat(name, messages);
      return (await gateway.chat(name, messages)).cached;
    };
    expect(await repeatBy("globex", 950)).toBeGreaterThan(700);
    expect(await repeatBy("initech", 950)).toBeGreaterThan(300);
    // Its floor is an eighth of what the reserve and the public prompts leave.
    expect(await repeatBy("umbrella", 200)).toBeLessThan(200);
    const keptTokens = await repeatBy("acme", 200);
    expect(keptTokens).toBeGreaterThan(200);

    const { body } = await gateway.admin("purge", { tenant: "acme" });
    expect(body.replicas).toMatchObject([{ state: "freed" }]);
    expect(body.replicas[0].freedBlocks - keptTokens / BLOCK_TOKENS).toBeOneOf([0, 1]);
    await gateway.admin("purge", { tenant: "globex" });
    expect(await repeatBy("umbrella", 200)).toBeGreaterThan(200);
  });

  test("each rank is registered by itself, and again after it has lost its cache", async (context) => {
    const entry = await emptyEngine(context);
    const handbook = freshText(200);
    const publicPrompts = { ...PUBLIC_PROMPTS, handbook: { text: handbook, tenants: ["globex"] } };
    const config = { models: { m: { ...entry, plugin: "required" } }, publicPrompts };
    const gateway = await gatewayForTest(config);
    const expectNewcomersToHit = async () => {
      for (let index = 0; index < 8; index++) {
        expectPublicHit(await gateway.chat("alice", under(SUPPORT, "hi"), { user: freshText(6) }));
      }
    };
    expect(await gateway.metric("plugin_in_use")).toBe(2);
    await expectNewcomersToHit();
    expectPublicHit(await gateway.chat("zoe", under(handbook, "hi")));
    expect((await gateway.chat("alice", under(handbook, "hi"))).cached ?? 0).toBe(0);

    const fencedCount = () => gateway.logs.filter(({ msg }) => /plugin fences/.test(msg)).length;
    await engine.empty(context);
    await expect.poll(fencedCount, SLOW).toBe(4);
    await expect.poll(() => gateway.metric("replica_ready"), SLOW).toBe(2);
    await expectNewcomersToHit();
  });

  test("doctor claims P3, says what is shared, and leaves the reserves alone", async (context) => {
    const budgets = [{ tenant: "acme", reserveTokens: 256 }];
    const { doctor, proxy, gateway } = await oneRank(context, { budgets });
    await gateway.close();
    proxy.calls.length = 0;
    const { promises, shares, findings } = await doctor();
    expect(findings).toEqual([]);
    expect([promises.P1, promises.P2, promises.P3].map(({ holds }) => holds)).not.toContain(false);
    expect(shares.map(({ sharedTokens }) => sharedTokens > 190)).toEqual([true, true]);
    expect(proxy.calls.map(({ path }) => path)).not.toContain("/v1/kvfence/reserves");
  });

  test("once a model has had the plugin, a replica that comes back without it gets no traffic", async (context) => {
    const entry = await emptyEngine(context);
    const proxies = await Promise.all([0, 1].map((rank) => startRankProxy(entry.urls[0], rank)));
    const gateway = await gatewayForTest({
      models: { m: { ...entry, urls: proxies.map(({ url }) => url), dataParallel: 1 } },
      publicPrompts: PUBLIC_PROMPTS,
    });
    Object.assign(proxies[0], { hidesPlugin: true, dropsTerms: true });
    const isVerifiedWithout = () => gateway.logs.some(({ msg }) => /not fenced/.test(msg));
    await expect.poll(isVerifiedWithout, SLOW).toBe(true);

    const messages = under(SUPPORT, freshText(160));
    const first = await gateway.chat("alice", messages);
    expect((await gateway.chat("alice", messages)).cached).toBeGreaterThan(first.cached + 64);
    for (let index = 0; index < 12; index++) {
      const other = await gateway.chat("alice", under(SUPPORT, `${index}`));
      expectPublicHit(other);
      expect(other.headers.has("kvfence-public-tokens")).toBe(false);
    }
    expect(await gateway.metric("replica_ready")).toBe(1);
  });

  test("a model that has never had the plugin is served as a stock engine, unless it has budgets", async (context) => {
    const faults = { hidesPlugin: true, dropsTerms: true };
    const stock = await oneRank(context, {}, {}, faults);
    const { headers } = await stock.gateway.chat("alice", under(SUPPORT, "hi"));
    expect(headers.has("kvfence-public-tokens")).toBe(true);

    const budgets = [{ tenant: "acme", reserveTokens: 64 }];
    const { gateway } = await oneRank(context, { budgets }, {}, faults);
    await expect(gateway.chat("alice", say("hi"))).rejects.toThrow(/503.*isolation_unproven/);
  });

  test("a gateway that starts later knows that the model has had the plugin", async (context) => {
    const state = scratchFolder();
    const fenced = await oneRank(context, {}, { state });
    expectPublicHit(await fenced.gateway.chat("alice", under(SUPPORT, "hi")));
    const later = await oneRank(context, {}, { state }, { hidesPlugin: true, dropsTerms: true });
    await expect(later.gateway.chat("alice", say("hi"))).rejects.toThrow(/503.*isolation_unproven/);
  });

  test("under required, a replica that loses the plugin gets no traffic", async (context) => {
    const { gateway, proxy } = await oneRank(context, { plugin: "required" });
    await gateway.chat("alice", say("hi"));
    proxy.hidesPlugin = true;
    const outcome = async () => (await (await gateway.post("alice", request)).json()).error?.code;
    const request = { messages: say("hi"), max_tokens: 1 };
    await expect.poll(outcome, { ...SLOW, interval: 500 }).toBe("isolation_unproven");
    expect(await gateway.statusOf("/readyz")).toBe(503);
  });

  test.for([
    ["a proxy drops its terms", {}, { dropsTerms: true }, engine.termsField],
    [
      "the reserves do not fit",
      { budgets: [{ tenant: "acme", reserveTokens: 9999 }] },
      {},
      /10000/,
    ],
  ])("it is not trusted where %s", async ([, model, faults, reason], context) => {
    const { gateway } = await oneRank(context, { ...model, plugin: "required" }, {}, faults);
    await expect(gateway.chat("alice", say("hi"))).rejects.toThrow(/503.*isolation_unproven/);
    expect(gateway.logs.find(({ msg }) => /not fenced/.test(msg)).reason).toMatch(reason);
    const { body } = await gateway.admin("purge", { tenant: "acme" });
    expect(body.replicas).toMatchObject([{ state: "unreachable" }]);
  });

  test("bench designs leaves no private block behind for the next design", async (context) => {
    const entry = await emptyEngine(context);
    const { url } = await startRankProxy(entry.urls[0], 0);
    const config = { models: { m: { ...entry, urls: [url], dataParallel: 1 } }, keys: [user("a")] };
    const file = join(scratchFolder({ "c.json": JSON.stringify(config) }), "c.json");
    const flags = "--design shared --no-audit --users 1 --sessions 1 --public-tokens 100 --json";
    const { stdout } = await runCliProcess(["bench", "designs", "-c", file, ...flags.split(" ")]);
    expect(JSON.parse(stdout).designs[0].hitRatio).toBeGreaterThan(0.3);

    const headers = { authorization: `Bearer ${ENGINE_KEY}` };
    const status = await (await fetch(`${url}/v1/kvfence/status`, { headers })).json();
    expect(status.usedTokens).toBe(0);
  });

  test("its routes need the key, and no bad request ends the engine", async (context) => {
    const [url] = (await emptyEngine(context)).urls;
    const purge = { tags: ["a"], revision: 1 };
    const statusOf = async (...call) => (await callEngine(url, ...call)).status;
    expect(await statusOf("/v1/kvfence/purge", purge, "wrong")).toBe(401);
    expect(await statusOf("/v1/kvfence/purge", { tags: 1 })).toBe(400);
    expect(await statusOf("/v1/kvfence/other", purge)).toBe(404);
    for (const kvfence of [1, ["a"], "{", '{"owner":{"accounts":[1]}}', '{"warmup":{}}']) {
      const body = { model: "m", prompt: "a", max_tokens: 1, [engine.termsField]: { kvfence } };
      expect(await statusOf("/v1/completions", body)).toBe(200);
    }
    expect(await statusOf("/v1/kvfence/purge", purge)).toBe(200);
  });
});
