import fc from "fast-check";
import { expect, test } from "vitest";
import { policySchema } from "../../../proto/config/policies.ts";
import { judgeCall } from "../labels/call-verdict.ts";
import { mayRelease } from "../labels/release-check.ts";
import { buildQuery, fieldIn, slotsOf } from "./queries.ts";

const rule = (recipient, more) => ({ recipient, accepts: "any", returns: {}, ...more });
const RELEASE = { to: "web", schema: { enum: ["pass", "fail"] } };
const takes = (tool) => ({ query: { arguments: { value: { tool } } } });
const TOOLS = {
  run: rule("inhouse", { release: RELEASE }),
  read: rule("inhouse"),
  report: rule("web", takes("run")),
  tell: rule("vendor", takes("run")),
  find: rule("web", takes("read")),
  search: rule("web"),
};
const rulesOf = (...tables) => ({ policies: tables.map((tools) => policySchema.parse({ tools })) });

const label = fc.record({
  sources: fc.constant([]),
  readers: fc.option(fc.subarray(["inhouse", "web", "vendor"]), { nil: undefined }),
});
const result = fc.record({
  tool: fc.constantFrom("run", "read"),
  value: fc.constantFrom("pass", "fail", "secret", 7),
  label,
});

test("nothing goes past its label but the released value, to its one recipient", () => {
  const rules = rulesOf(TOOLS);
  let releasedCount = 0;
  const called = fc.constantFrom("report", "tell", "find", "search");
  const property = fc.property(fc.array(result), called, label, (results, name, sessionLabel) => {
    const kept = {};
    for (const { tool, value, label: seen } of results) {
      for (const slot of slotsOf(rules, tool)) {
        const field = fieldIn(value, seen, slot);
        if (field) kept[slot.key] = field;
      }
    }
    const built = buildQuery(rules, name, kept);
    const call = { name, arguments: JSON.stringify(built?.args ?? { value: "secret" }) };
    const findings = judgeCall(call, rules, { label: sessionLabel, queries: built?.queries });
    if (findings.verdict.rule) return;

    const { recipient, query } = TOOLS[name];
    const isOpen = mayRelease(sessionLabel, [recipient]);
    expect(findings.allowances).toHaveLength(isOpen ? 0 : 1);
    if (query === undefined) return isOpen;
    const isReleased = ({ value }) => name === "report" && RELEASE.schema.enum.includes(value);
    const usable = results
      .filter(({ tool }) => tool === query.arguments.value.tool)
      .filter(
        (each) => isReleased(each) || (name !== "report" && mayRelease(each.label, [recipient])),
      );
    expect(built.args.value).toBe(usable.at(-1).value);
    if (!mayRelease(usable.at(-1).label, [recipient])) releasedCount += 1;
  });
  fc.assert(property, { numRuns: 400 });
  expect(releasedCount).toBeGreaterThan(0);
});

test("each of a caller's policies must release the value, and build the same query", () => {
  const secret = { sources: [], readers: ["inhouse"] };
  function ruleUnder(other) {
    const rules = rulesOf(TOOLS, { ...TOOLS, ...other });
    const slot = slotsOf(rules, "run").find(({ release }) => release);
    const built = buildQuery(rules, "report", { [slot.key]: fieldIn("pass", secret, slot) });
    const call = { name: "report", arguments: JSON.stringify(built.args) };
    return judgeCall(call, rules, { label: secret, queries: built.queries }).verdict.rule;
  }
  const run = rule("inhouse");
  expect(ruleUnder({})).toBeUndefined();
  expect(ruleUnder({ run })).toBe("query");
  expect(ruleUnder({ run, report: rule("web") })).toBe("release");
  expect(ruleUnder({ run, report: rule("web", { query: { arguments: { value: 1 } } }) })).toBe(
    "query",
  );
});

test("a released number is whole and within its bounds", () => {
  const release = { to: "web", schema: { type: "integer", minimum: 0, maximum: 9 } };
  const [slot] = slotsOf(rulesOf({ ...TOOLS, run: rule("inhouse", { release }) }), "run");
  const keptOf = (value) => fieldIn(value, { sources: [], readers: [] }, slot)?.value;
  expect([0, 9, 10, -1, 0.5, "3"].map(keptOf).filter((each) => each !== undefined)).toEqual([0, 9]);
});

test.each([
  [{ "find*": TOOLS.find }, "not a pattern"],
  [{ find: rule("web", takes("re*")) }, "not a pattern"],
  [
    { find: { ...TOOLS.find, recipient: { argument: "u", as: "name", table: {} } } },
    "one recipient",
  ],
  [{ report: rule("web") }, "has this field in its query"],
  [{ run: rule("inhouse", { release: { to: "web", schema: { type: "string" } } }) }, "{ enum }"],
])("a rule that would leave a choice or no bound is refused: %#", (changes, message) => {
  expect(() => rulesOf({ ...TOOLS, ...changes })).toThrow(message);
});
