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

/**
 * What a reader meets at this width: the text that reaches past the screen or past its chart, and
 * the size of the smallest text as it is drawn, which in a scaled chart is not its font's.
 */
export async function legibilityOf(page, width) {
  await page.setViewportSize({ width, height: 800 });
  return page.evaluate(() => {
    for (const details of document.querySelectorAll("details")) details.open = true;
    const found = { cutOff: [], smallestTextPx: Infinity };
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
      const { parentElement: element, data } = texts.currentNode;
      const isShown = element.checkVisibility({ opacityProperty: true });
      if (data.trim() === "" || !isShown) continue;
      const range = document.createRange();
      range.selectNode(texts.currentNode);
      const { left, right } = range.getBoundingClientRect();
      const frame = (element.closest("svg, .scroll") ?? document.body).getBoundingClientRect();
      if (left < frame.left - 1 || right > Math.min(frame.right, innerWidth) + 1)
        found.cutOff.push(data);
      const { a, b } = element.getScreenCTM?.() ?? { a: 1, b: 0 };
      const sizePx = Number.parseFloat(getComputedStyle(element).fontSize) * Math.hypot(a, b);
      found.smallestTextPx = Math.min(found.smallestTextPx, sizePx);
    }
    return found;
  });
}
