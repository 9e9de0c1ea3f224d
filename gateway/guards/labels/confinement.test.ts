import fc from "fast-check";
import { expect, test } from "vitest";
import { z } from "zod";
import { policySchema } from "../../../proto/config/policies.ts";
import { approvalOptions, approver, MAIL } from "../../../testing/approvals.ts";
import { flowGateway, labelled } from "../../../testing/flow.ts";
import { bearer, startIssuer } from "../../../testing/issuer.ts";
import { officeGateway, text } from "../../../testing/mcp.ts";
import { ask, turn } from "../../../testing/sessions.ts";
import { grantSchema, permissionsOf } from "../../identity/policy.ts";
import { judgeCall } from "./call-verdict.ts";

const OPEN = { recipient: "web", accepts: "any" };
const ONE_REPO = { repo: { values: ["acme/app"] } };

function judgeUnder(written, grant = {}) {
  const policies = z.record(z.string(), policySchema).parse(written);
  const { tools } = permissionsOf(Object.keys(written), policies, grantSchema.parse(grant));
  return (json, name = "act") =>
    judgeCall({ name, arguments: json }, tools, { label: { sources: [] } });
}
const confinedTo = (confine, policy = {}) => ({ tools: { act: { ...OPEN, confine } }, ...policy });
const withX = (values) => values.map((value) => `{"x":${value}}`);
const withText = (values) => values.map((x) => JSON.stringify({ x }));

test.for([
  [
    { repo_name: { values: ["acme/app", 7] } },
    ['{"repo_name":"acme/app","title":"t"}', '{"repo_name":7}'],
    [
      ...['"acme/App"', '"7"', "null", '["acme/app"]'].map((value) => `{"repo_name":${value}}`),
      ...["REPO_NAME", "repoName", "repo_name[]"].map(
        (key) => `{"repo_name":"acme/app","${key}":"acme/vault"}`,
      ),
      "{}",
    ],
  ],
  [
    { x: { max: 500 } },
    withX(["500", "0", "5e2", "499.90", "1.5E-7"]),
    withX(["501", "-1", '"5"', "[5]", "true", "500.00000000000000001", "-1e-400", "1e400"]),
  ],
  [{ x: { min: -5 } }, withX(["-5", "9007199254740991"]), withX(["-6", "9007199254740993"])],
  [
    { x: { patterns: ["fix/*", "src/**", "*@acme.test", "https://*.acme.test/a"] } },
    withText(["fix/a-1.2", "src/a/b.ts", "pat@acme.test", "https://ci.acme.test/a"]),
    withText([
      ...["fix/", "fix/a/b", "fix/..", "fix/.", "fix/a..main", "fix/a:main", "fix/a b", "fix/*"],
      ...["fix/a\\b", "fix/%2e%2e", "fix/a\n", "fix/\uff0f", "src", "src/../key", "src//a"],
      ...["src/.git/config", "eve@evil.test,pat@acme.test", "-oX@acme.test", "a/fix/b"],
      "https://evil.test#.acme.test/a",
    ]),
  ],
  [
    { x: { values: ["a", "b"], list: true } },
    withX(['"a"', '["a","b"]']),
    withX(["[]", '["a","c"]', '[["a"]]']),
  ],
  [
    { "to.id": { values: [1], optional: true } },
    ["{}", '{"to":{}}', '{"to":{"id":1}}'],
    ['{"to.id":2}', '{"TO":{"id":2}}', '{"to":[{"id":2}]}', '{"to":"{\\"id\\":2}"}'],
  ],
])("%j admits only what it names, in a policy or a token", ([confine, admitted, rejected]) => {
  const judges = {
    confine: judgeUnder({ a: confinedTo(confine) }),
    token_confine: judgeUnder({ a: {} }, { confine: { act: confine } }),
  };
  for (const [rule, judge] of Object.entries(judges)) {
    expect(admitted.filter((json) => judge(json).verdict.rule)).toEqual([]);
    expect(rejected.filter((json) => judge(json).verdict.rule !== rule)).toEqual([]);
  }
});

test("a token's confinement holds under observe, and a policy's is only logged", () => {
  const policies = { a: confinedTo(ONE_REPO, { flowMode: "observe" }) };
  const stray = '{"repo":"acme/vault"}';
  expect(judgeUnder(policies)(stray).verdict).toMatchObject({ observed: "confine" });
  const judge = judgeUnder(policies, { confine: { "a*": ONE_REPO } });
  const calls = [stray, '{"repo":"acme/vault","repo":"acme/app"}', "{repo: 'acme/vault'}"];
  expect(calls.map((json) => judge(json).verdict.rule)).toEqual([
    "token_confine",
    "repeated_key",
    "invalid_arguments",
  ]);
  expect(judge(stray, "Act").verdict.rule).toBe("token_confine");
});

test("a token's confinement is waivable only if every policy's rule says so", () => {
  const isWaivable = (...lists) => {
    const policies = lists.map((waivable) => ({ tools: { act: { ...OPEN, waivable } } }));
    const judge = judgeUnder({ open: {}, ...policies }, { confine: { act: ONE_REPO } });
    return judge("{}").failures[0].isWaivable;
  };
  expect(isWaivable(["token_confine"])).toBe(true);
  expect([isWaivable(), isWaivable(["confine"]), isWaivable(["token_confine"], [])]).not.toContain(
    true,
  );
});

test("no grant takes a failure away from a call", () => {
  const argument = fc.constantFrom("x", "y");
  const value = fc.constantFrom("a", "b", 1, 9);
  const confinement = fc.constantFrom({ values: ["a"] }, { patterns: ["*"] }, { max: 5 });
  const confine = fc.dictionary(argument, confinement, { minKeys: 1 });
  const property = fc.property(
    confine,
    confine,
    fc.dictionary(argument, value),
    (own, act, args) => {
      const policies = { a: { tools: { act: { ...OPEN, confine: own, arguments: [] } } } };
      const [plain, granted] = [{}, { confine: { act } }].map(
        (grant) => judgeUnder(policies, grant)(JSON.stringify(args)).failures,
      );
      expect(granted).toEqual(expect.arrayContaining(plain));
    },
  );
  fc.assert(property, { numRuns: 50 });
});

test("a token confines a model's proposals, and a malformed one is refused", async () => {
  const issuer = await startIssuer();
  const { proposes, send } = await flowGateway({ issuers: { corp: issuer.entry } });
  const sendWith = async (act) =>
    send(labelled(undefined), {
      headers: bearer(await issuer.sign({ kvfence: { confine: { act } } })),
    });
  proposes(["acme/app", "acme/vault"].map((repo) => ["act", JSON.stringify({ repo })]));
  const reply = await sendWith(ONE_REPO);
  expect(reply.json().choices[0].message.tool_calls).toHaveLength(1);
  expect(reply.text).toContain("token_confine");
  expect(reply.text).not.toContain("vault");

  const malformed = [
    ...[{}, "acme/app", { value: ["a"] }, { values: [] }, { values: [2 ** 53] }, { max: "5" }],
    ...[{ max: -1 }, { max: 5, list: true }, { max: 5, values: [9] }, { patterns: ["**/a"] }],
  ];
  for (const act of [null, {}, ...malformed.map((repo) => ({ repo }))]) {
    expect((await sendWith(act)).status, JSON.stringify(act)).toBe(401);
  }
});

test("dispatch judges the text behind a handle, and a query that the gateway builds", async () => {
  const confined = { ...OPEN, confine: { text: { patterns: ["a/*"] } } };
  const { gateway, model, office, open } = await officeGateway({
    tools: { read: ({ name }) => text(name), count: () => text("1"), search: () => text("") },
    rules: {
      office__read: { ...OPEN, returns: {}, handle: { tools: ["office__count"] } },
      office__count: { ...confined, handleArguments: ["text"] },
      office__search: { ...confined, query: { arguments: { text: "b/1" } } },
    },
  });
  const { call } = await open({ session: "s" });
  const rulesFor = async (tool, args) => {
    model.willSay([[tool, args]]);
    const proposed = await turn(gateway, [ask()], [tool], { session: "s" });
    return [proposed.rule, (await call(tool, args)).rule];
  };
  const rulesBehind = async (name) => {
    const { handle } = JSON.parse((await call("office__read", { name })).text);
    return rulesFor("office__count", { text: handle });
  };
  expect(await rulesBehind("a/1")).toEqual([undefined, undefined]);
  expect(await rulesBehind("a/../key")).toEqual([undefined, "confine"]);
  expect(await rulesFor("office__search", {})).toEqual([undefined, "confine"]);
  expect(office.calls.map(({ name }) => name)).toEqual(["read", "count", "read"]);
});

test("at dispatch, a token confines what its holder may call and approve", async () => {
  const issuer = await startIssuer();
  const { gateway, office, open } = await officeGateway({
    ...approvalOptions({ waivable: ["confine", "release"] }),
    issuers: { corp: { ...issuer.entry, policy: "agent" } },
  });
  const headersFor = async (sub, to) =>
    bearer(await issuer.sign({ sub, kvfence: { confine: { "*": { to: { values: [to] } } } } }));
  const { call } = await open({ headers: await headersFor("alice", MAIL.to) });
  expect((await call("office__send", { to: "eve@client.test" })).rule).toBe("token_confine");
  expect((await call("office__send", MAIL)).rule).toBe("approval_pending");
  expect([await approver(gateway).list(), office.calls]).toMatchObject([[{}], []]);

  const shownTo = async (to) => {
    const headers = await headersFor("erin", to);
    return (await (await fetch(`${gateway.adminUrl}/admin/approvals`, { headers })).json()).calls;
  };
  expect([await shownTo(MAIL.to), await shownTo("lee@client.test")]).toMatchObject([[{}], []]);
});
