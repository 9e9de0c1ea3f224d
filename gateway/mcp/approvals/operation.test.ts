// @module-tag slow
import { expect, test } from "vitest";
import { visitor } from "../../../testing/admin-pages.ts";
import { approvalOptions, approver, MAIL } from "../../../testing/approvals.ts";
import { keyOf, user } from "../../../testing/gateway.ts";
import { connect, officeGateway, text } from "../../../testing/mcp.ts";
import { connectStateless } from "../../../testing/mcp-stateless.ts";

async function heldGateway({ rule, mcp, send = () => text("Sent.") } = {}) {
  const options = approvalOptions(rule, mcp);
  options.keys.push(user("bob", { policy: "agent" }));
  const tools = { send, read: () => text("A secret.") };
  const setup = await officeGateway({ ...options, tools });
  async function as(given, open = connect) {
    const { client, call } = await open(setup.gateway, { session: "a", ...given });
    async function mail(id, args = MAIL) {
      const _meta = { "kvfence/operation": id };
      const { content } = await client.callTool({ name: "office__send", arguments: args, _meta });
      return /\(rule: (\w+)\)/.exec(content[0].text)?.[1] ?? content[0].text;
    }
    return { mail, call };
  }
  const sent = () => setup.office.calls.filter(({ name }) => name === "send");
  return { ...setup, ...(await as()), as, sent, carol: approver(setup.gateway) };
}

test("an approval is for one id, whose retry is told that it ran", async () => {
  const { mail, call, carol, sent } = await heldGateway();
  expect(await mail("one")).toBe("approval_pending");
  expect((await carol.approveNext()).operationId).toBe("one");
  expect([await mail("two"), await mail(undefined)]).toEqual(Array(2).fill("approval_pending"));
  expect(await mail("one", { ...MAIL, body: "Other." })).toBe("operation_mismatch");
  expect([await mail("one"), await mail("one")]).toEqual(["Sent.", "operation_done"]);
  expect(await mail("one", { ...MAIL, body: "Other." })).toBe("operation_mismatch");

  await mail("three");
  const third = (await carol.list()).find(({ operationId }) => operationId === "three");
  expect(third.lastSentAt).toBeDefined();
  // The release check would reject the call by now, which would say nothing of the first run.
  await call("office__read");
  expect(await mail("one")).toBe("operation_done");
  expect(sent()).toHaveLength(1);
});

test("an id belongs to its caller and end user, and names one session's call", async () => {
  const { mail, as, carol } = await heldGateway();
  await mail("one");
  await carol.approveNext();
  await mail("one");
  expect(await (await as({}, connectStateless)).mail("one")).toBe("operation_done");
  const others = [{}, { name: "bob" }, { headers: { "kvfence-end-user": "u" } }, { session: "b" }];
  const rules = [];
  for (const other of others) rules.push(await (await as(other)).mail("one"));
  expect(rules).toEqual([
    "operation_done",
    "approval_pending",
    "approval_pending",
    "operation_mismatch",
  ]);
});

test("retries that wait beside the first run learn its end", async () => {
  let finish;
  const send = () => new Promise((resolve) => (finish = resolve));
  const { mail, carol, sent } = await heldGateway({ send, mcp: { approvalWaitMs: 600_000 } });
  const early = [mail("one"), mail("one")];
  await carol.approveNext();
  await expect.poll(sent).toHaveLength(1);
  const late = mail("one");
  finish({ ...text("Bounced."), isError: true });
  expect((await Promise.all([...early, late])).sort()).toEqual([
    "Bounced.",
    "operation_failed",
    "operation_failed",
  ]);
  expect(sent()).toHaveLength(1);
});

test("a retry is told that the first is running, and later that it got no answer", async () => {
  const send = () => new Promise(() => {});
  const { call, carol, sent } = await heldGateway({ send, rule: { operationArgument: "id" } });
  const mail = async (options) => (await call("office__send", { ...MAIL, id: 7 }, options)).rule;
  await mail();
  await carol.approveNext();
  const patience = new AbortController();
  const first = mail({ signal: patience.signal }).catch(() => {});
  await expect.poll(sent).toHaveLength(1);
  expect(await mail()).toBe("operation_running");
  patience.abort();
  await first;
  await expect.poll(mail).toBe("operation_unknown");
  expect(sent()).toHaveLength(1);
});

test("an id is bounded, escaped on the page, and kept out of the log", async () => {
  const { mail, gateway } = await heldGateway();
  for (const id of ["", "x".repeat(129), 1.5, null, ["one"]]) {
    expect(await mail(id)).toBe("invalid_operation");
  }
  expect(await mail("<b>wombat\u202e")).toBe("approval_pending");
  const carol = visitor(gateway);
  await carol.post("/approvals/sign-in", { key: keyOf("carol") });
  const { markup } = await carol.get("/approvals");
  expect(markup).toContain(String.raw`wombat\u202e`);
  expect(markup).not.toContain("<b>wombat");
  expect(JSON.stringify(gateway.logs)).not.toContain("wombat");
});
