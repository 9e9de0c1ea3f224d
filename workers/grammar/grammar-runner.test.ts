import { afterAll, expect, onTestFinished, test, vi } from "vitest";
import { CallParser } from "../tools/call-parser.ts";
import { GrammarRunner } from "./grammar-runner.ts";
import { allows } from "./token-mask.ts";

const BYTES = Array.from({ length: 256 }, (_, byte) => String.fromCharCode(byte));
const WORDS = ["", "abc", 'c"', '"ab'];
const END = BYTES.length;
const vocabulary = { tokenBytes: [...BYTES, ...WORDS], endTokens: [END], suppressedTokens: [] };
const runner = new GrammarRunner(vocabulary);
afterAll(() => runner.destroy());

let nextId = 0;
const shapeOf = (schema) => ({ schema: JSON.stringify(schema), tools: [] });
const maskAfter = (shape, text, id = nextId++, on = runner) =>
  on.nextMask({ id, shape, outputTokens: [...Buffer.from(text)] });

async function admits(shape, text) {
  const id = nextId++;
  const tokens = [...Buffer.from(text), END];
  for (const [index, token] of tokens.entries()) {
    const mask = await runner.nextMask({ id, shape, outputTokens: tokens.slice(0, index) });
    if (!allows(mask, token)) return false;
  }
  return true;
}

const string = (bounds) => ({ type: "string", ...bounds });
const object = (properties) => ({ type: "object", properties, required: Object.keys(properties) });
const SAFE = Number.MAX_SAFE_INTEGER;

test.each([
  [string({ minLength: 2, maxLength: 3 }), ['"ab"', '"é\\n語"'], ['"a"', '"abcd"', '"a\tb"']],
  [{ type: ["string", "null"], maxLength: 1 }, ["null", '""', '"a"'], ['"ab"']],
  [{ anyOf: [string({ maxLength: 1 }), string({ minLength: 3 })] }, ['"a"'], ['"ab"']],
  [string({ pattern: "^a.+$" }), ['"abc"'], ['"a"b"', '"b"']],
  [{ type: "number", minimum: 0, maximum: 1 }, ["0", "0.95", "1", "1.0"], ["1.5", "-0.1", "0."]],
  [
    { type: "number", exclusiveMinimum: 0.29, maximum: 12.5 },
    ["0.3", "12"],
    ["0.29", "12.51", "0"],
  ],
  [
    { type: "integer", minimum: -15, exclusiveMaximum: 230 },
    ["-15", "0", "229"],
    ["-16", "230", "07"],
  ],
  [
    { type: "integer", minimum: -SAFE, maximum: SAFE },
    ["-42", "12345678901"],
    ["9".repeat(16), "1.5"],
  ],
  [
    { ...object({ a: string({ maxLength: 1 }) }), type: ["object", "null"] },
    ["null", '{"a": "b"}'],
    ['{"a": "bc"}'],
  ],
  [{ type: "object", required: ["a"] }, ['{"a": 1}'], ["{}"]],
  [{ type: "array", items: [{ type: "null" }, { type: "boolean" }] }, ["[null, true]"], ["[true]"]],
  [
    { type: "object", propertyNames: string(), additionalProperties: { type: "null" } },
    ['{"a": null}'],
    ['{"a": 1}'],
  ],
  [
    object({ a: string({ maxLength: 1 }), next: { anyOf: [{ $ref: "#" }, { type: "null" }] } }),
    ['{"a": "x", "next": {"a": "y", "next": null}}'],
    ['{"a": "x", "next": {"a": "yy", "next": null}}'],
  ],
])("%j admits what is valid, and no more", async (schema, valid, invalid) => {
  for (const text of valid) expect(await admits(shapeOf(schema), text), text).toBe(true);
  for (const text of invalid) expect(await admits(shapeOf(schema), text), text).toBe(false);
});

test("a token of several characters cannot carry a string past its length", async () => {
  const shape = shapeOf(string({ minLength: 2, maxLength: 4 }));
  const wordsAfter = async (text) => {
    const mask = await maskAfter(shape, text);
    return WORDS.filter((_, index) => allows(mask, END + index));
  };
  expect(await wordsAfter('"')).toEqual(["abc"]);
  expect(await wordsAfter('"a')).toEqual(["abc", 'c"']);
  expect(await wordsAfter('"ab')).toEqual(['c"']);
  expect(await wordsAfter('"abcd')).toEqual([]);
});

const withDefinition = (type) =>
  JSON.stringify({ ...object({ a: { $ref: "#/$defs/x" } }), $defs: { x: { type } } });

test.each([
  ["tagged", '<tool_call>{"name": "f", "arguments": {"a": null}}</tool_call>'],
  ["bare", '{"name": "f", "parameters": {"a": null}}'],
  ["list", '[{"name": "f", "arguments": {"a": null}}]'],
])("a format and a %s call each keep their own definitions", async (callSyntax, call) => {
  const tools = [{ name: "f", parameters: withDefinition("null") }];
  const shape = { schema: withDefinition("boolean"), tools, callSyntax, maxCalls: 2 };
  expect(await admits(shape, '{"a": true}')).toBe(true);
  expect(await admits(shape, '{"a": null}')).toBe(false);
  expect(await admits(shape, call)).toBe(true);
  expect(await admits(shape, call.replace("null", "true"))).toBe(false);

  const parser = new CallParser(["f"], true);
  expect(parser.push(call) + parser.flush(false)).toBe("");
  expect(parser.calls).toEqual([{ name: "f", arguments: '{"a":null}' }]);
});

test("a schema that outlasts the deadline is refused, and another reply goes on", async () => {
  // Enough tokens that each state of a counted repeat is costly.
  const words = Array.from({ length: 50_000 }, (_, index) => `${index.toString(36)} word`);
  const hurried = new GrammarRunner({ ...vocabulary, tokenBytes: [...BYTES, "", ...words] });
  onTestFinished(() => hurried.destroy());
  // So that a busy machine cannot make the short schema late too.
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => vi.useRealTimers());
  const fields = Array.from({ length: 1000 }, (_, n) => [n, string({ pattern: `^.{1,99}${n}$` })]);
  const costly = shapeOf(object(Object.fromEntries(fields)));
  const short = shapeOf(string({ maxLength: 2 }));

  expect(allows(await maskAfter(short, '"a', 1, hurried), 0x62)).toBe(true);
  const runaway = maskAfter(costly, "", 2, hurried);
  vi.advanceTimersByTime(10_000);
  await expect(runaway).rejects.toThrow("too much time");
  const mask = await maskAfter(short, '"ab', 1, hurried);
  expect([allows(mask, 0x62), allows(mask, 0x22)]).toEqual([false, true]);
});
