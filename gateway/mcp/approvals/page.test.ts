// @module-tag outside
import { expect, test } from "vitest";
import { expectReadable, signIn } from "../../../testing/admin-pages.ts";
import { approvalOptions, approver, MAIL } from "../../../testing/approvals.ts";
import { keyOf } from "../../../testing/gateway.ts";
import { serveHttp } from "../../../testing/http-server.ts";
import { officeGateway } from "../../../testing/mcp.ts";

const HOSTILE = {
  ...MAIL,
  body: '</pre><script>document.title="owned"</script><img src=x><button>Approve once</button>',
  file: "report\u202egpj.exe",
  note: "zero\u200bwidth tag\u{e0041} שלום pаypal\nRecipient: inhouse",
};

async function pageWithHeldCall(context) {
  const { gateway, open } = await officeGateway(approvalOptions({ waivable: ["release"] }));
  const { call } = await open({ session: "a" });
  await call("office__read");
  await call("office__send", HOSTILE);
  const { page } = await signIn(context, `${gateway.adminUrl}/approvals`, keyOf("carol"));
  return { gateway, call, page };
}

test("hostile arguments stay text, hidden characters show, and the button approves", async (context) => {
  const { call, page } = await pageWithHeldCall(context);
  await expectReadable(page, "approvals");
  expect(await page.locator("script, img, pre button").count()).toBe(0);
  expect(JSON.parse(await page.locator("pre").innerText())).toEqual(HOSTILE);
  expect(await page.locator("mark").allInnerTexts()).toEqual([
    "\\u202e",
    "\\u200b",
    "\\udb40\\udc41",
    "\\u05e9\\u05dc\\u05d5\\u05dd",
    "а",
  ]);
  expect(await page.locator("dl").innerText()).toMatch(
    /Release check failed.*alice.*\/mcp.*client.*files.*inhouse/s,
  );

  await page.getByRole("button", { name: "Approve once" }).click();
  await page.getByText("Approved, and not yet sent").waitFor();
  await expectReadable(page, "approved");
  expect((await call("office__send", HOSTILE)).text).toBe("Sent.");
  await page.reload();
  await page.getByText("Approved, and done").waitFor();
  await expectReadable(page, "done");
});

test("a page of another origin can neither approve nor frame it, even with the form's token", async (context) => {
  const { gateway, page } = await pageWithHeldCall(context);
  const action = await page
    .locator("section form")
    .first()
    .evaluate((form) => form.action);
  const other = await serveHttp((_request, response) =>
    response
      .writeHead(200, { "content-type": "text/html" })
      .end(
        `<iframe src="${gateway.adminUrl}/approvals"></iframe><form method="post" action="${action}"><button>Win</button></form>`,
      ),
  );
  await page.goto(other.url);
  expect(page.frames()[1].url()).not.toContain("/approvals");
  const [response] = await Promise.all([page.waitForResponse(action), page.click("button")]);
  expect([401, 403]).toContain(response.status());
  await page.getByText("origin_refused").waitFor();

  const headers = {
    authorization: `Basic ${btoa(`me:${keyOf("carol")}`)}`,
    origin: gateway.adminUrl,
  };
  const post = async (url) =>
    (await fetch(url, { method: "POST", headers, redirect: "manual" })).status;
  expect(await post(action.replace(/token=\w+/, "token=0"))).toBe(403);
  expect(await post(`${gateway.adminUrl}/admin/approvals/decide`)).toBe(401);
  expect(await approver(gateway).list()).toHaveLength(1);
  expect(await post(action)).toBe(303);
});
