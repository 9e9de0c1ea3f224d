import { rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { z } from "zod";
import { user } from "../../../testing/gateway.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import {
  ask,
  labellingGateway,
  OFFICE_TOOLS,
  startScriptedModel,
  turn,
} from "../../../testing/sessions.ts";
import { SLOW } from "../../../testing/slow.ts";
import { SYSTEM_CLOCK } from "../../core/clock.ts";
import { FolderRecords } from "../../state/records/folder-records.ts";
import { digestOf, Records } from "../../state/records/records.ts";

const SEARCH = ["search", { q: "the secret" }];
const GOING_ON = [ask(), { role: "assistant", content: "Done." }, ask()];
const as = (name, session, more) => ({ session, fields: { user: name }, ...more });

test.for([undefined, "chat-1"])(
  "in the session %s, a read binds its end user and whoever names none, but no other",
  async (session) => {
    const { ruleOf } = await labellingGateway();
    await ruleOf(["read_mail"], [ask()], as("u1", session));
    expect(await ruleOf(SEARCH, [ask()], as("u1", session))).toBe("release");
    expect(await ruleOf(SEARCH, [ask()], as(undefined, session))).toBe("release");
    expect(await ruleOf(SEARCH, [ask()], as(" ", session))).toBe("release");
    // A conversation cannot go on under a new name.
    expect(await ruleOf(SEARCH, GOING_ON, as("u1-renamed", session))).toBe("release");
    expect(await ruleOf(SEARCH, [ask()], as("u2", session))).toBe("admitted");
    expect(await ruleOf(SEARCH, GOING_ON, as("u2", session))).toBe("admitted");

    await ruleOf(["read_mail"], [ask()], as(undefined, session));
    expect(await ruleOf(SEARCH, GOING_ON, as("u2", session))).toBe("release");
  },
);

test("no name leaves a session that a key binds, or Claude Code's for a new conversation", async () => {
  const keys = [
    user("alice", { policy: "agent" }),
    user("bound", { policy: "agent", session: "s" }),
  ];
  const { ruleOf } = await labellingGateway({}, { keys });
  await ruleOf(["read_mail"], [ask()], as("u1", undefined, { name: "bound" }));
  expect(await ruleOf(SEARCH, [ask()], as("u2", undefined, { name: "bound" }))).toBe("release");

  const claude = (id) =>
    as(JSON.stringify({ device_id: "d", session_id: id }), "project", {
      headers: { "x-claude-code-session-id": id },
    });
  await ruleOf(["read_mail"], [ask()], claude("first-uuid"));
  expect(await ruleOf(SEARCH, [ask()], claude("second-uuid"))).toBe("release");
});

test("a name that is also the agent's session header is still an end user", async () => {
  const { ruleOf } = await labellingGateway();
  const named = (name) => as(name, "project", { headers: { "x-session-affinity": name } });
  await ruleOf(["read_mail"], [ask()], named("u1"));
  expect(await ruleOf(SEARCH, [ask()], named("u1"))).toBe("release");
  expect(await ruleOf(SEARCH, [ask()], named("u2"))).toBe("admitted");
});

test("a session that was stored with no end users opens as it was, and binds them all", async () => {
  const state = scratchFolder();
  const store = new FolderRecords(state);
  const room = { maxCount: 10, whenFull: "evict" };
  const records = new Records(store, { name: "sessions", schema: z.unknown(), room }, SYSTEM_CLOCK);
  const owner = digestOf("user", JSON.stringify([undefined, "acme", "alice"]));
  const labels = {
    private: { sources: [{ id: "mail" }], readers: ["inhouse"] },
    open: { sources: [{ id: "web" }] },
  };
  for (const [session, label] of Object.entries(labels)) {
    const stored = { value: { label }, expiresAtMs: Date.now() + 3600_000 };
    await records.update({ owner, id: digestOf("session", session) }, () => stored);
  }
  store.close();

  const { propose } = await labellingGateway({ endUsers: "require" }, { state });
  for (const name of ["u1", "u2"]) {
    const bound = await propose(SEARCH, GOING_ON, as(name, "private"));
    expect([bound.rule, bound.label]).toEqual(["release", labels.private]);
    const free = await propose(SEARCH, GOING_ON, as(name, "open"));
    expect([free.rule, free.label]).toEqual([undefined, labels.open]);
  }
  await propose(["read_mail"], GOING_ON, as("u1", "open"));
  expect((await propose(SEARCH, GOING_ON, as("u1-renamed", "open"))).rule).toBe("release");
  expect((await propose(SEARCH, GOING_ON, as("u2", "open"))).rule).toBeUndefined();
});

test("a lost store loosens no end user's label, and tightens no newcomer's", async () => {
  const state = scratchFolder();
  const first = await labellingGateway({}, { state });
  await first.ruleOf(["read_mail"], [ask()], as("u1"));
  rmSync(join(state, "records-v1"), { recursive: true });
  const { ruleOf } = await labellingGateway({}, { state });
  expect(await ruleOf(SEARCH, [ask()], as("u2"))).toBe("admitted");
  expect(await ruleOf(SEARCH, GOING_ON, as("u1"))).toBe("release");
  expect(await ruleOf(SEARCH, GOING_ON, as(undefined))).toBe("release");
  expect(await ruleOf(SEARCH, GOING_ON, as("u2"))).toBe("admitted");
});

test("one end user's sessions and sources take no room from another's", async () => {
  const limits = { maxSessionsPerUser: 3, maxLabelNames: 4 };
  const { ruleOf } = await labellingGateway({ endUsers: "require" }, { limits });
  await ruleOf(SEARCH, [ask()], as("u1", "mine"));
  for (const session of "abcdef") await ruleOf(SEARCH, [ask()], as("u2", session));
  expect(await ruleOf(SEARCH, GOING_ON, as("u1", "mine"))).toBe("admitted");

  for (const name of "abcdef") {
    const fields = { user: name, kvfence: { labels: [{ sources: [{ id: name }] }] } };
    expect(await ruleOf(SEARCH, [ask()], { fields })).toBe("admitted");
  }
});

test(
  "a reader's answer steers its own end user's call, however many others are answered",
  SLOW,
  async () => {
    const schema = {
      type: "object",
      properties: { sum: { type: "integer", minimum: 1, maximum: 500 } },
    };
    const pay = { recipient: "inhouse", accepts: [], steering: { amount: { reader: "sum" } } };
    const model = await startScriptedModel();
    const models = { ...model.models, reader: { ...model.models.m, role: "reader" } };
    const policy = {
      endUsers: "require",
      tools: { ...OFFICE_TOOLS, pay },
      reader: { endorsed: [{ schema, tools: ["pay"] }] },
    };
    const own = await labellingGateway(policy, { models }, model);
    async function answer(name, sum) {
      model.willSay(JSON.stringify({ sum }));
      const response_format = { type: "json_schema", json_schema: { name: "a", schema } };
      const fields = { model: "reader", user: name, response_format };
      expect((await turn(own.gateway, [ask()], [], { fields })).status).toBe(200);
    }
    const payment = (name) => own.ruleOf(["pay", { amount: 120 }], [ask()], as(name));

    await answer("u1", 120);
    expect(await payment("u2")).toBe("steering");
    for (let batch = 0; batch < 32; batch++) {
      await Promise.all([..."abcdefgh"].map((letter) => answer(letter + batch, 7)));
    }
    expect([await payment("u1"), await payment("u1")]).toEqual(["admitted", "steering"]);
  },
);
