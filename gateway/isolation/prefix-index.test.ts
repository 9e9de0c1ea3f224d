import fc from "fast-check";
import { expect, test } from "vitest";
import { PrefixIndex } from "./prefix-index.ts";

test("finds what a search of every entry finds", () => {
  const text = fc.string({ unit: fc.constantFrom("a", "b", "é"), minLength: 1, maxLength: 6 });
  fc.assert(
    fc.property(fc.array(text, { maxLength: 40, size: "max" }), text, (texts, query) => {
      const index = new PrefixIndex(new Map(texts.map((entry) => [entry, entry])));
      const matches = texts.filter((entry) => query.startsWith(entry));
      expect(index.longestPrefixOf(query)).toBe(matches.sort().at(-1));
    }),
    { seed: 1, numRuns: 2000 },
  );
});
