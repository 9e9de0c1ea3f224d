// @module-tag slow
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { visitor } from "../../../testing/admin-pages.ts";
import { approvalOptions } from "../../../testing/approvals.ts";
import { ADMIN_KEY, configOf, gatewayForTest, keyOf } from "../../../testing/gateway.ts";
import { officeSetup } from "../../../testing/mcp.ts";
import { scratchFolder } from "../../../testing/scratch.ts";
import { CALENDAR } from "../../core/calendar.ts";

async function setUp() {
  const state = scratchFolder();
  const { config } = await officeSetup(approvalOptions());
  const settings = { ...config, state, witness: join(state, "witness.json") };
  return { settings, state, gateway: await gatewayForTest(settings) };
}

test("a sign-in holds on every gateway, opens only its own pages, and ends on all at sign-out", async () => {
  const { settings, state, gateway } = await setUp();
  const other = await gatewayForTest(settings);
  for (const [path, key, wrongKey] of [
    ["/status", ADMIN_KEY, keyOf("carol")],
    ["/approvals", keyOf("carol"), ADMIN_KEY],
  ]) {
    const browser = visitor(gateway);
    expect(await browser.get(path)).toMatchObject({
      status: 401,
      words: expect.stringContaining("Sign in"),
    });
    expect((await browser.post(`${path}/sign-in`, { key: wrongKey })).status).toBe(401);
    expect((await browser.post(`${path}/sign-in`, { key })).words).toContain("Sign out");
    expect(browser.setCookie).toMatch(`; Max-Age=28800; Path=${path}; HttpOnly; SameSite=Lax`);

    const copy = visitor(other, browser.cookie);
    expect((await copy.get(path)).status).toBe(200);
    const ticket = browser.cookie.split("=")[1];
    const cookie = `kvfence_status=${ticket}; kvfence_approvals=${ticket}`;
    for (const closed of ["/status", "/approvals", "/metrics", "/admin/approvals"].filter(
      (each) => each !== path,
    ))
      expect((await visitor(gateway, cookie).get(closed)).status).toBe(401);
    const files = readdirSync(state, { recursive: true, withFileTypes: true }).filter(
      (entry) => entry.isFile() && entry.parentPath.includes("sign-ins"),
    );
    const stored = files
      .map((file) => readFileSync(join(file.parentPath, file.name), "utf8"))
      .join();
    expect(stored).toContain("sealedCredential");
    for (const secret of [key, ticket.slice(33)]) expect(stored).not.toContain(secret);

    expect((await browser.post(`${path}/sign-out`)).status).toBe(401);
    expect((await copy.get(path)).status).toBe(401);
  }
});

test("other sites cannot sign anyone in or out, and a sign-in ends with its key or its time", async () => {
  const { settings, gateway } = await setUp();
  const [carol, dave] = [visitor(gateway), visitor(gateway)];
  const form = { key: keyOf("carol") };
  const foreign = { origin: "http://other.test" };
  expect((await carol.post("/approvals/sign-in", form, foreign)).status).toBe(403);
  expect((await carol.post("/approvals/sign-in", { key: "x".repeat(40_000) })).status).toBe(413);
  await carol.post("/approvals/sign-in", form, {
    origin: "https://proxy.test",
    "sec-fetch-site": "same-origin",
  });
  expect(carol.setCookie).toContain("; Secure");
  expect((await carol.post("/approvals/sign-out", {}, foreign)).status).toBe(403);
  await dave.post("/approvals/sign-in", { key: keyOf("dave") });

  const keys = settings.keys.filter(({ user }) => user !== "dave");
  await gateway.reload(() => configOf({ ...settings, keys }));
  expect((await dave.get("/approvals")).status).toBe(401);
  expect((await carol.get("/approvals")).status).toBe(200);

  const calendar = vi.spyOn(CALENDAR, "nowMs").mockReturnValue(Date.now() + 8 * 3_600_000);
  onTestFinished(() => calendar.mockRestore());
  expect((await carol.get("/approvals")).words).toContain("your sign-in has ended");
});
