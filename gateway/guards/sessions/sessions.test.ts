import { rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { user } from "../../../testing/gateway.ts";
import { bearer, startIssuer } from "../../../testing/issuer.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { ask, exchange, labellingGateway, OFFICE_TOOLS, turn } from "../../../testing/sessions.ts";
import { SLOW } from "../../../testing/slow.ts";

const SEARCH = ["search", { q: "the secret" }];
const AFTER_MAIL = [ask(), ...exchange("read_mail", "the secret")];
const COMPACTED = [ask("Earlier, we read some things. Go on.")];

test("a result gets its tool's label, joined with what the runtime sends", async () => {
  const { propose, ruleOf } = await labellingGateway();
  const fields = { kvfence: { labels: [{ sources: [{ id: "wiki" }] }] } };
  expect(await propose(SEARCH, AFTER_MAIL, { session: "a", fields })).toMatchObject({
    rule: "release",
    label: { sources: [{ id: "mail" }, { id: "wiki" }], readers: ["inhouse"] },
  });
  const afterContacts = [ask(), ...exchange("contacts", "bob")];
  expect(await ruleOf(SEARCH, afterContacts, { session: "b" })).toBe("admitted");
  expect(await ruleOf(SEARCH, AFTER_MAIL, { name: "open" })).toBe("admitted");
});

test("a result that no listed tool explains is untrusted, whatever the pattern", async () => {
  const silent = { recipient: "inhouse", accepts: "any" };
  const tools = { ...OFFICE_TOOLS, silent, deploy: { recipient: "inhouse", accepts: ["*"] } };
  const { ruleOf } = await labellingGateway({ tools });
  const histories = {
    listed: exchange("contacts", "x"),
    unlisted: exchange("other", "x"),
    silent: exchange("silent", "x"),
    orphan: [exchange("contacts", "x")[0], exchange("read_mail", "x")[1]],
  };
  const rules = [];
  for (const [session, history] of Object.entries(histories)) {
    rules.push(await ruleOf(["deploy"], [ask(), ...history], { session }));
  }
  expect(rules).toEqual(["admitted", "evidence", "evidence", "evidence"]);
});

test.for(["kvfence-session", "x-claude-code-session-id", "session-id", "x-opencode-session-id"])(
  "the label of a session that %s names outlasts its history",
  async (header) => {
    const { ruleOf } = await labellingGateway();
    const under = (id, name) => ({ headers: { [header]: id }, name });
    // No request ever shows the result.
    expect(await ruleOf(["read_mail"], [ask()], under("one"))).toBe("admitted");
    expect(await ruleOf(SEARCH, COMPACTED, under("one"))).toBe("release");
    expect(await ruleOf(SEARCH, COMPACTED, under("two"))).toBe("admitted");
    expect(await ruleOf(SEARCH, COMPACTED, under("one", "bob"))).toBe("admitted");
  },
);

test("an agent's session header leaves the cache domain as it is", async () => {
  const { gateway } = await labellingGateway();
  const messages = [ask("a prompt that is long enough to be cached ".repeat(8))];
  await gateway.chat("alice", messages, {}, { "session-id": "one" });
  const again = await gateway.chat("alice", messages, {}, { "session-id": "two" });
  expect(again.cached).toBe(again.prompt);
});

test("no header leaves a token's session, and with no name the session is the key", async () => {
  const issuer = await startIssuer();
  const corp = { ...issuer.entry, policy: "agent", claims: { session: "sid" } };
  const { ruleOf } = await labellingGateway({}, { issuers: { corp } });
  const as = async (sid, session) => ({ headers: bearer(await issuer.sign({ sid })), session });
  await ruleOf(["read_mail"], [ask()], await as("one", "x"));
  expect(await ruleOf(SEARCH, COMPACTED, await as("one", "y"))).toBe("release");
  expect(await ruleOf(SEARCH, COMPACTED, await as("two", "x"))).toBe("admitted");

  expect(await ruleOf(SEARCH)).toBe("admitted");
  await ruleOf(["read_mail"]);
  expect(await ruleOf(SEARCH)).toBe("release");
});

test("sub-agents with sessions of their own share their root's label, both ways", async () => {
  const { ruleOf } = await labellingGateway();
  const as = (id, parent) => ({
    headers: { "x-opencode-session-id": id, ...(parent && { "x-parent-session-id": parent }) },
  });
  const family = [as("root"), as("child", "root"), as("grandchild", "child")];
  for (const member of family) expect(await ruleOf(SEARCH, [ask()], member)).toBe("admitted");
  await ruleOf(["read_mail"], [ask()], family[2]);
  for (const member of [...family, as("child"), as("sibling", "root")]) {
    expect(await ruleOf(SEARCH, [ask()], member)).toBe("release");
  }
  expect(await ruleOf(SEARCH, [ask()], as("other"))).toBe("admitted");
  expect(await ruleOf(SEARCH, [ask()], as("child", "other"))).toBe("release");
  expect(await ruleOf(SEARCH, [ask()], as("other"))).toBe("release");
});

test.for(["wiped", "expired"])("a session that goes on stays tight once %s", async (fate) => {
  const state = scratchFolder();
  const changes = { state, limits: fate === "expired" ? { sessionTtlMs: 1 } : {} };
  const first = await labellingGateway({}, changes);
  const { message } = await first.propose(["contacts"], [ask()], { session: "calls" });
  await first.propose(SEARCH, AFTER_MAIL, { session: "known" });
  if (fate === "wiped") rmSync(join(state, "records-v1"), { recursive: true });
  else await sleep(5);
  expect(await first.ruleOf(SEARCH, COMPACTED, { session: "known" })).toBe("release");

  // This gateway has never seen them.
  const { ruleOf, gateway, model } = await labellingGateway({}, { state });
  const result = { role: "tool", tool_call_id: message.tool_calls[0].id, content: "bob" };
  const histories = {
    calls: [ask(), message, result],
    spoken: [ask(), { role: "assistant", content: "Done." }, ask()],
    summary: [ask("This session is being continued from a previous conversation. …")],
  };
  // An agent's request for a title looks like a new session's, and must not pass for its start.
  model.willSay("A title");
  expect((await turn(gateway, [ask()], [], { session: "summary" })).label).toEqual({ sources: [] });
  for (const [session, history] of Object.entries(histories)) {
    expect(await ruleOf(SEARCH, history, { session }), session).toBe("release");
  }
  expect(gateway.logs.findLast(({ flow }) => flow).flow.isSessionLost).toBe(true);
});

test("a prefill, a count or talk of a summary does not make a new session a lost one", async () => {
  const { gateway, ruleOf } = await labellingGateway();
  const spoken = [ask(), { role: "assistant", content: "Well," }];
  const options = { path: "/v1/messages/count_tokens", headers: { "kvfence-session": "a" } };
  expect((await gateway.post("alice", { messages: [...spoken, ask()] }, options)).status).toBe(200);
  const asked = [ask("Write a summary of the conversation in Act 1.")];
  expect(await ruleOf(SEARCH, asked, { session: "a" })).toBe("admitted");
  expect(await ruleOf(SEARCH, spoken, { session: "b" })).toBe("admitted");
});

test("a retraction reaches a stored label", SLOW, async () => {
  const { gateway, ruleOf } = await labellingGateway();
  await ruleOf(["contacts"], [ask()], { session: "has" });
  await ruleOf(["read_mail"], [ask()], { session: "lacks" });
  await gateway.admin("retract", { tenant: "acme", source: "contacts" });
  expect(await ruleOf(["read_mail"], COMPACTED, { session: "has" })).toBe("retracted");
  expect(await ruleOf(["contacts"], COMPACTED, { session: "lacks" })).toBe("retracted");
  expect(await ruleOf(["read_mail"], COMPACTED, { session: "lacks" })).toBe("admitted");
});

test("a session's prompts go only to models among its readers", async () => {
  const { model } = await labellingGateway();
  const models = { ...model.models, hosted: { ...model.models.m, recipient: "vendor" } };
  const keys = [user("alice", { policy: "agent" })];
  const { propose } = await labellingGateway({}, { models, keys }, model);
  const options = { session: "a", fields: { model: "hosted" } };
  expect((await propose(["read_mail"], [ask()], options)).status).toBe(200);
  expect(await propose(SEARCH, COMPACTED, options)).toMatchObject({ status: 403, rule: "release" });
});

test("where labels cannot be stored, requests are refused, and others go on", async () => {
  const state = scratchFolder({ "records-v1": "a file in the folder's place" });
  const { propose } = await labellingGateway({}, { state });
  expect(await propose(SEARCH)).toMatchObject({ status: 503, rule: "state_unavailable" });
  expect((await propose(SEARCH, [ask()], { name: "open" })).status).toBe(200);
});
