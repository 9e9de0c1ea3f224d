import fc from "fast-check";
import { expect, test } from "vitest";
import { IdCounter } from "./id-counter.ts";

test("it counts a reply's ids, however they are spaced and wherever the chunks are cut", () => {
  const lists = fc.array(fc.nat(200_000), { minLength: 1, maxLength: 200 });
  const separators = fc.constantFrom(",", ", ", ",\r\n\t");
  const isCounted = fc.property(
    lists,
    separators,
    fc.integer({ min: 1, max: 99 }),
    (ids, separator, size) => {
      const reply = Buffer.from(`{"a":1,"tokens":[${ids.join(separator)}],"later":[1,2]}`);
      const counter = new IdCounter();
      for (let at = 0; at < reply.length; at += size) counter.read(reply.subarray(at, at + size));
      expect(counter.count).toBe(ids.length);
    },
  );
  fc.assert(isCounted);
});
