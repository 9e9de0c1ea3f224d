import fc from "fast-check";
import { expect, test } from "vitest";
import { PrefixBook } from "./prefix-book.ts";
import { startsWith } from "./segments.ts";

const OURS = { id: "ours", kind: "key", tenant: "acme" };
const THEIRS = { id: "theirs", kind: "key", tenant: "acme" };
const REGISTRANT = { model: "m", spec: { identity: { tenant: "acme" } } };

const chat = (messages, tools = []) => ({ kind: "chat", messages, tools });
const said = (content) => chat([{ role: "user", content }]);
const prefixOf = (input, fields = {}) => ({
  id: JSON.stringify([input, fields]),
  input,
  audience: OURS,
  registrant: REGISTRANT,
  ...fields,
});

const texts = fc.string({ unit: fc.constantFrom("a", "b"), maxLength: 3 });
const messages = fc.record({
  role: fc.constantFrom("user", "user", "assistant"),
  content: texts,
  toolCalls: fc.constantFrom(undefined, undefined, [{ id: "1", name: "t", arguments: "{}" }]),
});
const inputs = fc.oneof(
  texts.map((text) => ({ kind: "text", text })),
  fc
    .tuple(fc.array(messages, { minLength: 1, maxLength: 2 }), fc.subarray([{ name: "t" }]))
    .map(([turns, tools]) => chat(turns, tools)),
);

test("as prefixes come and go, a match finds what comparing with each would", () => {
  let matches = 0;
  const steps = fc.array(fc.tuple(inputs, fc.nat(), fc.boolean()), { minLength: 40 });
  fc.assert(
    fc.property(steps, (each) => {
      const book = new PrefixBook();
      for (const [input, index, isOurs] of each) {
        const held = [...book];
        const wanted = held.filter((one) => one.audience === OURS && startsWith(input, one.input));
        const found = book.match({ model: "m", input }, [OURS]);
        expect(wanted).toEqual(expect.arrayContaining(found));
        expect(found).toHaveLength(Math.min(3, wanted.length));
        matches += found.length;
        const removed = index % 3 === 0 && held.length > 0 ? [held[index % held.length]] : [];
        book.apply({ added: [prefixOf(input, isOurs ? {} : { audience: THEIRS })], removed });
      }
      book.apply({ removed: [...book] });
      expect(book.holds(OURS, { model: "m" }) || book.hasApplicationsOf("acme")).toBe(false);
    }),
    { numRuns: 50 },
  );
  expect(matches).toBeGreaterThan(200);
});

test("the three longest match, longest first, and only for their model and adapter", () => {
  const book = new PrefixBook();
  const nested = ["a", "ab", "abc", "abcd"].map((text) => prefixOf(said(text)));
  const tuned = prefixOf(said("abcde"), { adapter: "tuned" });
  book.apply({ added: [...nested, tuned] });
  const match = (target) => book.match({ input: said("abcdef"), ...target }, [OURS]);
  expect(match({ model: "m" })).toEqual(nested.slice(1).reverse());
  expect(match({ model: "m", adapter: "tuned" })).toEqual([tuned]);
  expect(match({ model: "other" })).toEqual([]);
});

test("a match reads no further into a request than the prefixes go", () => {
  const book = new PrefixBook();
  const prefix = prefixOf(said("hello"));
  book.apply({ added: [prefix] });
  const unread = new Proxy({}, { get: () => expect.unreachable() });
  const input = chat([{ role: "user", content: "hello" }, unread], [unread]);
  expect(book.match({ model: "m", input }, [OURS])).toEqual([prefix]);
});
