import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";
import { onTestFinished } from "vitest";
import { missing } from "./prerequisites.ts";

/** A real Chromium, until the test ends. */
export async function startBrowser(context) {
  const candidates = process.env.PATH.split(delimiter).flatMap((folder) =>
    ["chromium", "chromium-browser", "google-chrome"].map((name) => join(folder, name)),
  );
  const executablePath =
    candidates.find(existsSync) ?? missing(context, "Chromium is not on the PATH");
  const browser = await chromium.launch({ executablePath });
  onTestFinished(() => browser.close());
  return browser;
}

/** Opens a file with no network. */
export function openPage(context, path) {
  return openUrl(context, pathToFileURL(path).href, { offline: true });
}

/** `problems` collects errors and other loads. */
export async function openUrl(context, url, options) {
  const page = await (await startBrowser(context)).newPage(options);
  const problems = [];
  page.on("console", (message) => problems.push(message.text()));
  page.on("request", (request) => request.url() === url || problems.push(request.url()));
  await page.goto(url);
  return { page, problems };
}
