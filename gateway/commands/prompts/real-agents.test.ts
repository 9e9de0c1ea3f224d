// @module-tag outside
// What real coding agents share on Qwen3's template, once `prompts learn` has listened to them.
// The engine is a double that counts characters. KVFENCE_TEST_AGENT_ENGINE=vllm puts real vLLM
// behind it, which takes minutes, and `plugin` real vLLM with the plugin.
import { readFileSync } from "node:fs";
import { afterAll, expect, test } from "vitest";
import { workplace } from "../../../testing/agents/workplace.ts";
import { startCli } from "../../../testing/cli.ts";
import { startFakeEngine } from "../../../testing/engines/fake-engine.ts";
import { sharedEngine } from "../../../testing/engines/python-engine.ts";
import { gatewayForTest, keyOf, user } from "../../../testing/gateway.ts";
import { needData } from "../../../testing/prerequisites.ts";
import { scratchFolder } from "../../../testing/scratch.ts";

const TEMPLATE = "chat-templates/Qwen-Qwen3-0.6B.jinja";
const realEngine = process.env.KVFENCE_TEST_AGENT_ENGINE;
const hasPlugin = realEngine === "plugin";

const vllm = sharedEngine("vllm", [
  ...(hasPlugin ? ["--plugin"] : []),
  `--chat-template=${process.env.KVFENCE_TEST_DATA}/${TEMPLATE}`,
  "--enable-scale-out",
  "--max-model-len=32768",
  '--hf-overrides={"max_position_embeddings":32768}',
]);
afterAll(() => vllm.stop());

async function startEngine(context) {
  const template = readFileSync(needData(context, TEMPLATE), "utf8");
  const engine = await startFakeEngine({ template });
  if (realEngine === undefined) return engine;

  const { urls, apiKey } = await vllm.entry(context);
  // The test model's words mean nothing, so each reply is cut to one token and passed off as whole.
  engine.intercept = async ({ route, url, body }, response) => {
    const limit = route === "/completions" ? { max_tokens: 1 } : {};
    const reply = await fetch(urls[0] + url, {
      method: body ? "POST" : "GET",
      headers: { authorization: `Bearer ${apiKey}`, "content-type": "application/json" },
      body: body && JSON.stringify({ ...body, ...limit }),
    });
    const text = await reply.text();
    return response.writeHead(reply.status).end(text.replace('"length"', '"stop"'));
  };
  return engine;
}

async function learn(context, agent, settings) {
  const flags = ["--listen", "127.0.0.1:0", "--out", scratchFolder(), "--json"];
  const listener = startCli(["prompts", "learn", ...flags]);
  const [url] = await listener.waitFor(/http:\/\/[\d.]+:\d+/);
  // One has an MCP server, so that nothing is learnt that such a user would lack.
  for (const [task, hasMcp] of [
    ["Say hello.", false],
    ["List the files.", settings.triesMcp],
  ]) {
    const { status, stderr } = await workplace(context, agent, settings).run(url, task, { hasMcp });
    expect(status, stderr).toBe(0);
  }
  listener.child.kill("SIGINT");
  return JSON.parse((await listener.result).stdout).entry;
}

/** Gives a function that runs an agent, and returns the token counts of its first main request. */
async function gatewayWith(engine, policy, publicPrompts) {
  const gateway = await gatewayForTest({
    models: {
      m: {
        engine: "vllm",
        urls: [engine.url],
        aliases: ["*"],
        verify: false,
        plugin: hasPlugin ? "required" : "off",
      },
    },
    policies: { default: { endUsers: "ignore", ...policy } },
    keys: [user("alice"), user("bob"), user("carol"), user("zoe", { tenant: "globex" })],
    publicPrompts,
  });
  return async (place, task, name) => {
    const earlierCount = gateway.logs.length;
    const { status, stderr } = await place.run(gateway.url, task, { key: keyOf(name) });
    expect(status, stderr).toBe(0);
    const counts = gateway.logs.slice(earlierCount).flatMap(({ tokens }) => tokens ?? []);
    // A side request is far shorter, and a later one could hit the run's own first.
    const longest = Math.max(...counts.map(({ prompt }) => prompt));
    const { prompt, cached } = counts.find((each) => each.prompt > longest / 2);
    return { prompt, cached, share: cached / prompt, requests: counts.length };
  };
}

test.for([
  ["Codex", {}, 0.85],
  ["Claude Code", { triesMcp: true }, 0.9],
  ["Claude Code", { isTuned: true }, 0.8],
  ["opencode", {}, 0.85],
  // Here an MCP server adds tools among the common ones, which a stock engine cannot share.
  ...(hasPlugin ? [["Codex", { model: "coder", triesMcp: true }, 0.85]] : []),
])(
  "%s %j shares its prompt and tools, and nothing private",
  async ([agent, settings, leastShare], context) => {
    const [alices, bobs] = [1, 2].map(() => workplace(context, agent, settings));
    const [engine, entry] = [await startEngine(context), await learn(context, agent, settings)];

    const fenced = await gatewayWith(engine, {}, { agent: entry });
    await fenced(alices, "Fix the login bug.", "alice");
    const repeat = await fenced(alices, "Fix the login bug.", "alice");
    const second = await fenced(bobs, "Write a changelog.", "bob");
    const guess = await fenced(alices, "Fix the login bug.", "zoe");
    const carols = workplace(context, agent, { ...settings, hasMcp: true });
    const withMcp = settings.triesMcp && (await fenced(carols, "Check the stock.", "carol"));

    const open = await gatewayWith(engine, { scope: "shared" });
    await open(alices, "Fix the login bug.", "alice");
    const openSecond = await open(bobs, "Write a changelog.", "bob");
    const openGuess = await open(alices, "Fix the login bug.", "zoe");

    await context.annotate(JSON.stringify({ agent, second, withMcp, guess, repeat, openSecond }));
    expect(second.share).toBeGreaterThan(leastShare);
    if (withMcp) expect(withMcp.share).toBeGreaterThan(leastShare);
    expect(repeat.share).toBeGreaterThan(0.99);
    // An exact copy of Alice's request gains nothing on Bob's. A marker can start like another by chance.
    expect(Math.abs(guess.cached - second.cached)).toBeLessThanOrEqual(16);
    expect(openGuess.share).toBeGreaterThan(0.99);
  },
);
