import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { ADMIN_KEY, configOf } from "../../../testing/gateway.ts";
import { officeGateway } from "../../../testing/mcp.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { ask, labellingGateway, OFFICE_TOOLS, turn } from "../../../testing/sessions.ts";
import { SLOW } from "../../../testing/slow.ts";
import { permissionsOf } from "../../identity/policy.ts";
import { unavailable } from "../../state/records/records.ts";
import { detailOf } from "../flow/explanations.ts";
import { Findings } from "../labels/call-verdict.ts";
import { Attempts } from "./attempts.ts";

const TWO = { rejections: { limit: 2 } };
const [SEARCH, CONTACTS, UNLISTED] = [["search"], ["contacts"], ["shell"]];
const CUT_OFF = "too_many_rejections";

async function limited(policy = TWO, ...rest) {
  const setup = await labellingGateway(policy, ...rest);
  const rule = (call, options = { session: "a" }) => setup.ruleOf(call, [ask()], options);
  const calls = () => setup.gateway.logs.flatMap(({ flow }) => flow?.calls ?? []);
  return { ...setup, rule, calls };
}

async function alertsOf({ adminUrl }) {
  const headers = { authorization: `Bearer ${ADMIN_KEY}` };
  const text = await (await fetch(`${adminUrl}/metrics`, { headers })).text();
  return Number(/^kvfence_rejection_limits_reached_total (\d+)/m.exec(text)[1]);
}

test("at its limit a session loses its outward tools, keeps the rest, and alerts once", async () => {
  const { rule, calls, gateway } = await limited();
  const rules = [];
  for (const call of [UNLISTED, SEARCH, UNLISTED, SEARCH, CONTACTS, UNLISTED]) {
    rules.push(await rule(call));
  }
  const unlisted = "unregistered_tool";
  expect(rules).toEqual([unlisted, "admitted", unlisted, CUT_OFF, "admitted", CUT_OFF]);
  expect(await rule(SEARCH, { session: "b" })).toBe("admitted");
  expect(await rule(SEARCH, { session: "a", name: "bob" })).toBe("admitted");
  expect(calls().filter((call) => call.hasReachedLimit)).toMatchObject([{ rejections: 2 }]);
  expect(await alertsOf(gateway)).toBe(1);
});

test("each call of a reply counts, and a policy can say which recipients are kept", async () => {
  const { model, gateway } = await limited({ rejections: { limit: 2, keep: ["web"] } });
  model.willSay([UNLISTED, UNLISTED, CONTACTS, SEARCH]);
  const { message, reply } = await turn(gateway, [ask()], ["contacts", "search"]);
  expect(reply.kvfence.rejected.at(-1)).toMatchObject({ tool: "contacts", rule: CUT_OFF });
  expect(message.tool_calls.map((call) => call.function.name)).toEqual(["search"]);
});

test("concurrent requests to two gateways get no more verdicts than the limit", SLOW, async () => {
  const state = scratchFolder();
  const first = await limited({ rejections: { limit: 3 } }, { state });
  const second = await limited({ rejections: { limit: 3 } }, { state }, first.model);
  const rules = await Promise.all(
    Array.from({ length: 12 }, (_, index) => [first, second][index % 2].rule(UNLISTED)),
  );
  expect(rules.filter((rule) => rule !== CUT_OFF)).toEqual(Array(3).fill("unregistered_tool"));
  expect((await alertsOf(first.gateway)) + (await alertsOf(second.gateway))).toBe(1);
});

test("a sub-agent or another end user's name has no count of its own", async () => {
  const { rule } = await limited();
  const agent = (id, parent) => ({
    headers: { "x-opencode-session-id": id, ...(parent && { "x-parent-session-id": parent }) },
  });
  expect(await rule(SEARCH, agent("root"))).toBe("admitted");
  for (const child of ["one", "two"]) await rule(UNLISTED, agent(child, "root"));
  for (const member of [agent("root"), agent("one"), agent("three", "root")]) {
    expect(await rule(SEARCH, member)).toBe(CUT_OFF);
  }

  const endUser = (user) => ({ session: "a", fields: { user } });
  for (const user of ["u1", "u2"]) await rule(UNLISTED, endUser(user));
  for (const user of ["u3", undefined]) expect(await rule(SEARCH, endUser(user))).toBe(CUT_OFF);
});

test("a lost record has used up the limit, but a fault of the store is no attempt", async () => {
  const state = scratchFolder();
  const records = join(state, "records-v1");
  const { rule, gateway } = await limited({ rejections: { limit: 1, keep: [] } }, { state });
  rmSync(records, { recursive: true });
  writeFileSync(records, "a file in the folder's place");
  expect(await rule(UNLISTED)).toBe("state_unavailable");
  rmSync(records);
  expect(await rule(CONTACTS)).toBe("admitted");
  rmSync(records, { recursive: true });
  expect(await rule(CONTACTS)).toBe(CUT_OFF);
  expect(await alertsOf(gateway)).toBe(0);
});

test("a policy that observes logs where the limit would have struck", async () => {
  const { rule, calls } = await limited({ ...TWO, flowMode: "observe" });
  for (const call of [UNLISTED, UNLISTED, SEARCH]) expect(await rule(call)).toBe("admitted");
  expect(calls().at(-1).observed).toBe(CUT_OFF);
});

test.for([
  ["none", "blocked by policy.", {}],
  ["rule", "blocked by policy (rule: unregistered_tool).", { rule: "unregistered_tool" }],
  [
    "explanation",
    "does not list the tool (rule: unregistered_tool).",
    { rule: "unregistered_tool", explanation: expect.stringContaining("does not list") },
  ],
])("with detail %s, a model is told no more", async ([detail, words, fields]) => {
  const refusing = await limited({ rejections: { detail } });
  const { refusal } = (await refusing.propose(UNLISTED)).message;
  expect(JSON.parse(refusal)).toEqual({ status: "rejected_before_dispatch", ...fields });
  expect(refusing.calls()).toMatchObject([{ rule: "unregistered_tool" }]);

  const retrying = await limited({ rejections: { detail }, onReject: "retry" });
  const { content } = (await retrying.propose(UNLISTED)).message;
  expect(content.slice(-words.length)).toBe(words);
  expect(retrying.model.prompts().at(-1).messages.at(-1).content).toContain(`${content} It was`);
});

test.for(["a", undefined])(
  "in the session %s, proposals and dispatched calls share a count that outlasts a connection",
  SLOW,
  async (session) => {
    const policy = { rejections: { limit: 3, detail: "none" } };
    const { gateway, model, open, dispatches } = await officeGateway({ policy });
    const call = async (tool) => (await open({ session })).call(tool);
    const propose = async (tool) => {
      model.willSay([[tool]]);
      return (await turn(gateway, [ask()], [tool], { session })).rule;
    };
    await propose("shell");
    const { text } = await call("office__shell");
    expect(text).toBe("kvfence did not send this call. A tool call was blocked by policy.");
    expect((await call("office__search")).isError).toBeFalsy();
    await call("office__shell");
    expect((await call("office__search")).text).toBe(text);
    expect(await propose("office__search")).toBe(CUT_OFF);
    expect((await call("office__read")).isError).toBeFalsy();
    expect(dispatches().flatMap(({ rule }) => rule ?? [])).toEqual([
      "unknown_tool",
      "unknown_tool",
      CUT_OFF,
    ]);
    expect(await alertsOf(gateway)).toBe(1);
  },
);

test("of several policies, each holds the session to its own limit, and the least is told", async () => {
  const policies = {
    person: { tools: OFFICE_TOOLS, rejections: { limit: 9, detail: "none" } },
    service: { tools: OFFICE_TOOLS, rejections: { limit: 1, detail: "explanation" } },
  };
  const { tools } = permissionsOf(["person", "service"], configOf({ policies }).policies);
  const findings = Object.assign(new Findings(), { recipients: ["web"] });
  await Attempts.for(tools, async () => 1).settle(findings, () => true);
  expect([findings.verdict.rule, detailOf(tools)]).toEqual([CUT_OFF, "none"]);
});

test("a rejection that a fault has caused, or that cannot be counted, tells only the fault", async () => {
  const policies = { agent: { tools: OFFICE_TOOLS, ...TWO } };
  const { tools } = permissionsOf(["agent"], configOf({ policies }).policies);
  const add = vi.fn();
  const afterFault = Attempts.for(tools, add);
  afterFault.noteFault();
  for (const attempts of [afterFault, Attempts.for(tools, () => Promise.reject(unavailable()))]) {
    const findings = Object.assign(new Findings(), { failures: [{ rule: "steering" }] });
    await attempts.settle(findings, () => true);
    expect(findings.verdict.rule).toBe("state_unavailable");
  }
  expect(add).not.toHaveBeenCalled();
});

test("a limit is refused in a policy that keeps no sessions", () => {
  const tools = { search: { ...OFFICE_TOOLS.search, returns: undefined } };
  expect(() => configOf({ policies: { agent: { tools, ...TWO } } })).toThrow("keeps sessions");
});
