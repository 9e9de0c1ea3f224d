import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { user } from "../../../testing/gateway.ts";
import { bearer, startIssuer } from "../../../testing/issuer.ts";
import { OFFICE_RULES, officeGateway } from "../../../testing/mcp.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import {
  ask,
  exchange,
  labellingGateway,
  OFFICE_TOOLS,
  startScriptedModel,
  turn,
} from "../../../testing/sessions.ts";

const SCHEMA = { type: "object", properties: { ok: { type: "boolean" } } };
const AS_JSON = {
  response_format: { type: "json_schema", json_schema: { name: "a", schema: SCHEMA } },
};
const PRIVATE = { kvfence: { labels: [{ sources: [{ id: "mail" }], readers: ["inhouse"] }] } };
const SEARCH = ["search", { q: "the secret" }];
const PLANNERS = {
  "assigns labels": { tools: OFFICE_TOOLS },
  "only lists tools": { tools: { search: { recipient: "web", accepts: "any" } } },
};

async function twoKeys(planning, reading = {}, changes = {}) {
  const model = await startScriptedModel();
  const config = {
    models: { ...model.models, hosted: { ...model.models.m, recipient: "vendor" } },
    policies: { planning, reading },
    keys: [
      user("alice", { policy: "planning" }),
      user("reader", { user: "alice", role: "reader", policy: "reading" }),
      user("plain", { user: "alice" }),
      user("bob"),
    ],
    ...changes,
  };
  const setup = await labellingGateway({}, config, model);
  async function read(session, fields, messages = [ask()], name = "reader") {
    model.willSay('{"ok":true}');
    const options = { name, session, fields: { ...AS_JSON, ...fields } };
    return (await turn(setup.gateway, messages, [], options)).rule ?? "answered";
  }
  return { ...setup, read };
}

test.for(Object.keys(PLANNERS))(
  "what the reader reads binds the reader, a plain key, and a planner that %s",
  async (planner) => {
    const { read, ruleOf } = await twoKeys(PLANNERS[planner]);
    const outcomes = async (session) => [
      await ruleOf(SEARCH, [ask()], { session }),
      await read(session, { model: "hosted" }),
      await read(session, { model: "hosted" }, [ask()], "plain"),
      await ruleOf(SEARCH, [ask()], { session, name: "plain" }),
    ];
    expect(await read("a", PRIVATE)).toBe("answered");
    expect(await outcomes("a")).toEqual(["release", "release", "release", "unresolved_recipient"]);
    expect(await outcomes("b")).toEqual(["admitted", "answered", "answered", "admitted"]);
    expect(await ruleOf(SEARCH, [ask()], { session: "a", name: "bob" })).toBe("admitted");
  },
);

test("a reader's own userMessages bind a planner that assigns no labels", async () => {
  const reading = { userMessages: { sources: ["mail"], readers: ["inhouse"] } };
  const { read, ruleOf } = await twoKeys(PLANNERS["only lists tools"], reading);
  expect(await ruleOf(SEARCH, [ask()], { session: "a" })).toBe("admitted");
  await read("a");
  expect(await ruleOf(SEARCH, [ask()], { session: "a" })).toBe("release");
});

test("the planner's reads bind the reader, and the planner's table labels the reader's", async () => {
  const { read, ruleOf } = await twoKeys(PLANNERS["assigns labels"]);
  await ruleOf(["read_mail"], [ask()], { session: "a" });
  expect(await read("a", { model: "hosted" })).toBe("release");
  await read("b", {}, [ask(), ...exchange("read_mail", "the secret")]);
  expect(await ruleOf(SEARCH, [ask()], { session: "b" })).toBe("release");
});

test("a policy that only observes holds no other key back", async () => {
  const { read, ruleOf, gateway } = await twoKeys({ tools: OFFICE_TOOLS, flowMode: "observe" });
  await ruleOf(["read_mail"], [ask()], { session: "a" });
  expect(await read("a", { model: "hosted" })).toBe("answered");
  await expect.poll(() => gateway.logs.findLast(({ flow }) => flow).flow.observed).toBe("release");
});

test("a user's own token is bound by what a service has read for them", async () => {
  const issuer = await startIssuer();
  const corp = { ...issuer.entry, services: { mailer: "planning" } };
  const { ruleOf } = await twoKeys(PLANNERS["assigns labels"], {}, { issuers: { corp } });
  const as = async (session, claims) => ({ session, headers: bearer(await issuer.sign(claims)) });
  await ruleOf(["read_mail"], [ask()], await as("a", { act: { sub: "mailer" } }));
  expect(await ruleOf(SEARCH, [ask()], await as("a", {}))).toBe("unresolved_recipient");
  expect(await ruleOf(SEARCH, [ask()], await as("b", {}))).toBe("admitted");
});

test("at /mcp, a key that assigns no labels is bound too", async () => {
  const search = { recipient: "web", accepts: "any" };
  const { open } = await officeGateway({
    policies: { searching: { tools: { office__search: search } } },
    rules: OFFICE_RULES,
    keys: [
      user("alice", { policy: "agent" }),
      user("other", { user: "alice", policy: "searching" }),
    ],
  });
  const searchIn = async (session) =>
    (await (await open({ name: "other", session })).call("office__search")).rule;
  await (await open({ session: "a" })).call("office__read");
  expect([await searchIn("a"), await searchIn("b")]).toEqual(["release", undefined]);
});

test("where no policy uses labels, a session costs no record and no check", async () => {
  const state = scratchFolder();
  const { read, propose } = await twoKeys({}, { canaries: { a: "abcdefghijklmnop" } }, { state });
  await read("a", PRIVATE);
  const { reply, message } = await propose(SEARCH, [ask()], { session: "a" });
  expect(message.tool_calls).toHaveLength(1);
  expect(reply.kvfence).toBeUndefined();
  // No request waits for the replica's leak record to be written.
  const kinds = () => readdirSync(join(state, "records-v1")).sort();
  await expect.poll(kinds).toEqual(["checks", "leaks"]);
});
