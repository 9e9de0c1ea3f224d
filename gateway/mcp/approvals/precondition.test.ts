// @module-tag slow
import { expect, test } from "vitest";
import { approvalOptions, approver } from "../../../testing/approvals.ts";
import { configOf } from "../../../testing/gateway.ts";
import { officeGateway, text } from "../../../testing/mcp.ts";
import { factsOf } from "./held-call.ts";

const MERGE = { branch: "fix" };
const precondition = {
  tool: "office__branch",
  arguments: { remote: "origin" },
  argumentsFrom: { name: "branch" },
  path: "head.sha",
};
const headAt = (sha) => text(JSON.stringify({ head: { sha }, askedAt: Math.random() }));

async function repository({ reader, mcp } = {}) {
  const repo = { answer: headAt("c0ffee") };
  const options = approvalOptions({ recipient: "inhouse", precondition }, mcp);
  options.rules.office__branch = { recipient: "inhouse", accepts: "any", returns: {}, ...reader };
  const tools = {
    branch: () => repo.answer,
    send: () => text("Merged."),
    read: () => text("A secret."),
    search: () => text("No results."),
  };
  const setup = await officeGateway({ ...options, tools });
  const { call } = await setup.open({ session: "a" });
  const merge = async (args = MERGE) => {
    const { rule, text: said } = await call("office__send", args);
    expect(said).not.toContain("c0ffee");
    return rule ?? said;
  };
  const callsOf = (tool) => setup.office.calls.filter(({ name }) => name === tool);
  return { ...setup, repo, call, merge, callsOf, carol: approver(setup.gateway) };
}

test("the approver sees the field, and the call is sent only while it is unchanged", async () => {
  const { repo, merge, carol, callsOf, gateway, dispatches } = await repository();
  await merge();
  expect(factsOf(await carol.approveNext())).toContainEqual([
    "Sent only if",
    'head.sha of office__branch {"name":"fix","remote":"origin"} is still "c0ffee"',
  ]);
  repo.answer = headAt("decaf");
  expect(await merge()).toBe("approval_pending");
  await carol.approveNext();
  repo.answer = { content: [], structuredContent: { head: { sha: "decaf" }, other: 1 } };
  expect(await merge()).toBe("Merged.");
  expect(callsOf("send")).toHaveLength(1);
  expect(dispatches().at(-1)).toMatchObject({ tool: "office__send", outcome: "done" });
  expect(JSON.stringify(gateway.logs)).not.toContain("c0ffee");
});

test("a change or a failure while the call waits voids its approval", async () => {
  const { repo, merge, carol, callsOf } = await repository({ mcp: { approvalWaitMs: 600_000 } });
  for (const [answer, rule] of [
    [headAt("decaf"), "precondition_changed"],
    [{ ...headAt("c0ffee"), isError: true }, "precondition_unreadable"],
  ]) {
    repo.answer = headAt("c0ffee");
    const waiting = merge();
    await expect.poll(carol.list).toHaveLength(1);
    repo.answer = answer;
    await carol.approveNext();
    expect(await waiting).toBe(rule);
  }
  expect(callsOf("send")).toEqual([]);
});

test("nothing is held without a value that can be compared and shown", async () => {
  const { repo, merge, carol } = await repository();
  for (const args of [{}, { ...MERGE, Branch: "main" }]) {
    expect(await merge(args)).toBe("precondition_unreadable");
  }
  for (const answer of [
    text("c0ffee"),
    ...[undefined, null, 2 ** 60, "x".repeat(5000)].map(headAt),
  ]) {
    repo.answer = answer;
    expect(await merge()).toBe("precondition_unreadable");
  }
  expect(await carol.list()).toEqual([]);
});

test("the reading must pass the release check", async () => {
  const { call, merge, callsOf } = await repository({
    reader: { recipient: "web", waivable: ["release"] },
  });
  expect(await merge()).toBe("approval_pending");
  await call("office__read");
  expect(await merge({ branch: "A secret." })).toBe("precondition_refused");
  expect(callsOf("branch")).toHaveLength(1);
});

test("the session takes the reading's label, and the approval is for that label", async () => {
  const returns = { sources: ["git"], readers: ["inhouse"] };
  const { call, merge, carol } = await repository({ reader: { returns } });
  expect((await call("office__search")).rule).toBeUndefined();
  await merge();
  expect((await call("office__search")).rule).toBe("release");
  await carol.approveNext();
  expect(await merge()).toBe("Merged.");
});

test("a precondition needs a held tool, and a reader that the policy lists", () => {
  const tools = { office__send: { recipient: "web", accepts: "any", precondition } };
  expect(() => configOf({ policies: { default: { tools } } })).toThrow(
    /add approval or waivable.*lists no such tool/s,
  );
});
