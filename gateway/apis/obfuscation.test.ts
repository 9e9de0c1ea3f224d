import { gzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { limitsSchema } from "../../proto/config/limits.ts";
import { policySchema } from "../../proto/config/policies.ts";
import { GatewayError } from "../core/errors.ts";
import { permissionsOf } from "../identity/policy.ts";
import { bucketBytesOf, obfuscated } from "./obfuscation.ts";
import { CLIENT_APIS } from "./routes.ts";

const CHAT = "/v1/chat/completions";
const COMPLETIONS = "/v1/completions";
const INPUT = { messages: [{ role: "user", content: "Hi" }], input: "Hi", prompt: "Hi" };
const AWKWARD_TOKENS = ['"\\', "}\n\n", "\u0001", "é", "日本語", "🙂", "\ud83d"];
const TOKENS = [...AWKWARD_TOKENS, ...Array.from({ length: 128 }, (_, n) => "x".repeat(n + 1))];

function rendererAt(path, fields = {}) {
  const { prompt, ...conversation } = INPUT;
  const body = { model: "m", ...(path === COMPLETIONS ? { prompt } : conversation), ...fields };
  const { renderer, request } = CLIENT_APIS.get(path).parse(body, limitsSchema.parse({}));
  return obfuscated(renderer, bucketBytesOf(request));
}

const sizesIn = (frames) => frames.split(/(?<=\n\n)/).map((frame) => Buffer.byteLength(frame));

function distinctSizes(renderer, events) {
  return [...new Set(sizesIn(events.map((event) => renderer.frames(event)).join("")))];
}

describe.each([...CLIENT_APIS.keys()])("%s", (path) => {
  test.each(["text", "reasoning", "toolCall", "refusal"])("%s deltas have one size", (kind) => {
    const renderer = rendererAt(path);
    const events = TOKENS.map((text) => ({ kind, text, index: 0, id: "call_a", name: "weather" }));
    const frames = events.flatMap((event) => renderer.frames(event).split(/(?<=\n\n)/));
    const deltas = frames.filter((frame) => !/^event: (?!\S+delta\n)/.test(frame));
    expect(deltas.length).toBeGreaterThanOrEqual(TOKENS.length);
    expect(new Set(sizesIn(deltas.join("")))).toEqual(new Set([513]));
  });

  test("a long model name takes no room from the text", () => {
    const renderer = rendererAt(path, { model: "m".repeat(200) });
    renderer.frames({ kind: "reasoning", text: "First" });
    const events = TOKENS.map((text) => ({ kind: "reasoning", text }));
    expect(distinctSizes(renderer, events)).toEqual([712]);
  });

  test("a longer text grows its frame in whole buckets", () => {
    const renderer = rendererAt(path);
    renderer.frames({ kind: "text", text: "First" });
    const events = [600, 700, 1100].map((length) => ({ kind: "text", text: "x".repeat(length) }));
    expect(distinctSizes(renderer, events)).toEqual([2 * 513, 3 * 513]);
  });

  test("an error is filled too", () => {
    const frames = rendererAt(path).errorFrame(new GatewayError("engine_failed", "It failed."));
    expect(frames).toContain("It failed.");
    expect(new Set(sizesIn(frames).map((size) => size % 513))).toEqual(new Set([0]));
  });
});

test.each([
  [CHAT, 0, { logprobs: true }],
  [CHAT, 20, { logprobs: true, top_logprobs: 20 }],
  [COMPLETIONS, 5, { logprobs: 5 }],
])("frames of %s have one size with %i alternatives", (path, count, fields) => {
  const events = ["a", "日本語", "x".repeat(32), "語".repeat(10)].map((token) => {
    const logprob = token === "a" ? 0 : -0.0000012345678901234567;
    const chosen = { token, logprob, bytes: [...Buffer.from(token)] };
    const top = Array.from({ length: count }, (_, n) => ({ ...chosen, token: token + n }));
    return { kind: "text", text: token, logprobs: [{ ...chosen, top }] };
  });
  expect(distinctSizes(rendererAt(path, fields), events)).toEqual([513 + 256 * (count + 1)]);
});

test("a caller cannot inflate frames with a huge model name", () => {
  expect(bucketBytesOf({ model: "m".repeat(100_000) })).toBe(768);
});

test("compression does not remove the filler", () => {
  const renderer = rendererAt(CHAT);
  const frames = TOKENS.map(() => renderer.frames({ kind: "text", text: "a" })).join("");
  const filler = frames.match(/(?<="obfuscation":")[^"]*/g).join("");
  expect(gzipSync(frames).length).toBeGreaterThan(0.74 * filler.length);
});

test("where two policies apply, either can demand it", () => {
  const policies = { on: policySchema.parse({ obfuscation: true }), off: policySchema.parse({}) };
  const isDemanded = (...names) => permissionsOf(names, policies, {}).policy.obfuscation;
  expect(isDemanded("on", "off")).toBe(true);
  expect(isDemanded("off", "on")).toBe(true);
  expect(isDemanded("off", "off")).toBe(false);
});
