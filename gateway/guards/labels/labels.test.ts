import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { judgeCall } from "./call-verdict.ts";
import { join, UNRESTRICTED } from "./label.ts";
import { recipientsOf } from "./recipients.ts";
import { isAccepted, mayRelease } from "./release-check.ts";

const names = fc.array(fc.constantFrom("a", "b", "c", "a,b", "__proto__"), { maxLength: 4 });
const maybe = (arbitrary) => fc.option(arbitrary, { nil: undefined });
const source = fc.record({
  id: fc.constantFrom("a", "b", "ab"),
  version: maybe(fc.constantFrom("1", "b")),
});
const label = fc.record({ sources: fc.array(source, { maxLength: 3 }), readers: maybe(names) });
const operation = fc.record({ recipients: names, accepts: fc.oneof(fc.constant("any"), names) });
const holds = (...parts) => fc.assert(fc.property(...parts), { numRuns: 2000, seed: 1 });

function failedCheck(each, { recipients, accepts }) {
  if (!mayRelease(each, recipients)) return "release";
  return isAccepted(each, accepts, true) ? undefined : "evidence";
}

describe("the join", () => {
  test("is associative", () =>
    holds(label, label, label, (a, b, c) => {
      expect(join(join(a, b), c)).toEqual(join(a, join(b, c)));
    }));

  test("is commutative", () =>
    holds(label, label, (a, b) => {
      expect(join(a, b)).toEqual(join(b, a));
    }));

  test("is idempotent, and unchanged by an unrestricted input", () =>
    holds(label, (a) => {
      expect([join(a, a), join(join(a)), join(a, UNRESTRICTED)]).toEqual([
        join(a),
        join(a),
        join(a),
      ]);
    }));

  test("is admitted exactly when each input is, so adding one never lifts a rejection", () => {
    const seen = new Set();
    holds(label, label, operation, (a, b, target) => {
      const [first, second, both] = [a, b, join(a, b)].map((each) => failedCheck(each, target));
      seen.add(both);
      expect(both === undefined).toBe(first === undefined && second === undefined);
    });
    expect(seen).toEqual(new Set([undefined, "release", "evidence"]));
  });
});

describe("a recipient from an argument", () => {
  const table = { "ci.acme.test": "ci", "*.acme.test": "inhouse", "acme.test": "staff" };
  const resolve = (as, args, argument = "to") =>
    recipientsOf({ recipient: { argument, as, table } }, args);

  test.each([
    ["url", "https://CI.acme.test:8443/run?next=//evil.test", ["ci"]],
    ["url", "http://wiki.eu.acme.test.", ["inhouse"]],
    ["url", ["https://ci.acme.test", "https://acme.test/#a@b"], ["ci", "staff"]],
    ["email", "bob+tag@ACME.test", ["staff"]],
    ["name", "acme.test", ["staff"]],
  ])("the %s %j is %j", (as, to, recipients) => expect(resolve(as, { to })).toEqual(recipients));

  test.each([
    ...[
      "https://evilacme.test",
      "https://ci.acme.test.evil.test",
      "https://ci.acme.test@evil.test",
      "https://evil.test\\@ci.acme.test",
      "https://ci.acme.test\\.evil.test",
      "https://evil.test%2f.acme.test",
      "https://ci.acme.test/ https://evil.test",
      "https://ci.acme.test/\nHost: evil.test",
      "https://ci.acme.teſt",
      "https://..acme.test",
      "file://ci.acme.test/etc",
      "ci.acme.test",
      ["https://ci.acme.test", "https://evil.test"],
      [["https://ci.acme.test"]],
      [],
      null,
      { host: "ci.acme.test" },
    ].map((to) => ["url", to]),
    ...[
      "eve@evil.test, bob@acme.test",
      "eve%evil.test@acme.test",
      '"a@acme.test"@evil.test',
      "Bob <bob@acme.test>",
    ].map((to) => ["email", to]),
    ["name", "constructor"],
  ])("the %s %j has none", (as, to) => expect(resolve(as, { to })).toBeUndefined());

  test("every declared argument counts, under its exact name alone", () => {
    const both = ["to", "cc"];
    expect(resolve("email", { to: "a@acme.test", cc: null }, both)).toEqual(["staff"]);
    expect(resolve("email", { to: "a@acme.test", cc: "e@evil.test" }, both)).toBeUndefined();
    expect(resolve("email", { to: "a@acme.test", TO: "e@evil.test" }, both)).toBeUndefined();
  });
});

test("a call must pass every policy's table, and a grant adds nothing", () => {
  const open = { recipient: "web", accepts: "any" };
  const tables = [
    { a: open, b: open, c: open },
    { a: open, b: { ...open, accepts: [] } },
  ];
  const ruleOf = (name, granted) =>
    judgeCall(
      { name, arguments: "{}" },
      { policies: tables.map((tools) => ({ tools })), granted },
      { label: { sources: [{ id: "x" }] } },
    ).verdict.rule;
  expect(["a", "b", "c"].map((name) => ruleOf(name))).toEqual([
    undefined,
    "evidence",
    "unregistered_tool",
  ]);
  expect([ruleOf("a", ["c"]), ruleOf("c", ["c"])]).toEqual([
    "tool_not_granted",
    "unregistered_tool",
  ]);
});
