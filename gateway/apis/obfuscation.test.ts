import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { limitsSchema } from "../../proto/config/limits.ts";
import { policySchema } from "../../proto/config/policies.ts";
import { GatewayError } from "../core/errors.ts";
import { permissionsOf } from "../identity/policy.ts";
import { Filler } from "./obfuscation.ts";
import { CLIENT_APIS } from "./routes.ts";

const CHAT = "/v1/chat/completions";
const COMPLETIONS = "/v1/completions";
const RESPONSES = "/v1/responses";
const CONVERSATION = { messages: [{ role: "user", content: "Hi" }], input: "Hi" };
const AWKWARD_TOKENS = ['"\\', "}\n\n", "\u0001", "é", "日本語", "🙂", "\ud83d", "語".repeat(10)];
const TOKENS = [...AWKWARD_TOKENS, ...Array.from({ length: 32 }, (_, n) => "x".repeat(n + 1))];
const USAGE = { promptTokens: 5, outputTokens: 1, cachedTokens: 0, reasoningTokens: 0 };
const FINISH = { kind: "finish", reason: "stop", usage: USAGE };

function rendererAt(path, fields) {
  const body = { model: "m", ...(path === COMPLETIONS ? { prompt: "Hi" } : CONVERSATION) };
  const stream_options = { include_usage: true };
  return CLIENT_APIS.get(path).parse({ ...body, stream_options, ...fields }, limitsSchema.parse({}))
    .renderer;
}

function wireOf(path, events, { fields, isFilled = true } = {}) {
  const [renderer, filler] = [rendererAt(path, fields), isFilled ? new Filler() : undefined];
  const framesOf = (event) =>
    event instanceof Error ? renderer.errorFrame(event, filler) : renderer.frames(event, filler);
  return events.map(framesOf).join("");
}

const sizesOf = (...given) =>
  wireOf(...given)
    .split(/(?<=\n\n)/)
    .map((frame) => Buffer.byteLength(frame));
const saying = (texts) => texts.map((text) => ({ kind: "text", text }));

/** Each makes a reply of one shape from a list of tokens. */
const SHAPES = {
  text: saying,
  reasoning: (tokens) => [...tokens.map((text) => ({ kind: "reasoning", text })), ...saying(["a"])],
  refusal: ([text]) => [{ kind: "refusal", text: text.slice(0, 8) }],
  // The second call is held back, and sent whole. Tools' names come from the tokens too.
  calls: (tokens) =>
    [0, 1].flatMap((index) => [
      { kind: "toolCall", index, id: `call_${index}`, name: `t${tokens[0]}`, text: '{"a":"' },
      ...tokens.map((token) => ({
        kind: "toolCall",
        index,
        text: token.replace(/\W/g, "é").slice(0, 16),
      })),
      { kind: "toolCall", index, text: '"}' },
    ]),
};

const longToken = fc.constantFrom(...TOKENS);
const usualToken = fc.constantFrom(...TOKENS.filter((one) => Buffer.byteLength(one) <= 12));
// A long reply may have any tokens, as long as their mean is ordinary.
const tokenLists = fc.oneof(
  fc.array(longToken, { minLength: 1, maxLength: 4 }),
  fc
    .tuple(
      fc.array(longToken, { maxLength: 4 }),
      fc.array(usualToken, { minLength: 1, maxLength: 120, size: "max" }),
    )
    .map((lists) => lists.flat()),
);

describe.each([...CLIENT_APIS.keys()])("%s", (path) => {
  const shapes = path === COMPLETIONS ? ["text"] : Object.keys(SHAPES);

  test.each(shapes)(
    "every frame's size in a reply of %s follows only the count of tokens",
    (shape) => {
      const sizesFor = (tokens, isFilled) =>
        sizesOf(path, [...SHAPES[shape](tokens), FINISH], { isFilled });
      const isAsPlain = (tokens) => {
        const shortest = tokens.map(() => "a");
        expect(sizesFor(tokens, true)).toEqual(sizesFor(shortest, true));
      };
      fc.assert(fc.property(tokenLists, isAsPlain), { numRuns: 60, seed: 1 });
      expect(sizesFor(["abc"], false)).not.toEqual(sizesFor(["a"], false));
    },
  );

  test("a token's frame grows by at most 53 bytes, and is the same wherever it comes", () => {
    const events = saying(Array(150).fill("a"));
    const [filled, plain] = [true, false].map((isFilled) =>
      sizesOf(path, events, { isFilled }).slice(-150),
    );
    expect(new Set(filled).size).toBe(1);
    expect(filled[0] - plain[0]).toBeLessThanOrEqual(53);
  });

  test("after a chunk of several tokens, long and short chunks look the same", () => {
    const events = saying([4, 40, 4, 60, 100, 4, 1000, 900, 4].map((length) => "x".repeat(length)));
    const sizes = sizesOf(path, events).slice(-events.length);
    expect(sizes.map((size) => size - sizes[0] + 32)).toEqual([
      32, 64, 64, 64, 128, 128, 1024, 1024, 128,
    ]);
  });

  test("the counts at the end do not show in its size", () => {
    const usage = {
      promptTokens: 100_000,
      outputTokens: 2000,
      cachedTokens: 9984,
      reasoningTokens: 120,
    };
    const sizesWith = (finish) => sizesOf(path, [...saying(["a"]), finish]);
    expect(sizesWith({ ...FINISH, usage })).toEqual(sizesWith(FINISH));
  });

  test("an error shows neither its message's length nor that of the text before it", () => {
    const sizesWith = (text) =>
      sizesOf(path, [...SHAPES.reasoning([text]), new GatewayError("engine_failed", text)]);
    expect(sizesWith("It failed for a reason.")).toEqual(sizesWith("No."));
  });
});

test.each([
  [CHAT, [{ type: "custom", custom: { name: "run" } }]],
  [RESPONSES, [{ type: "custom", name: "run" }]],
])("on %s, a custom tool's input does not show its tokens' lengths", (path, tools) => {
  const sizesWith = (token) => {
    const pieces = ['{"input":"', ...Array(50).fill(token), '"}'];
    const events = pieces.map((text) => ({
      kind: "toolCall",
      index: 0,
      id: "a",
      name: "run",
      text,
    }));
    return sizesOf(path, [...events, FINISH], { fields: { tools } });
  };
  expect(sizesWith("elephantine")).toEqual(sizesWith("a"));
});

test.each([
  [CHAT, 0, { logprobs: true }],
  [CHAT, 20, { logprobs: true, top_logprobs: 20 }],
  [COMPLETIONS, 0, { logprobs: 0 }],
  [COMPLETIONS, 5, { logprobs: 5 }],
])("frames of %s have one size with %i alternatives", (path, count, fields) => {
  const events = ["a", "日本語", "x".repeat(31), "語".repeat(10)].map((token) => {
    const logprob = token === "a" ? 0 : -0.0000012345678901234567;
    const chosen = { token, logprob, bytes: [...Buffer.from(token)] };
    const top = Array.from({ length: count }, (_, n) => ({
      ...chosen,
      token: token + n.toString(36),
    }));
    return { kind: "text", text: token, logprobs: [{ ...chosen, top }] };
  });
  const sizes = sizesOf(path, [...events, ...saying(["none"])], { fields }).slice(-5);
  expect(new Set(sizes).size).toBe(1);
});

test("compression does not remove the filler", () => {
  const wire = wireOf(CHAT, saying(Array(3000).fill("a")));
  const fillers = wire.match(/(?<="obfuscation":")[^"]*/g);
  expect(new Set(fillers).size).toBe(3000);
  expect(gzipSync(wire).length).toBeGreaterThan(0.74 * fillers.join("").length);
});

test.each([
  [true, false, true],
  [true, undefined, true],
  [undefined, false, undefined],
  [undefined, undefined, undefined],
  [false, false, false],
])("where policies with %s and %s apply, obfuscation is %s", (left, right, both) => {
  const [one, other] = [left, right].map((obfuscation) => policySchema.parse({ obfuscation }));
  const under = (...names) => permissionsOf(names, { one, other }, {}).policy.obfuscation;
  expect([under("one", "other"), under("other", "one")]).toEqual([both, both]);
});
