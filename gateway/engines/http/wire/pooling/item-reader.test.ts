import { expect, test } from "vitest";
import { ItemReader } from "./item-reader.ts";

const ITEMS = [{ text: 'é "}]\\', inner: [{ deep: [] }] }, {}, { numbers: [1, -2e-3] }];

test.each([
  [ITEMS, [0, 0, 0]],
  [
    { id: "[{", data: ITEMS, usage: { parts: [{ count: 1 }] } },
    { id: "[{", data: [0, 0, 0], usage: { parts: [{ count: 1 }] } },
  ],
])("items and outline are the same wherever the chunks end (%#)", (value, outline) => {
  const bytes = Buffer.from(JSON.stringify(value, undefined, 1));
  for (let size = 1; size <= bytes.length; size++) {
    const items = [];
    const reader = new ItemReader((item) => items.push(item));
    for (let at = 0; at < bytes.length; at += size) {
      expect(reader.outline).toBeUndefined();
      reader.read(bytes.subarray(at, at + size));
    }
    expect([items, reader.outline]).toEqual([ITEMS, outline]);
  }
});
