// The admin listener's pages, as a browser meets them.
import { join } from "node:path";
import { expect } from "vitest";
import { ADMIN_KEY } from "./gateway.ts";

/** A page's words, without its markup. */
export const wordsOf = (markup) =>
  markup
    .replace(/<style>.*<\/style>/s, "")
    .replace(/<\/?(code|b)>/g, "")
    .replace(/<[^>]+>/g, " ")
    .replace(/&#(\d+);/g, (_, code) => String.fromCharCode(code))
    .replace(/\s+/g, " ");

/** The status page's words: all of them, and those of its red and amber banners. */
export async function readStatus({ adminUrl }) {
  const headers = { authorization: `Bearer ${ADMIN_KEY}` };
  const all = wordsOf(await (await fetch(`${adminUrl}/status`, { headers })).text());
  const [, red = ""] = /Needs attention now(.*?)(Worth a look| Replicas )/.exec(all) ?? [];
  const [, amber = ""] = /Worth a look(.*?) Replicas /.exec(all) ?? [];
  return { all, red, amber };
}

/** Sends what a browser would, with one cookie, and follows redirects. */
export function visitor({ adminUrl }, cookie = "") {
  async function request(path, { headers, ...options } = {}) {
    const response = await fetch(adminUrl + path, {
      headers: { accept: "text/html", origin: adminUrl, cookie: self.cookie, ...headers },
      redirect: "manual",
      ...options,
    });
    self.setCookie = response.headers.get("set-cookie") ?? self.setCookie;
    self.cookie = self.setCookie?.split(";")[0] ?? self.cookie;
    const markup = await response.text();
    if (response.status === 303) return request(response.headers.get("location"));
    return { status: response.status, markup, words: wordsOf(markup) };
  }
  const post = (path, fields, headers) =>
    request(path, { method: "POST", body: new URLSearchParams(fields), headers });
  const self = { cookie, get: request, post };
  return self;
}

/** Signs in with real Chromium. `problems` collects errors, and loads from elsewhere, from then on. */
export async function signIn(context, url, key) {
  const { startBrowser } = await import("./browser.ts");
  const page = await (await startBrowser(context)).newPage();
  await page.goto(url);
  await page.getByLabel("Sign in with").fill(key);
  const problems = [];
  page.on("console", (message) => problems.push(message.text()));
  page.on("request", (request) => request.url().startsWith(url) || problems.push(request.url()));
  await page.getByRole("button", { name: "Sign in" }).click();
  await page.getByRole("button", { name: "Sign out" }).waitFor();
  return { page, problems };
}

/** On a desk and on a phone. It leaves pictures in the folder that `KVFENCE_TEST_PICTURES` names. */
export async function expectReadable(page, name) {
  const { legibilityOf } = await import("./browser.ts");
  for (const width of [1280, 390]) {
    const { cutOff, smallestTextPx } = await legibilityOf(page, width);
    const folder = process.env.KVFENCE_TEST_PICTURES;
    if (folder)
      await page.screenshot({ path: join(folder, `${name}-${width}.png`), fullPage: true });
    expect(cutOff).toEqual([]);
    expect(smallestTextPx).toBeGreaterThanOrEqual(12);
  }
  expect(await page.locator("main [title]").count()).toBe(0);
}
