// A config with many kinds of caller and model, and a log of requests that try most of its rules.
import { seededRandom } from "../proto/support/seeded-random.ts";
import { keyOf, user } from "./gateway.ts";

const PROMPT = "You are the help desk. Answer briefly, and never guess. ".repeat(4).trim();
const toolOf = (name) => ({ name, description: "A tool.", parameters: { type: "object" } });
const IMAGE = "data:image/png;base64,AAAA";
const SCHEMA = { type: "object", properties: { a: { type: "boolean" } }, required: ["a"] };

/** `main` is a vLLM, and `others` are further entries of `models`. */
export function variedConfig(main, others = {}) {
  return {
    limits: { drainTimeoutMs: 100, maxMessages: 8, maxTools: 3, maxBodyBytes: 20_000 },
    models: { m: { ...main, aliases: ["gpt-*"], allowFields: ["top_k"] }, ...others },
    publicPrompts: { desk: { text: PROMPT, tools: chatTools("search", "fetch") } },
    policies: {
      capped: { maxOutputTokens: 3, models: ["m"], priority: "batch" },
      lenient: { scope: "tenant", ignoreFields: ["images", "min_p", "tools.web_search"] },
      strict: { endUsers: "require", rate: { tokensPerMinute: 2e9, burstSeconds: 60 } },
      labelled: { requireLabels: true },
    },
    keys: [
      user("ann"),
      user("bob", { policy: "capped" }),
      user("cat", { tenant: "globex", policy: "lenient" }),
      user("dan", { tenant: "globex", policy: "lenient" }),
      user("eve", { tenant: "initech", policy: "strict" }),
      user("fay", { tenant: "initech", policy: "labelled" }),
      user("gus", { tenant: "initech", role: "reader" }),
      user("hal", { disabled: true }),
      { key: keyOf("job"), tenant: "hooli", name: "nightly" },
      {
        key: keyOf("front"),
        name: "front",
        proxy: { tenantHeader: "x-team", userHeader: "x-user", tenants: ["umbrella"] },
      },
    ],
  };
}

const as = (tenant, name, key = name) => ({ tenant, user: name, key });
const CALLERS = [
  ...Array(12).fill(as("acme", "ann")),
  ...Array(3)
    .fill([as("acme", "bob"), as("globex", "cat"), as("globex", "dan")])
    .flat(),
  ...["eve", "eve", "fay", "gus"].map((name) => as("initech", name)),
  ...[as("acme", "hal"), as("acme", "nobody"), as("nowhere", "ann", "nobody")],
  ...[as("hooli", "ivy", "job"), as("umbrella", "joe", "front"), as("umbrella", "kim", "front")],
  as("umbrella", undefined, "front"),
];

const turn = (content) => ({ role: "user", content });
const answer = { role: "assistant", content: "Yes." };
const chatTools = (...names) => names.map((name) => ({ type: "function", function: toolOf(name) }));
const picture = (text) => [
  { type: "text", text },
  { type: "image_url", image_url: { url: IMAGE } },
];

const ANY_API = [
  () => ({ top_k: 5 }),
  () => ({ min_p: 0.1 }),
  () => ({ min_p: 0 }),
  () => ({ store: true }),
  () => ({ priority: 3 }),
  () => ({ temperature: "hot" }),
  () => ({ user: "end-user" }),
  () => ({ stream: true }),
  () => ({ kvfence: { labels: [{ sources: [{ id: "wiki" }] }] } }),
  () => ({ kvfence: { labels: [{ sources: [{ id: "mail" }], readers: ["someone"] }] } }),
  (text) => ({ [text.replaceAll(" ", "_")]: true }),
  (text) => ({ metadata: { note: text } }),
];

/** For each route, its plain body and what may be added to it. */
const ROUTES = {
  "/v1/chat/completions": [
    (text) => ({ messages: [turn(text)], max_tokens: 4 }),
    (text) => ({ messages: [{ role: "system", content: PROMPT }, turn(text)] }),
    (text) => ({
      messages: [{ role: "system", content: PROMPT }, turn(text)],
      tools: chatTools("fetch", "search"),
    }),
    (text) => ({ messages: [turn(picture(text))] }),
    (text) => ({ messages: [turn(picture("Look.")), answer, turn(text)] }),
    (text) => ({ messages: Array(9).fill(turn(text)) }),
    (text) => ({ messages: [turn(text.repeat(2000))] }),
    (text) => ({ messages: [turn(text), answer], continue_final_message: true }),
    () => ({ max_tokens: 2 }),
    () => ({ n: 2 }),
    () => ({ tools: chatTools("a", "b", "c", "d") }),
    () => ({ tools: chatTools("a"), logprobs: true }),
    () => ({ tool_choice: "required" }),
    () => ({ modalities: ["audio"] }),
    () => ({
      response_format: { type: "json_schema", json_schema: { name: "a", schema: SCHEMA } },
    }),
  ],
  "/v1/completions": [
    (text) => ({ prompt: text, max_tokens: 4 }),
    (text) => ({ prompt: [text, "Two"] }),
    () => ({ echo: true }),
    () => ({ suffix: "The end." }),
    () => ({ best_of: 3 }),
    (text) => ({ prompt: [...Buffer.from(text)] }),
  ],
  "/v1/responses": [
    (text) => ({ input: text, max_output_tokens: 4 }),
    () => ({ instructions: PROMPT }),
    () => ({ tools: [{ type: "web_search" }] }),
    () => ({ truncation: "auto" }),
    () => ({ top_logprobs: 2 }),
    () => ({ conversation: "conv_1" }),
    () => ({ previous_response_id: "resp_1" }),
  ],
  "/v1/messages": [
    (text) => ({ messages: [turn(text)], max_tokens: 4 }),
    () => ({ system: PROMPT }),
    () => ({ max_tokens: -1 }),
    () => ({ mcp_servers: [{ type: "url", name: "a", url: "https://example.com" }] }),
    (text) => ({ messages: [turn(text), answer] }),
  ],
  "/v1/messages/count_tokens": [(text) => ({ messages: [turn(text)] })],
  "/tokenize": [(text) => ({ prompt: text })],
  "/v1/embeddings": [(text) => ({ input: text })],
  "/v1/rerank": [(text) => ({ query: text, documents: ["One"] })],
  "/v1/audio/speech": [(text) => ({ input: text })],
};

/** Each has its log's `row`, the `key` that its caller would hold, and a `cue` that only its text has. */
export function variedLog(count, modelNames, seed = 1) {
  const random = seededRandom(seed);
  const oneOf = (list) => list[Math.floor(random() * list.length)];
  const paths = Object.entries(ROUTES).flatMap(([path, forms]) => forms.map(() => path));
  const models = [...Array(8).fill(modelNames).flat(), "gpt-4o", "gpt-4o", "absent"];
  return Array.from({ length: count }, (_, index) => {
    const [cue, url, { key, ...caller }] = [`zz${index}zz`, oneOf(paths), oneOf(CALLERS)];
    const [plain, ...forms] = ROUTES[url];
    const chosen = [plain, random() < 0.7 && oneOf(forms), random() < 0.4 && oneOf(ANY_API)];
    const parts = chosen.filter(Boolean).map((form) => form(`Secret ${cue}`));
    const request = Object.assign({ model: oneOf(models) }, ...parts);
    return { cue, key, row: { ...caller, url, request } };
  });
}
