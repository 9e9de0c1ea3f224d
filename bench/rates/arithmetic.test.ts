import { expect, test } from "vitest";
import { decodeTpsOf, prefillTpsOf } from "./arithmetic.ts";

const every = (gapMs, fromMs, count) =>
  Array.from({ length: count }, (_, index) => fromMs + index * gapMs);
const reply = (pieceTimesMs, changes = {}) => ({
  promptTokens: 1000,
  cachedTokens: 0,
  outputTokens: pieceTimesMs.length,
  pieceTimesMs,
  endMs: pieceTimesMs.at(-1),
  ...changes,
});

test("prefill is the whole batch's uncached tokens over the time until the last is answered", () => {
  expect(prefillTpsOf([reply([200]), reply([500], { cachedTokens: 100 })])).toBe(3800);
});

test("decode leaves out the time of another's prefill, and the time alone at the end", () => {
  const early = reply([100, 400, 700, ...every(20, 1000, 21)]);
  const late = reply([...every(20, 1000, 21), ...every(5, 1405, 3)]);
  expect(decodeTpsOf([early, late])).toBeCloseTo(100);
});

test("tokens are counted from the usage, where a piece holds several", () => {
  expect(decodeTpsOf([reply(every(100, 0, 11), { outputTokens: 41 })])).toBeCloseTo(40);
});

test("tokens without text at a reply's end do not make it look faster", () => {
  const silentEnd = reply(every(10, 0, 11), { outputTokens: 101, endMs: 1000 });
  expect(decodeTpsOf([silentEnd])).toBeCloseTo(100);
});

test.each([
  ["requests that ran one after the other", [reply(every(10, 0, 20)), reply(every(10, 300, 20))]],
  ["a reply that came all at once", [reply([5, ...every(0, 900, 20)])]],
  ["a reply without text", [reply([], { outputTokens: 20, endMs: 50 })]],
])("there is no decode rate for %s", (_, replies) => {
  expect(decodeTpsOf(replies)).toBeUndefined();
});
