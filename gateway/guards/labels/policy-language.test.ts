import { toBase32 } from "@exodus/bytes/base32.js";
import { expect, test } from "vitest";
import { configOf } from "../../../testing/gateway.ts";
import { ask, exchange, labellingGateway } from "../../../testing/sessions.ts";
import { permissionsOf } from "../../identity/policy.ts";
import { flowWarnings } from "../../server/flow-warnings.ts";
import { judgeCall } from "./call-verdict.ts";

const OPEN = { recipient: "web", accepts: "any" };
const CANARY = "Zq7-heron/4711+Xylophone";

function verdictUnder(policies, name, args = {}, facts = {}) {
  const { tools } = permissionsOf(Object.keys(policies), configOf({ policies }).policies);
  const call = { name, arguments: JSON.stringify(args) };
  return judgeCall(call, tools, { label: { sources: [] }, ...facts }).verdict;
}
const verdictOf = (policy, ...rest) => verdictUnder({ a: policy }, ...rest);

test("the exact name wins, then the pattern that spells out most", () => {
  const tools = { "*": OPEN, "mcp__*": OPEN, "mcp__*__get_*": OPEN, mcp__a__get_b: OPEN };
  const keyFor = (name) => verdictOf({ tools, patterns: true }, name).tool;
  expect(["x", "mcp__a__put", "mcp__a__get_c", "mcp__a__get_b"].map(keyFor)).toEqual(
    Object.keys(tools),
  );
});

test("a policy that assigns no labels keeps its meaning", () => {
  const tools = { "get_*": OPEN, deploy: { recipient: "web", accepts: ["ci/*"] } };
  const facts = { label: { sources: [{ id: "ci/main" }] } };
  const rulesUnder = (policy) => [
    verdictOf(policy, "get_a").rule,
    verdictOf(policy, "deploy", {}, facts).rule,
    verdictOf(policy, "deploy", {}, { isUnoffered: true }).rule,
  ];
  expect(rulesUnder({ tools })).toEqual(["unregistered_tool", "evidence", undefined]);
  const labelling = { tools: { ...tools, read: { ...OPEN, returns: {} } } };
  expect(rulesUnder(labelling)).toEqual([undefined, undefined, "tool_not_offered"]);
});

test.for([
  [{ message: { to: [{ address: "Pat@client.test" }, { address: "a@acme.test" }] } }, undefined],
  [{ message: { subject: "hi" } }, undefined],
  [{ message: { to: [{ address: "eve@client.test" }] } }, "release"],
  [{ "message.to.address": "eve@client.test" }, "release"],
  [{ message: { to: [{ address: "a@acme.test" }], bcc: "eve@evil.test" } }, "undeclared_argument"],
  [{ message: '{"to":[{"address":"eve@client.test"}]}' }, "undeclared_argument"],
])("the nested arguments %j give %s", ([args, rule]) => {
  const table = { "pat@client.test": "inhouse", "acme.test": "inhouse", "*": "web" };
  const recipient = { argument: "message.to.address", as: "email", table, default: "inhouse" };
  const tools = { send: { recipient, accepts: "any", arguments: ["message.subject"] } };
  const facts = { label: { sources: [], readers: ["inhouse"] } };
  expect(verdictOf({ tools }, "send", args, facts).rule).toBe(rule);
});

test.for([{ Message: { to: "e" } }, { message: { TO: "e" } }, { message: '{"to":"e"}' }])(
  "%j does not fall to the default recipient",
  (args) => {
    const recipient = { argument: "message.to", as: "name", table: {}, default: "inhouse" };
    const tools = { send: { recipient, accepts: "any" } };
    expect(verdictOf({ tools }, "send", args).rule).toBe("unresolved_recipient");
  },
);

test("a dot is part of a name unless the policy has patterns", () => {
  const recipient = { argument: "req.to", as: "name", table: { "*": "web" } };
  const tools = { send: { recipient, accepts: "any" } };
  const rulesUnder = (patterns) =>
    [{ req: { to: "a" } }, { "req.to": "a", req: "GET" }].map(
      (args) => verdictOf({ tools, patterns }, "send", args).rule,
    );
  expect(rulesUnder(false)).toEqual(["unresolved_recipient", undefined]);
  expect(rulesUnder(true)).toEqual([undefined, "unresolved_recipient"]);
});

test("a required steering argument cannot be left out", () => {
  const steering = { to: { values: ["bob"] }, amount: { values: [5], required: true } };
  const policy = { tools: { pay: { ...OPEN, steering } } };
  expect(verdictOf(policy, "pay", { to: "bob" }).argument).toBe("amount");
  expect(verdictOf(policy, "pay", { amount: 5 }).rule).toBeUndefined();
});

test("a rule that can never match gets a warning", () => {
  const tools = {
    "mcp__a__.*": OPEN,
    read: { ...OPEN, returns: { sources: ["mail"], readers: ["nobody"] } },
    send: {
      ...OPEN,
      accepts: ["ma*", "mial"],
      steering: { to: { from: ["user"], reader: "x", values: ["*@a"] } },
    },
  };
  const policies = { a: { tools }, b: { tools: { "get_*": OPEN } } };
  expect([...flowWarnings(configOf({ policies }))]).toEqual(
    [
      /mcp__a__\.\*/,
      /\*@a/,
      /no model read/,
      /mial/,
      /from user/,
      /no arguments/,
      /reader's x/,
      /plain name/,
    ].map((pattern) => expect.stringMatching(pattern)),
  );
  const hopeless = { send: { ...OPEN, steering: { to: {} } } };
  expect(() => configOf({ policies: { a: { tools: hopeless } } })).toThrow("no value could pass");
  const indexed = { send: { ...OPEN, steering: { "to[0]": { values: ["a"] } } } };
  expect(() => configOf({ policies: { a: { tools: indexed } } })).toThrow("dots between");
});

test("observe lets a call out and logs it, unless another policy enforces", async () => {
  const { gateway, propose } = await labellingGateway({ flowMode: "observe" });
  const { message } = await propose(["search"], [ask(), ...exchange("read_mail", "a secret")]);
  expect(message.tool_calls).toHaveLength(1);
  expect(gateway.logs.findLast(({ flow }) => flow).flow.calls).toMatchObject([
    { outcome: "admitted", tool: "search", observed: "release" },
  ]);
  expect(await gateway.metric("observed_rejections_total", "release")).toBe(1);

  const policies = { a: { tools: {}, flowMode: "observe" }, b: { tools: { x: OPEN } } };
  expect(verdictUnder(policies, "x")).toMatchObject({ rule: undefined });
  expect(verdictUnder(policies, "y")).toMatchObject({ rule: "unregistered_tool" });
});

test("a canary is found in any common encoding, wherever it lies in a longer text", () => {
  const encodings = [
    (text) => text,
    (text) => [...text.toUpperCase()].join(" "),
    (text) => [...text].reverse().join(""),
    (text) => text.replace(CANARY, "Md7-ureba/4711+Klybcubar"),
    encodeURIComponent,
    (text) => Buffer.from(text).toString("hex").replace(/../g, "\\x$&"),
    (text) => toBase32(Buffer.from(text)),
    ...["hex", "base64", "base64url"].map((name) => (text) => Buffer.from(text).toString(name)),
  ];
  const policy = { canaries: { planted: CANARY } };
  for (const encode of encodings) {
    for (let offset = 0; offset < 5; offset++) {
      const ruleOf = (secret) =>
        verdictOf(policy, "a", { url: encode(`${"x".repeat(offset)}${secret} and more`) }).rule;
      expect([ruleOf(CANARY), ruleOf(CANARY.replace("4711", "4712"))]).toEqual([
        "canary",
        undefined,
      ]);
    }
  }
  expect(verdictOf(policy, "a", { a: CANARY.slice(0, 9), b: [CANARY.slice(9)] }).rule).toBe(
    "canary",
  );
});

test("a canary is counted and logged by its name alone", async () => {
  const { gateway, propose } = await labellingGateway({ canaries: { planted: CANARY } });
  expect(await gateway.metric("canaries_total")).toBe(0);
  const { rule, reply } = await propose(["made_up", { q: CANARY }]);
  expect([rule, await gateway.metric("canaries_total")]).toEqual(["canary", 1]);
  expect(gateway.logs.findLast(({ flow }) => flow).flow.calls[0].canary).toBe("planted");
  expect(JSON.stringify([gateway.logs, reply])).not.toContain("heron");
  expect(JSON.stringify(reply)).not.toContain("planted");
});
