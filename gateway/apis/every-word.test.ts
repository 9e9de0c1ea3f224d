// @module-tag slow
// The engine is a double, so that the test can see what reaches it.
import fc from "fast-check";
import { beforeAll, expect, test } from "vitest";
import { limitsSchema } from "../../proto/config/limits.ts";
import { modelsAt, startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { answerWith } from "../../testing/engines/scripts.ts";
import { gatewayForTest, say } from "../../testing/gateway.ts";
import {
  CONVERSATION_FIELDS,
  merged,
  plainBody,
  sdkVariants,
  WORD,
} from "../../testing/sdk-requests.ts";
import { isHarmless, isHarmlessKey } from "../core/harmless-fields.ts";
import { CLIENT_APIS } from "./routes.ts";

const SEED = 26;
const REQUEST_COUNT = 150;
const LIMITS = limitsSchema.parse({});
const CUE = "zqword";

/** Fields of vLLM, SGLang and llama.cpp that hold text, and one that nobody has. */
const ENGINE_FIELDS = `bad_words chat_template chat_template_kwargs custom_params documents
  dry_sequence_breakers ebnf generation_prompt grammar json_schema lora_path
  previous_input_messages reasoning_budget_message regex stop_regex structured_outputs task
  unheard_of`.split(/\s+/);

/** Text that the gateway itself reads, and that is no part of a prompt. */
const FOR_THE_GATEWAY = /^(user|safety_identifier|prompt_cache_key)$/;

/** Names that only point to something else, and another provider's sealed reasoning. */
const LABELS =
  /(json_schema|format|reference|remove|tool)\.name(space)?$|^input\.encrypted_content$|\.signature$/;

let variants;
beforeAll(() => {
  variants = sdkVariants();
});

/** Draws a path and then one of its variants, so that a long list of values is not drawn more often. */
function drawnFrom(list) {
  const byPath = new Map();
  for (const [path, part] of list) byPath.set(path, [...(byPath.get(path) ?? []), part]);
  return fc.constantFrom(...byPath.values()).chain((parts) => fc.constantFrom(...parts));
}

/** Most of the SDKs' types are for hosted tools, and would get nearly every request refused. */
function mostlyTaken(api, list) {
  const isTaken = ([, part]) => {
    try {
      const body = { model: "m", ...merged(plainBody(api), part) };
      return !CLIENT_APIS.get(`/v1/${api}`).parse(body, LIMITS).request.unmet?.length;
    } catch {
      return false;
    }
  };
  return fc.oneof({ weight: 6, arbitrary: drawnFrom(list.filter(isTaken)) }, drawnFrom(list));
}

/** Pairs of a body and how many of its messages are history. */
function requestsFor(api) {
  const field = CONVERSATION_FIELDS[api];
  const own = variants[api].filter(([path]) => path !== "stream");
  const isTurn = ([, part]) => Array.isArray(part[field]);
  const engines = ENGINE_FIELDS.map((name) => [name, { [name]: [{ text: WORD }] }]);
  const setting = fc.oneof(
    {
      weight: 9,
      arbitrary: mostlyTaken(
        api,
        own.filter(([, part]) => !(field in part)),
      ),
    },
    { weight: 1, arbitrary: drawnFrom(engines) },
  );
  const settings = fc.array(setting, { maxLength: 2 });
  if (!field) return settings.map((parts) => [parts.reduce(merged, plainBody(api)), 0]);

  const novel = { [field]: [{ role: "user", content: WORD, unheard_of: WORD }] };
  const turn = mostlyTaken(api, [...own.filter(isTurn), ["novel", novel]]);
  const answered = { [field]: [{ role: "assistant", content: WORD }, ...say(WORD)] };
  return fc
    .tuple(settings, fc.array(turn, { maxLength: 3 }), turn)
    .map(([parts, older, newest]) => {
      const body = [...parts, ...older, answered, newest].reduce(merged, plainBody(api));
      return [body, older.length + 1];
    });
}

/** Gives each place its own word. Returns the body, and each word with the keys that lead to it. */
function withWords(template) {
  const words = new Map();
  function fill(value, keys) {
    if (Array.isArray(value)) return value.map((item, index) => fill(item, [...keys, index]));
    if (typeof value === "object") {
      const entries = Object.entries(value).map(([key, each]) => [key, fill(each, [...keys, key])]);
      return Object.fromEntries(entries);
    }
    if (typeof value !== "string" || !value.includes(WORD)) return value;
    const word = `${CUE}${words.size}x`;
    words.set(word, keys);
    return value.replace(WORD, word);
  }
  return [fill(template, []), words];
}

function isExcused(keys, body) {
  const names = keys.filter((key) => typeof key === "string");
  const path = names.join(".");
  const paths = names.map((_, index) => names.slice(0, index + 1).join("."));
  if (paths.some(isHarmless) || names.slice(1).some(isHarmlessKey)) return true;
  return FOR_THE_GATEWAY.test(path) || LABELS.test(path) || isWithheld(keys, body);
}

/** Whether the request itself keeps this text from the model. */
function isWithheld(keys, body) {
  const holders = keys.map((_, depth) => keys.slice(0, depth).reduce((at, key) => at[key], body));
  const isTool =
    keys.includes("tools") || keys.includes("functions") || keys.includes("definition");
  if (isTool && /"allowed_tools"|"replace"/.test(JSON.stringify(body))) return true;
  if (keys[0] === "text" && body.input.some?.(({ text }) => text?.format)) return true;
  return holders.some(
    ({ defer_loading, type, execution, content }) =>
      defer_loading ||
      // Every deferred tool is offered in place of a hosted search.
      (type === "tool_search" && execution !== "client") ||
      // The reasoning itself is sent in place of its summary.
      (type === "reasoning" && content && keys.includes("summary")),
  );
}

test.each([
  ["chat/completions", "vllm"],
  ["completions", "vllm"],
  ["responses", "vllm"],
  ["messages", "vllm"],
  ["messages", "sglang"],
])("on %s, each word reaches %s, or is refused, history or harmless", async (api, kind) => {
  const engine = await startFakeEngine();
  engine.script(CUE, (response) => answerWith(response, [{ content: "ok" }]));
  const gateway = await gatewayForTest({
    models: modelsAt(kind, [engine.url], { healthIntervalMs: 5000 }),
  });
  const lost = new Set();
  const counts = { answered: 0, refused: 0 };

  const requests = fc.sample(requestsFor(api), { seed: SEED, numRuns: REQUEST_COUNT });
  for (const [template, historyLength] of requests) {
    const [body, words] = withWords(template);
    engine.requests.length = 0;
    const response = await gateway.post("alice", body, { path: `/v1/${api}` });
    const reply = await response.text();
    const sent = JSON.stringify(engine.requestsWith(CUE).map((request) => request.body));
    expect([200, 400], reply).toContain(response.status);
    expect(sent).not.toContain("images.example");
    if (response.status === 400) {
      expect(reply + sent).not.toContain(CUE);
      counts.refused++;
      continue;
    }
    counts.answered++;
    const isNamed = response.headers.has("kvfence-ignored-fields");
    for (const [word, keys] of words) {
      const isHistory = keys[0] === CONVERSATION_FIELDS[api] && keys[1] < historyLength;
      if (sent.includes(word) || (isHistory && isNamed)) continue;
      if (!isExcused(keys, body)) lost.add(keys.join("."));
    }
  }
  expect([...lost], `seed ${SEED}`).toEqual([]);
  expect(Math.min(counts.answered, counts.refused)).toBeGreaterThan(REQUEST_COUNT / 10);
});
