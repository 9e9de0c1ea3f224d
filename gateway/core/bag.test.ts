import { expect, test } from "vitest";
import { Bag } from "./bag.ts";

test("members leave in any order, twice, or during a pass, and the rest stay", () => {
  const items = Array.from({ length: 5 }, (_, id) => ({ id }));
  const bag = new Bag();
  for (const item of items) bag.add(item);
  for (const id of [4, 1, 1]) bag.delete(items[id]);

  const seen = [];
  for (const item of bag) {
    seen.push(item.id);
    bag.delete(item);
  }
  expect([seen.sort(), bag.size]).toEqual([[0, 2, 3], 0]);
});
