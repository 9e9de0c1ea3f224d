import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { approvalOptions, approver, MAIL } from "../../../testing/approvals.ts";
import { runCli } from "../../../testing/cli.ts";
import { ADMIN_KEY, configOf, keyOf } from "../../../testing/gateway.ts";
import { officeGateway, pinned, startToolServer } from "../../../testing/mcp.ts";
import { ask, exchange, turn } from "../../../testing/sessions.ts";
import { SLOW } from "../../../testing/slow.ts";

async function heldGateway(send, mcp) {
  const setup = await officeGateway(approvalOptions(send, mcp));
  const { call } = await setup.open({ session: "a" });
  const sent = () => setup.office.calls.filter(({ name }) => name === "send");
  const sendRule = async (args = MAIL) => (await call("office__send", args)).rule;
  return { ...setup, call, sent, sendRule, carol: approver(setup.gateway) };
}

test("a held call goes ahead once when it is approved, also for a client that asks again", async () => {
  const { open, carol, sendRule, sent, dispatches, office, gateway } = await heldGateway();
  expect([await sendRule(), await sendRule()]).toEqual(Array(2).fill("approval_pending"));
  expect(await carol.list()).toMatchObject([
    {
      tool: "office__send",
      user: "alice",
      origin: office.url,
      recipients: ["client"],
      arguments: MAIL,
      checks: ["approval"],
    },
  ]);
  const { id } = await carol.approveNext();
  const reordered = { body: MAIL.body, to: MAIL.to };
  expect((await (await open({ session: "a" })).call("office__send", reordered)).text).toBe("Sent.");
  expect(dispatches()).toMatchObject([
    { outcome: "held" },
    {},
    { outcome: "done", approval: id, approver: "carol" },
  ]);
  expect(gateway.logs.find(({ action }) => action === "decide").target).toMatchObject({
    id,
    approver: "carol",
  });

  expect(await sendRule()).toBe("approval_pending");
  const [again] = await carol.list();
  expect(again.lastSentAt).toBeDefined();
  expect([await carol.decide(id), await carol.decide(again.id, "deny")]).toEqual([409, 200]);
  expect(await sendRule()).toBe("approval_denied");
  await (await open({ session: "a" })).call("office__search");
  expect(await sendRule()).toBe("approval_denied");
  expect(sent()).toHaveLength(1);
});

test("a client that is still waiting gets its result", SLOW, async () => {
  const { call, carol } = await heldGateway({}, { approvalWaitMs: 600_000 });
  const [result] = await Promise.all([call("office__send", MAIL), carol.approveNext()]);
  expect(result.text).toBe("Sent.");
});

const CHANGES = {
  argument: () => ({ ...MAIL, body: "The figures!" }),
  async recipient({ gateway, config }) {
    config.policies.agent.tools.office__send.recipient = "other";
    gateway.reload(() => configOf(config));
  },
  async origin({ gateway, config }) {
    const mcpServers = { office: { url: (await startToolServer()).url } };
    const mcp = { ...config.mcp, lockFile: await pinned(mcpServers) };
    gateway.reload(() => configOf({ ...config, mcpServers, mcp }));
  },
  label: async ({ call }) => void (await call("office__search")),
  session: async (setup) => void Object.assign(setup, await setup.open({ session: "b" })),
};

test.for(Object.keys(CHANGES))("an approval is void after a change of %s", async (change) => {
  const setup = await heldGateway();
  await setup.sendRule();
  await setup.carol.approveNext();
  const args = (await CHANGES[change](setup)) ?? MAIL;
  expect((await setup.call("office__send", args)).rule).toBe("approval_pending");
  expect(setup.sent()).toEqual([]);
});

test("a call is checked again at dispatch, for its label and for its approver", SLOW, async () => {
  const { call, carol, sent, gateway, config } = await heldGateway({}, { approvalWaitMs: 600_000 });
  const waiting = call("office__send", MAIL);
  await expect.poll(carol.list).toHaveLength(1);
  await call("office__search");
  await carol.approveNext();
  expect((await waiting).rule).toBe("approval_void");

  const second = call("office__send", MAIL);
  await carol.approveNext();
  const keys = config.keys.filter(({ user }) => user !== "carol");
  gateway.reload(() => configOf({ ...config, keys }));
  expect((await second).rule).toBe("approval_void");
  expect(sent()).toEqual([]);
});

test("an approval expires", SLOW, async () => {
  const { carol, sendRule } = await heldGateway({}, { approvalTtlMs: 3000 });
  await expect
    .poll(async () => {
      await sendRule();
      return carol.decide((await carol.list())[0]?.id);
    })
    .toBe(200);
  await sleep(3000);
  expect(await sendRule()).toBe("approval_pending");
});

test("only the named check is waived, and only within the approver's authority", SLOW, async () => {
  const { call, open, gateway, carol, sendRule } = await heldGateway({
    approval: false,
    waivable: ["release"],
    accepts: ["files"],
  });
  expect(await sendRule()).toBeUndefined();
  await call("office__read");
  expect(await sendRule()).toBe("approval_pending");
  const [{ id, checks }] = await carol.list();
  expect(checks).toEqual(["release"]);

  // The agent's own key, a clerk who may waive nothing, another tenant's officer, and a mere caller.
  const others = ["alice", "dave", "zoe", "open"].map((name) => approver(gateway, name));
  expect(await Promise.all(others.map((other) => other.decide(id)))).toEqual([409, 409, 409, 401]);
  expect(await Promise.all(others.map((other) => other.list()))).toEqual([[], [], [], undefined]);
  const headers = { authorization: `Bearer ${ADMIN_KEY}` };
  expect((await fetch(`${gateway.adminUrl}/admin/approvals`, { headers })).status).toBe(401);

  await carol.decide(id);
  expect(await sendRule()).toBeUndefined();
  const labels = JSON.stringify([{ sources: [{ id: "web" }] }]);
  const tainted = await open({ session: "a", headers: { "kvfence-labels": labels } });
  expect((await tainted.call("office__send", MAIL)).rule).toBe("evidence");
});

test("a clerk decides only for the recipients in their authority", async () => {
  const { gateway, sendRule } = await heldGateway();
  await sendRule();
  await sendRule({ ...MAIL, to: "eve@evil.test" });
  expect(await approver(gateway, "dave").list()).toMatchObject([{ recipients: ["client"] }]);
});

test(
  "the notice of a held call does not change the label that its approval binds",
  SLOW,
  async () => {
    const { call, carol, model, gateway, sendRule } = await heldGateway({ returns: undefined });
    const { text } = await call("office__send", MAIL);
    await carol.approveNext();
    const name = "mcp__kvfence__office__send";
    model.willSay([[name, MAIL]]);
    await turn(gateway, [ask("I approve."), ...exchange(name, text)], [name], { session: "a" });
    expect(await sendRule()).toBeUndefined();
  },
);

test("a check that a proposal failed still holds the call in a session of another name", async () => {
  const { model, gateway, sendRule } = await heldGateway({
    approval: false,
    waivable: ["release"],
  });
  expect(await sendRule()).toBeUndefined();
  model.willSay([["office__send", MAIL]]);
  const history = [ask(), ...exchange("office__read", "A secret.")];
  expect((await turn(gateway, history, ["office__send"], { session: "b" })).rule).toBeUndefined();
  expect(await sendRule()).toBe("approval_pending");
});

test("one agent cannot hold more than twenty calls", async () => {
  const { sendRule } = await heldGateway();
  for (let count = 0; count < 20; count++) await sendRule({ ...MAIL, count });
  expect(await sendRule()).toBe("approvals_full");
  expect(await sendRule({ ...MAIL, count: 0 })).toBe("approval_pending");
});

test("the command lists and approves", SLOW, async () => {
  const { gateway, sendRule } = await heldGateway();
  const args = { ...MAIL, body: "\u001b[2J\u009b\u202egnp.exe" };
  await sendRule(args);
  const run = (...words) =>
    runCli(["approvals", ...words, "--url", gateway.adminUrl], {
      KVFENCE_APPROVER_KEY: keyOf("carol"),
    });
  const { stdout } = await run("list");
  expect(stdout).toContain(String.raw`|   "body": "\u001b[2J\u009b\u202egnp.exe"`);
  const [, id] = /Id +(\w+)/.exec(stdout);
  expect([(await run("approve", id)).status, (await run("approve", id)).status]).toEqual([0, 1]);
  expect(await sendRule(args)).toBeUndefined();
});
