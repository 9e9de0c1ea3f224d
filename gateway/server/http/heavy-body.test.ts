// @module-tag slow
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { expect, test } from "vitest";
import { limitsSchema } from "../../../proto/config/limits.ts";
import { times } from "../../../testing/load.ts";
import { textPlaces } from "../../apis/text-places.ts";
import { Cancellation } from "../../core/cancellation.ts";
import { outlineIfLight, parseHeavyBody } from "./heavy-body.ts";
import { parseBody } from "./json-body.ts";

const LIMITS = limitsSchema.parse({});
const listOf = (count, item) => `[${Array(count).fill(item)}]`;
const membersOf = (count) => times(count, (index) => `"k${index}":${index}`).join();

function parseOnThread(text, turnToParse = () => {}, add = () => {}) {
  const bytes = Buffer.alloc(Buffer.byteLength(text), text);
  const parseHeavy = (_, { onThread, build }) => onThread().then(build);
  const permit = { parseHeavy, turnToParse, add };
  return { bytes, json: parseHeavyBody(bytes, LIMITS, permit, new Cancellation()) };
}

test("a body that is parsed on a thread and built in slices is what a plain parse gives", async () => {
  const many = listOf(12_000, "-0");
  const text = `{"z":1e999,"__proto__":{"__proto__":${many},${membersOf(12_000)},"7":[]},
    "nested":[[],[${many},"\\ud800",${many}],{}],"long":"${"é\\n".repeat(2000)}\\ud800","z":[1e999,-1e999]}`;
  let stepCount = 0;
  const { bytes, json } = parseOnThread(text, () => void stepCount++);
  const { body } = await json;

  const plain = JSON.parse(text);
  expect(JSON.stringify(body)).toBe(JSON.stringify(plain));
  expect([body.z, body.nested[1][2][11_999]]).toEqual([[Infinity, -Infinity], -0]);
  expect(Object.getPrototypeOf(body)).toBe(Object.prototype);
  expect(stepCount).toBe(5);
  // They were moved, and not copied.
  expect(bytes).toHaveLength(0);
});

test.each([
  ["too many keys", `{${membersOf(20_001)}}`],
  ["too many values", `{"list":${listOf(200_001, 0)}}`],
  ["too deep a list", `{"deep":${"[".repeat(50_000)}${"]".repeat(50_000)}}`],
  ["no object", listOf(50_000, 0)],
  ["no end", `{"list":${listOf(50_000, 0)}`],
])("a body with %s is refused on a thread as it would be here", async (_, text) => {
  expect(outlineIfLight(Buffer.from(text), LIMITS)).toBeUndefined();
  const errorOf = async (work) => work().catch((error) => [error.message, { ...error }]);
  const expected = await errorOf(async () => parseBody(Buffer.from(text), LIMITS));
  expect(expected[1].code).toMatch(/^invalid/);
  expect(await errorOf(() => parseOnThread(text).json)).toEqual(expected);
});

test.each([
  ["empty objects", listOf(199_000, "{}")],
  ["low indexes", listOf(99_000, '{"30":0}')],
  ["high indexes", listOf(20_000, '{"1000":0}')],
])("a body of %s keeps at most three times the bytes that it counts for", async (_, list) => {
  setFlagsFromString("--expose-gc");
  const collect = runInNewContext("gc");
  const heapBytes = () => collect() ?? process.memoryUsage().heapUsed;
  const text = `{"list":${list}}`;
  let [countedBytes, countedHereBytes] = [text.length, text.length];
  const beforeBytes = heapBytes();
  const { body } = await parseOnThread(text, undefined, (bytes) => (countedBytes += bytes)).json;
  expect(heapBytes() - beforeBytes).toBeLessThan(3 * countedBytes);

  const account = { add: (bytes) => (countedHereBytes += bytes) };
  expect(parseBody(Buffer.from(text), LIMITS, undefined, account).body.list).toHaveLength(
    body.list.length,
  );
  expect(countedHereBytes).toBe(countedBytes);
});

test("an ordinary conversation stays on the event loop", () => {
  const messages = listOf(1000, `{"role":"user","content":"${"word ".repeat(80)}"}`);
  expect(outlineIfLight(Buffer.from(`{"messages":${messages}}`), LIMITS)).toBeDefined();
});

test("half of a surrogate pair stays in the text, and is replaced in what an engine gets", async () => {
  const filler = "a".repeat(2000);
  const json = await parseOnThread(`{"text":"${filler}\\ud83d"}`).json;
  const { text } = json.keeping(textPlaces("text")).body;
  expect([`${text}`, `${text.wellFormedJson}`]).toEqual([`${filler}\ud83d`, `${filler}\\ufffd`]);
});
