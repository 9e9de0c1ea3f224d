import { expect, test } from "vitest";
import { approvalOptions, approver, MAIL } from "../../testing/approvals.ts";
import { OFFICE_RULES, officeGateway } from "../../testing/mcp.ts";
import { ask, turn } from "../../testing/sessions.ts";
import { SLOW } from "../../testing/slow.ts";

const as = (name, session) => ({ session, headers: name && { "kvfence-end-user": name } });

async function callsOf(options) {
  const setup = await officeGateway(options);
  const call = async (who, tool, args) => (await setup.open(who)).call(tool, args);
  const ruleOf = async (...given) => (await call(...given)).rule ?? "done";
  return { ...setup, call, ruleOf };
}

test.for([undefined, "chat-1"])(
  "in the session %s, a read binds its end user and whoever names none, but no other",
  async (session) => {
    const { ruleOf, gateway, model } = await callsOf();
    model.willSay("Hello.");
    const labelFor = async (user) =>
      (await turn(gateway, [ask()], [], { session, fields: { user } })).label.readers;
    for (const user of ["u1", "u2"]) await labelFor(user);

    await ruleOf(as("u1", session), "office__read");
    expect(await ruleOf(as("u1", session), "office__search")).toBe("release");
    expect(await ruleOf(as("u2", session), "office__search")).toBe("done");
    expect([await labelFor("u1"), await labelFor("u2")]).toEqual([["inhouse"], undefined]);
    expect(await ruleOf(as(undefined, session), "office__search")).toBe("release");

    // Nothing says whose this result is.
    await ruleOf(as(undefined, session), "office__read");
    expect(await ruleOf(as("u2", session), "office__search")).toBe("release");
    expect(await labelFor("u2")).toEqual(["inhouse"]);
  },
);

test("a policy that requires end users dispatches no call that names none", async () => {
  const { ruleOf } = await callsOf({ policy: { endUsers: "require" } });
  expect(await ruleOf(as(undefined, "a"), "office__search")).toBe("end_user_required");
  expect(await ruleOf(as("u1", "a"), "office__search")).toBe("done");
});

test("what one end user's words vouch for is dispatched for no one else", async () => {
  const send = { recipient: "web", accepts: ["user"], steering: { to: {} }, returns: {} };
  const policy = { userMessages: { sources: ["user"] } };
  const { ruleOf, gateway, model } = await callsOf({ rules: { office__send: send }, policy });
  const name = "mcp__kvfence__office__send";
  model.willSay([[name, { to: "bob" }]]);
  await turn(gateway, [ask("Mail bob.")], [name], { session: "a", fields: { user: "u1" } });
  const rules = [];
  for (const who of ["u2", undefined, "u1"]) {
    rules.push(await ruleOf(as(who, "a"), "office__send", { to: "bob" }));
  }
  expect(rules).toEqual(["steering", "steering", "done"]);
});

test(
  "a handle is its end user's, takes only their room, and goes with their purge",
  SLOW,
  async () => {
    const { call, ruleOf, gateway } = await callsOf({
      rules: {
        office__read: { ...OFFICE_RULES.office__read, handle: { tools: ["*"] } },
        office__count: { ...OFFICE_RULES.office__count, handleArguments: ["text"] },
      },
      mcp: { maxHandles: 10 },
    });
    const handleFor = async (name) =>
      /kvh_\w+/.exec((await call(as(name, "a"), "office__read")).text);
    const use = (name, [text]) => ruleOf(as(name, "a"), "office__count", { text });
    const first = await handleFor("u1");
    expect(await handleFor("u1")).toBeNull();
    const second = await handleFor("u2");
    expect([await use("u1", first), await use("u2", first), await use(undefined, first)]).toEqual([
      "done",
      "unknown_handle",
      "unknown_handle",
    ]);
    await gateway.admin("purge", { tenant: "acme", endUser: "u1" });
    expect([await use("u1", first), await use("u2", second)]).toEqual(["unknown_handle", "done"]);
  },
);

test("an approval is its end user's, and so is the room for held calls", SLOW, async () => {
  const { open, ruleOf, gateway } = await callsOf(approvalOptions());
  const flood = await open(as("u2", "a"));
  for (let index = 0; index < 20; index++) await flood.call("office__send", { ...MAIL, index });
  expect(await ruleOf(as("u2", "a"), "office__send", MAIL)).toBe("approvals_full");

  expect(await ruleOf(as("u1", "a"), "office__send", MAIL)).toBe("approval_pending");
  expect((await approver(gateway).approveNext()).endUser).toBe("u1");
  expect(await ruleOf(as("u3", "a"), "office__send", MAIL)).toBe("approval_pending");
  expect(await ruleOf(as("u1", "a"), "office__send", MAIL)).toBe("done");
});

test.for(["x-openwebui-user-id", "x-litellm-end-user-id"])(
  "%s names an end user as it does on the model's routes",
  async (header) => {
    const { ruleOf, gateway, model } = await callsOf();
    const named = (name) => ({ session: "a", headers: { [header]: name } });
    await ruleOf(named("u1"), "office__read");
    expect(await ruleOf(named("u1"), "office__search")).toBe("release");
    expect(await ruleOf(named("u2"), "office__search")).toBe("done");
    model.willSay("Hello.");
    expect((await turn(gateway, [ask()], [], named("u1"))).label.readers).toEqual(["inhouse"]);
  },
);
