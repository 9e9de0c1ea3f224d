// @module-tag slow
import { expect, onTestFinished, test, vi } from "vitest";
import { visitor } from "../../../testing/admin-pages.ts";
import { approvalOptions, MAIL } from "../../../testing/approvals.ts";
import { keyOf } from "../../../testing/gateway.ts";
import { officeGateway } from "../../../testing/mcp.ts";
import { CALENDAR } from "../../core/calendar.ts";

async function withHeldCall(mcp) {
  const { office, gateway, open } = await officeGateway(approvalOptions({}, mcp));
  const { call } = await open({ session: "a" });
  const send = () => call("office__send", MAIL);
  const first = send();
  const carol = visitor(gateway);
  await carol.post("/approvals/sign-in", { key: keyOf("carol") });
  await expect.poll(async () => (await carol.get("/approvals")).words).toContain("decide 1 call");
  const forms = (await carol.get("/approvals")).markup.matchAll(
    /action="(\/approvals\/decide.*?)"/g,
  );
  const [approve, deny] = Array.from(
    forms,
    ([, path]) =>
      async () =>
        (await carol.post(path.replaceAll("&#38;", "&"))).words,
  );
  return { office, gateway, first, send, approve, deny };
}

test("a second click, and a late denial, say that the call ran", async () => {
  const { office, gateway, send, approve, deny } = await withHeldCall();
  const approved = await approve();
  expect(approved).toMatch(/Approved, and not yet sent.*by carol/);
  expect(approved).not.toContain("changed nothing");
  expect((await send()).text).toBe("Sent.");
  expect(await approve()).toMatch(/Approved, and done.*click changed nothing/);

  expect((await send()).rule).toBe("approval_pending");
  expect(await deny()).toMatch(/Approved, and done.*click changed nothing/);
  expect(office.calls).toHaveLength(1);
  const decisions = gateway.logs.filter(({ action }) => action === "decide");
  expect(decisions.map(({ outcome }) => outcome)).toEqual([
    "ok",
    "approval_refused",
    "approval_refused",
  ]);

  const zoe = visitor(gateway);
  await zoe.post("/approvals/sign-in", { key: keyOf("zoe") });
  const { words } = await zoe.get(`/approvals/outcome?id=${decisions[0].target.id}`);
  expect(words).toContain("No longer on record");
});

test("with the tool server down, the approver learns that the call was not sent", async () => {
  const { office, first, approve } = await withHeldCall({ approvalWaitMs: 60_000 });
  await office.close();
  await approve();
  await first;
  expect(await approve()).toMatch(/Approved, but not sent.*tool server is down.*ECONNREFUSED/);
});

test("a call that waits to be sent says that its server is down, and a late click that it expired", async () => {
  const { office, approve } = await withHeldCall();
  await office.close();
  expect(await approve()).toMatch(/not yet sent.*tool server is down/);
  const calendar = vi.spyOn(CALENDAR, "nowMs").mockReturnValue(Date.now() + 16 * 60_000);
  onTestFinished(() => calendar.mockRestore());
  expect(await approve()).toMatch(/No longer on record.*expired.*click changed nothing/);
});
