import { expect, test } from "vitest";
import { folderWorld } from "../../../testing/folder-world.ts";
import { keyOf, user } from "../../../testing/gateway.ts";
import { ask, exchange, labellingGateway, OFFICE_TOOLS } from "../../../testing/sessions.ts";
import { SLOW } from "../../../testing/slow.ts";

const [SEARCH, READ] = [["search"], ["read_mail"]];
const PRIVATE = { sources: [{ id: "mail" }], readers: ["inhouse"] };
const EXAMPLE = [ask("2 + 2?"), { role: "assistant", content: "4" }, ask()];
const NEW = { fields: { kvfence: { newSession: true } } };

async function resumable(...given) {
  const setup = await labellingGateway(...given);
  async function send(path, { name = "alice", endUser, body } = {}) {
    const response = await fetch(`${setup.gateway.url}/v1/sessions/${path}`, {
      method: body ? "POST" : "GET",
      headers: {
        authorization: `Bearer ${keyOf(name)}`,
        "content-type": "application/json",
        ...(endUser && { "kvfence-end-user": endUser }),
      },
      body: JSON.stringify(body),
    });
    return { status: response.status, ...(await response.json()) };
  }
  const fork = (parent, name, options) => send(`${parent}/fork`, { body: { name }, ...options });
  return { ...setup, read: send, fork };
}

test("a new session with an example pair opens clean if its runtime says that it is new", async () => {
  const { ruleOf } = await resumable();
  const header = (value) => ({ headers: { "kvfence-new-session": value } });
  expect(await ruleOf(SEARCH, EXAMPLE, { session: "a" })).toBe("release");
  expect(await ruleOf(SEARCH, EXAMPLE, { session: "b", ...NEW })).toBe("admitted");
  expect(await ruleOf(SEARCH, EXAMPLE, { session: "b" })).toBe("admitted");
  expect(await ruleOf(SEARCH, EXAMPLE, { session: "c", ...header("true") })).toBe("admitted");
  expect(await ruleOf(SEARCH, EXAMPLE, { session: "d", ...header("false") })).toBe("release");
  const fields = { ...NEW.fields, n: 2 };
  expect(await ruleOf(SEARCH, EXAMPLE, { session: "e", fields })).toBe("admitted");
});

test("saying so clears no record, and outweighs no other sign of a past", SLOW, async () => {
  const [, { folder, damage, save, restore }] = folderWorld();
  const first = await resumable({}, { state: folder });
  await first.ruleOf(SEARCH, [ask()], { session: "damaged" });
  damage();
  await first.ruleOf(SEARCH, [ask()], { session: "restored" });
  save();
  restore();
  await first.ruleOf(READ, [ask()], { session: "whole" });

  const { ruleOf, propose } = await resumable({}, { state: folder }, first.model);
  const pasts = {
    damaged: EXAMPLE,
    restored: EXAMPLE,
    whole: EXAMPLE,
    called: [ask(), ...exchange("contacts", "bob", {}, "kvfAbc123")],
    summarised: [ask("Here is the conversation so far: …")],
  };
  for (const [session, messages] of Object.entries(pasts)) {
    expect(await ruleOf(SEARCH, messages, { session, ...NEW }), session).toBe("release");
  }
  const unclear = { headers: { "kvfence-new-session": "yes" } };
  expect((await propose(SEARCH, EXAMPLE, unclear)).status).toBe(400);
});

test("a fork starts with its parent's label, and goes its own way", SLOW, async () => {
  const { ruleOf, read, fork } = await resumable();
  await ruleOf(["contacts"], [ask()], { session: "a/1" });
  expect(await fork("a%2F1", "early")).toMatchObject({ name: "early", isSessionLost: false });
  await ruleOf(READ, [ask()], { session: "a/1" });
  const { label } = await read("a%2F1");
  expect(label).toEqual({ ...PRIVATE, sources: [{ id: "contacts" }, { id: "mail" }] });
  expect((await fork("a%2F1", "late")).label).toEqual(label);
  expect(await ruleOf(SEARCH, EXAMPLE, { session: "late", ...NEW })).toBe("release");
  expect(await ruleOf(SEARCH, EXAMPLE, { session: "early" })).toBe("admitted");
  expect((await fork("early", "late")).label.readers).toEqual(["inhouse"]);

  // To another user, as to anyone who misspells it, the name is that of a lost session.
  expect(await read("early", { name: "bob" })).toMatchObject({ isSessionLost: true });
  expect(await fork("typo", "orphan")).toMatchObject({ isSessionLost: true });
  expect(await ruleOf(SEARCH, [ask()], { session: "orphan" })).toBe("release");
  expect(await ruleOf(SEARCH, [ask()], { session: "typo" })).toBe("admitted");
});

test("a fork takes one end user's label, or everyone's if it names none", SLOW, async () => {
  const { ruleOf, fork, read } = await resumable();
  const as = (user, session) => ({ session, fields: { user } });
  await ruleOf(READ, [ask()], as("u1", "a"));
  await ruleOf(SEARCH, [ask()], as("u2", "a"));
  expect((await read("a", { endUser: "u1" })).label).toEqual(PRIVATE);
  for (const endUser of ["u1", "u2", undefined]) await fork("a", `of-${endUser}`, { endUser });
  expect(await ruleOf(SEARCH, EXAMPLE, as("u1", "of-u1"))).toBe("release");
  expect(await ruleOf(SEARCH, EXAMPLE, as("u2", "of-u2"))).toBe("admitted");
  expect(await ruleOf(SEARCH, [ask()], as("u2", "of-undefined"))).toBe("release");
});

test("a fork is bound by a read that its parent has yet to run", async () => {
  const plain = { recipient: "inhouse", accepts: "any", returns: {} };
  const notes = { store: "notes" };
  const tools = {
    ...OFFICE_TOOLS,
    save: { ...plain, writes: notes },
    load: { ...plain, reads: notes },
  };
  const { ruleOf, fork, read } = await resumable({ tools });
  await ruleOf(["load"], [ask()], { session: "parent" });
  expect((await fork("parent", "child")).label.readers).toBeUndefined();
  await ruleOf(["save"], [ask(), ...exchange("read_mail", "the secret")], { session: "writer" });
  expect((await read("parent")).label).toEqual(PRIVATE);
  expect(await ruleOf(SEARCH, [ask()], { session: "child" })).toBe("release");
});

test("forks made in advance share their parent's count of rejections", async () => {
  const { ruleOf, fork } = await resumable({ rejections: { limit: 2 } });
  await ruleOf(SEARCH, [ask()], { session: "a" });
  for (const child of ["b", "c", "d"]) await fork("a", child);
  for (const session of ["b", "c"]) await ruleOf(["shell"], [ask()], { session });
  for (const session of ["a", "d"]) {
    expect(await ruleOf(SEARCH, [ask()], { session })).toBe("too_many_rejections");
  }
});

test("the routes refuse what is not the caller's to ask, and too much asking", SLOW, async () => {
  const keys = [user("alice", { policy: "agent", session: "mine" }), user("open")];
  const { read, fork } = await resumable({ endUsers: "require" }, { keys });
  const endUser = "u1";
  const replies = [
    await read("mine", { endUser }),
    await read("mine"),
    await read("other", { endUser }),
    await fork("mine", "other", { endUser }),
    await fork("mine", "x".repeat(2000), { endUser }),
    await read("mine", { name: "open" }),
  ];
  expect(replies.map(({ status }) => status)).toEqual([200, 400, 403, 403, 400, 404]);
  let reply;
  for (let count = 0; count < 2000 && reply?.status !== 429; count++) reply = await read("other");
  expect(reply.error.rule).toBe("session_calls");
});
