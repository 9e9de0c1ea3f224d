import fc from "fast-check";
import { expect, test } from "vitest";
import { CallParser } from "./call-parser.ts";

const CITY = { city: 'a "}" </tool_call> \\' };
const call = (key = "arguments") => JSON.stringify({ name: "weather", [key]: CITY }, null, 1);
const tagged = (json) => `<tool_call>\n${json}\n</tool_call>`;
const PARSED = { name: "weather", arguments: JSON.stringify(CITY) };

function parse(pieces, { isCutOff = false, isConstrained = false } = {}) {
  const parser = new CallParser(["weather", "time"], isConstrained);
  const text = pieces.map((piece) => parser.push(piece)).join("") + parser.flush(isCutOff);
  return { text, calls: parser.calls };
}

function cut(text, places) {
  const edges = [0, ...places.toSorted((left, right) => left - right), text.length];
  return edges.slice(1).map((end, index) => text.slice(edges[index], end));
}

test.each([
  ["a tagged call", tagged(call()), "", 1],
  ["calls among text", `Well <b>.${tagged(call())}\n${tagged(call())}\nOK`, "Well <b>.OK", 2],
  ["a tagged list", tagged(`[${call()}, ${call()}]`), "", 2],
  ["Llama's calls", ` ${call("parameters")}; ${call("parameters")}`, "", 2],
  ["Llama's call with a type", `{"type": "function", ${call("parameters").slice(1)}`, "", 1],
  ["Mistral's list", `[TOOL_CALLS] [${call()}]`, "", 1],
  ["Mistral's list after a special token", `[${call()}, ${call()}]`, "", 2],
])("%s is found however the reply is cut", (_, reply, text, count) => {
  const expected = { text, calls: Array(count).fill(PARSED) };
  expect(parse([...reply])).toEqual(expected);
  fc.assert(
    fc.property(fc.array(fc.nat(reply.length)), (places) => {
      expect(parse(cut(reply, places))).toEqual(expected);
    }),
  );
});

test.each([
  '{"name": "Ada", "arguments": {}}',
  `It is written ${call()}`,
  tagged('{"name": "unknown"}'),
  tagged("{name: weather}"),
  tagged('{"name": "weather", "arguments": 3}'),
  "<tool_call> is a tag, and so is <tool",
  '<tool_call>{"name": "weather"',
  " [1, 2]",
])("what is not a call stays text: %j", (reply) => {
  expect(parse([reply])).toEqual({ text: reply, calls: [] });
  expect(parse([...reply])).toEqual({ text: reply, calls: [] });
});

test("any mix of fragments parses the same whole as in pieces", () => {
  const fragments = ["<tool_call>", "</tool_call>", "[TOOL_CALLS]", call(), ...'<{}[]"; \na'];
  const replies = fc.array(fc.constantFrom(...fragments)).map((parts) => parts.join(""));
  fc.assert(
    fc.property(replies, (reply) => {
      expect(parse([...reply])).toEqual(parse([reply]));
    }),
    { numRuns: 3000 },
  );
});

test("a call that is cut off gives neither text nor a call", () => {
  for (let length = 1; length < call().length; length++) {
    const half = call().slice(0, length);
    expect(parse([half], { isCutOff: true })).toEqual({ text: "", calls: [] });
    expect(parse([`So<tool_call>${half}`], { isCutOff: true })).toEqual({ text: "So", calls: [] });
  }
});

test("a tag inside constrained JSON is text", () => {
  const reply = `["${tagged(call())}`;
  expect(parse([reply], { isConstrained: true })).toEqual({ text: reply, calls: [] });
});
