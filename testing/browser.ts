import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";
import { onTestFinished } from "vitest";
import { missing } from "./prerequisites.ts";

/** Opens a file in a real Chromium with no network. `problems` collects errors and other loads. */
export async function openPage(context, path) {
  const candidates = process.env.PATH.split(delimiter).flatMap((folder) =>
    ["chromium", "chromium-browser", "google-chrome"].map((name) => join(folder, name)),
  );
  const executablePath =
    candidates.find(existsSync) ?? missing(context, "Chromium is not on the PATH");
  const browser = await chromium.launch({ executablePath });
  onTestFinished(() => browser.close());

  const url = pathToFileURL(path).href;
  const page = await browser.newPage({ offline: true });
  const problems = [];
  page.on("console", (message) => problems.push(message.text()));
  page.on("request", (request) => request.url() === url || problems.push(request.url()));
  await page.goto(url);
  return { page, problems };
}
