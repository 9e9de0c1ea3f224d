import fc from "fast-check";
import { expect, test } from "vitest";
import { MarkList } from "./mark-list.ts";

test("a list is an ordered set, before and after it is unpacked", () => {
  // Each of these can also be read across the ends of two others.
  const mark = fc.constantFrom("aaaaaaaa", "aaaabbbb", "bbbbaaaa", "bbbbbbbb");
  const steps = fc.array(fc.tuple(mark, fc.boolean()), { minLength: 60, maxLength: 100 });
  const property = fc.property(steps, (all) => {
    const [list, set] = [new MarkList(), new Set()];
    for (const [each, isAdded] of all) {
      expect(list.has(each)).toBe(set.delete(each));
      if (isAdded) set.add(each);
      list[isAdded ? "putLast" : "delete"](each);
      expect(list.packed).toBe([...set].join(""));
    }
  });
  fc.assert(property, { numRuns: 30, seed: 1 });
});
