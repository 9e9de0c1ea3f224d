// @module-tag outside
// Real models' chat templates, on real engines. Any weights can be served under any template.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { freshText } from "../../../../proto/support/filler-text.ts";
import { auditOfLoneGuess, quickAudit } from "../../../../testing/audit.ts";
import { agentPrompt } from "../../../../testing/engines/agent-prompt.ts";
import {
  ENGINE_KEY,
  startLlamaServer,
  THIN_GGUF,
} from "../../../../testing/engines/llama-server.ts";
import { checkMarkerProperty, promptOf } from "../../../../testing/engines/marker-property.ts";
import { checkPrefixProperty } from "../../../../testing/engines/prefix-property.ts";
import { prefixRows } from "../../../../testing/engines/prefix-rows.ts";
import { sharedEngine, THIN } from "../../../../testing/engines/python-engine.ts";
import { startRankProxy } from "../../../../testing/engines/rank-proxy.ts";
import { MISBEHAVING } from "../../../../testing/engines/templates.ts";
import { gatewayForTest, say, under } from "../../../../testing/gateway.ts";
import { prefixesOf } from "../../../../testing/prefixes.ts";
import { HEAVY, needData } from "../../../../testing/prerequisites.ts";
import { scratchFolder } from "../../../../testing/scratch.ts";

const TEMPLATES = {
  "DeepSeek V3.2": "deepseek-ai-DeepSeek-V3.2",
  "DeepSeek V4": "deepseek-ai-DeepSeek-V4",
  "Gemma 4": "google-gemma-4-31B-it",
  "GLM 4.7": "GLM-4.7-Flash",
  "gpt-oss": "openai-gpt-oss-120b",
  "Kimi K2": "Kimi-K2-Instruct",
  "Llama 3.3": "meta-llama-Llama-3.3-70B-Instruct",
  "Mistral Nemo": "mistralai-Mistral-Nemo-Instruct-2407",
  "Mistral Small 3.2": "Mistral-Small-3.2-24B-Instruct-2506",
  "Nemotron 3": "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
  Qwen3: "Qwen-Qwen3-0.6B",
  "Qwen3-Coder": "Qwen3-Coder",
  "Qwen3.5": "Qwen3.5-4B",
  SmolLM3: "HuggingFaceTB-SmolLM3-3B",
};
/** On each of 14 templates and 2 engines. */
const REQUEST_COUNT = Number(process.env.KVFENCE_TEMPLATE_REQUESTS || 50);

/** The test model knows no other model's format, so it is pushed towards the "<" that opens one. */
const OPENS_A_TAG = { logit_bias: { 44: 100 } };

// The plugin leaves a request alone unless the gateway sends terms, so one server is both kinds.
const vllm = sharedEngine(
  "vllm",
  ["--plugin", "--trust-request-chat-template", "--enable-scale-out"],
  THIN,
);
afterAll(() => vllm.stop());

const fileOf = (context, name) => needData(context, `chat-templates/${TEMPLATES[name]}.jinja`);

const ENGINES = {
  async llamacpp(context, file, settings = { model: THIN_GGUF }) {
    const flags = ["--chat-template-file", file, "--ctx-size", "8192", "--parallel", "1"];
    const { url } = await startLlamaServer(context, { flags, ...settings });
    return { engine: "llamacpp", urls: [url], apiKey: ENGINE_KEY };
  },
  // One server takes the template with each request, which saves a minute's start for each.
  async vllm(context, file) {
    const templateArguments = { chat_template: readFileSync(file, "utf8") };
    return { ...(await vllm.entry(context)), plugin: "off", templateArguments };
  },
};

/** The probe is the same under every template, and real-engines.test.ts runs it. */
async function gatewayTo(entry, publicPrompts) {
  // The proxy spares each gateway the filling of vLLM's tokenizer cache.
  const { url } = entry.engine === "vllm" ? await startRankProxy(entry.urls[0], 0) : {};
  const m = { ...entry, urls: url ? [url] : entry.urls, verify: false };
  return gatewayForTest({ models: { m }, publicPrompts });
}

const toolsOf = (description) => [
  {
    type: "function",
    function: { name: "mine", description, parameters: { type: "object", properties: {} } },
  },
];

describe.each(Object.keys(ENGINES))("%s", (engine) => {
  const entryFor = (context, name) => ENGINES[engine](context, fileOf(context, name));

  test.for(Object.keys(TEMPLATES))(
    "%s shares an agent's prompt and tools",
    async (name, context) => {
      const agent = agentPrompt();
      const gateway = await gatewayTo(await entryFor(context, name), { agent });
      const messages = under(agent.text, "Please list the files in this folder.");
      const { cached, prompt, headers } = await gateway.chatForHit("zoe", messages, {
        tools: agent.tools,
        ...OPENS_A_TAG,
      });
      await context.annotate(`${engine}, ${name}: ${cached} of ${prompt} tokens`);
      expect(cached / prompt).toBeGreaterThanOrEqual(0.95);
      // Within a block of the truth.
      expect(Math.abs(Number(headers.get("kvfence-public-tokens")) - cached)).toBeLessThan(20);

      const system = (content) => ({ role: "system", content });
      const strict = [system("a"), { role: "developer", content: "b" }, ...say("c")];
      strict.push({ role: "assistant", content: "d" }, system("e"), ...say("f"));
      await gateway.chatForHit("zoe", strict, OPENS_A_TAG);
    },
  );

  test.for(Object.keys(TEMPLATES))(
    "%s keeps caller text behind the marker",
    async (name, context) => {
      const entry = await entryFor(context, name);
      const outcome = await checkMarkerProperty(entry, { count: REQUEST_COUNT, seed: 12 });
      const { shared, compared, uncached, refused, violations } = outcome;
      await context.annotate(
        `${engine}, ${name}: ${shared} marked, ${uncached.length} uncached, ${refused.length} refused`,
      );
      expect(violations).toEqual([]);
      expect(compared).toBeGreaterThan(REQUEST_COUNT / 18);
      // Whatever the gateway refuses, the bare server does too.
      for (const body of refused) expect(await promptOf(entry, body), body).toBeUndefined();
    },
  );

  test.for(Object.keys(TEMPLATES))(
    "%s keeps a prefix to its readers, and their text behind the marker",
    HEAVY,
    async (name, context) => {
      const entry = await entryFor(context, name);
      const outcome = await checkPrefixProperty(entry, { count: REQUEST_COUNT, seed: 12 });
      const { violations, ...counts } = outcome;
      await context.annotate(`${engine}, ${name}: ${JSON.stringify(counts)}`);
      expect(violations).toEqual([]);
      expect(counts.insideConversation).toBeGreaterThan(REQUEST_COUNT / 18);
    },
  );

  // The other two defences are removed in modes/marker/prefixes.test.ts, under a template that needs them.
  test("SmolLM3 would not, if a prefix could pose as a reader", HEAVY, async (context) => {
    const options = { count: 40, seed: 12, without: "imitation" };
    const { violations } = await checkPrefixProperty(await entryFor(context, "SmolLM3"), options);
    expect(violations.map(([kind]) => kind)).toContain("imitation");
  });

  test.for(["Kimi K2", "SmolLM3"])(
    "%s would not, with the proof removed",
    async (name, context) => {
      const options = { count: 180, seed: 12, isProofRemoved: true };
      const { violations } = await checkMarkerProperty(await entryFor(context, name), options);
      expect(violations).not.toEqual([]);
    },
  );

  test.for(Object.keys(MISBEHAVING))(
    "a template that misbehaves at %s is held too",
    async (name, context) => {
      const entry = await ENGINES[engine](context, join(scratchFolder(MISBEHAVING), name));
      const check = (isProofRemoved) =>
        checkMarkerProperty(entry, { count: 100, seed: 12, isProofRemoved });
      expect((await check(false)).violations).toEqual([]);
      expect((await check(true)).violations).not.toEqual([]);
    },
  );

  test("on SmolLM3, a tenant cannot tell that another wrote /no_think", async (context) => {
    const text = freshText(400);
    const gateway = await gatewayTo(await entryFor(context, "SmolLM3"), { p: { text } });
    // First, since llama.cpp's one slot loses the public prompt to a request that reuses nothing.
    expect((await gateway.chatForHit("bob", under(text, "hi"))).cached).toBeGreaterThan(380);
    const messages = under(`${text}\n/no_think`, "hi");
    const first = await gateway.chatForHit("alice", messages);
    expect((await gateway.chatForHit("zoe", messages)).cached).toBe(first.cached);
  });

  test.for(["gpt-oss", "Gemma 4", "DeepSeek V4"])(
    "%s shares a registered effort",
    async (name, context) => {
      const text = freshText(400);
      const gateway = await gatewayTo(await entryFor(context, name), {
        p: { text, efforts: ["high"] },
      });
      const { cached } = await gateway.chatForHit("zoe", under(text, "hi"), {
        ...OPENS_A_TAG,
        reasoning_effort: "high",
      });
      expect(cached).toBeGreaterThan(380);
    },
  );
});

test.for(Object.keys(TEMPLATES))(
  "with the plugin, %s shares an agent's prompt and tools",
  async (name, context) => {
    const agent = agentPrompt();
    const entry = await ENGINES.vllm(context, fileOf(context, name));
    const gateway = await gatewayTo({ ...entry, plugin: "required" }, { agent });
    const messages = under(agent.text, "Please list the files in this folder.");
    const { cached, prompt, headers } = await gateway.chatForHit("zoe", messages, {
      tools: agent.tools,
    });
    await context.annotate(`plugin, ${name}: ${cached} of ${prompt} tokens`);
    expect(cached / prompt).toBeGreaterThanOrEqual(0.95);
    expect(headers.get("kvfence-public")).toBe("shared");
  },
);

test.for(["Mistral Small 3.2", "Qwen3.5", "GLM 4.7", "Kimi K2"])(
  "on llama.cpp, %s writes tools early, and they are served and stay private",
  async (name, context) => {
    const gateway = await gatewayTo(await ENGINES.llamacpp(context, fileOf(context, name)));
    const named = { type: "function", function: { name: "mine" } };
    for (const [messages, tool_choice] of [
      [[...say("hi"), { role: "assistant", content: "Well," }], "auto"],
      [under("Be brief.", "hi"), named],
    ]) {
      const other = {
        type: "function",
        function: { ...toolsOf("Another.")[0].function, name: "other" },
      };
      const fields = { tools: [other, ...toolsOf(freshText(300))], tool_choice };
      await gateway.chatForHit("alice", messages, fields);
      expect((await gateway.chatForHit("alice", messages, fields)).cached).toBeGreaterThan(300);
      expect((await gateway.chatForHit("zoe", messages, fields)).cached).toBe(0);
    }
  },
);

test.for([
  ["a marker ahead of the tools", "Qwen3.5", "", quickAudit],
  ["no reuse", "SmolLM3", " /no_think", auditOfLoneGuess],
])("on llama.cpp, %s passes the audit", HEAVY, async ([, name, ending, audit], context) => {
  const publicPrompt = freshText(20);
  // On the thin model, a hit would save too little time for an audit to find.
  const gateway = await gatewayTo(await ENGINES.llamacpp(context, fileOf(context, name), {}));
  const changes = { publicPrompt: publicPrompt + ending, extraBody: { tools: toolsOf("A tool.") } };
  const { verdict } = await audit(gateway.url, { promptTokens: 150 }, changes);
  expect(verdict).toBe("bounded");
});

test.for(Object.keys(TEMPLATES))(
  "on llama.cpp, %s shares an application's prefixes with a new end user",
  HEAVY,
  async (name, context) => {
    const { publicPrompts, rows } = prefixRows();
    const prompts = Object.fromEntries(publicPrompts.map(({ name, ...rest }) => [name, rest]));
    const gateway = await gatewayTo(
      await ENGINES.llamacpp(context, fileOf(context, name)),
      prompts,
    );
    const app = prefixesOf(gateway, "alice");
    const shares = [];
    // A reply counts all of its prefix as cached, whatever the engine did.
    const missedTokens = async () => (await gateway.metric("prefix_missed_tokens")) ?? 0;
    for (const { prefix, path, request } of rows) {
      const { error } = await app.put("row", prefix);
      expect(error?.code).toBe(prefix.prompt ? "prefix_not_shareable" : undefined);
      if (error) continue;
      const fields = { user: freshText(1), max_tokens: 1, ...OPENS_A_TAG };
      const missedBefore = await missedTokens();
      const reply = await gateway.post(
        "alice",
        { ...request("Where is my order?"), ...fields },
        { path },
      );
      const { usage } = await reply.json();
      const missed = (await missedTokens()) - missedBefore;
      const cached = usage.prompt_tokens_details.cached_tokens - missed;
      // The marker, the question and the template's next lines. Their share depends on the prompt's length.
      expect(usage.prompt_tokens - cached).toBeLessThan(90);
      shares.push(cached / usage.prompt_tokens);
    }
    await context.annotate(
      `${name}: ${shares.map((share) => (100 * share).toFixed(1)).join(" | ")}`,
    );
  },
);
