// @module-tag slow
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { openPage } from "../../testing/browser.ts";
import { runCliProcess } from "../../testing/cli.ts";
import { OUTSIDE } from "../../testing/prerequisites.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { cheapestKeeping } from "./comparison.ts";

async function jsonOf(flags, ...more) {
  const { stdout, stderr, status } = await runCliProcess([...flags.split(" "), ...more, "--json"]);
  expect(status, stderr).toBe(0);
  return JSON.parse(stdout);
}

test("a trace from a bench run predicts every design's prefill within 5%", async () => {
  const out = scratchFolder();
  const measured = await jsonOf(
    "bench --no-audit --users 2 --turns 3 --public-tokens 512 --output-tokens 40 --out",
    out,
  );
  const plan = await jsonOf(
    "plan --trace",
    join(out, "trace.jsonl"),
    "--bench-result",
    join(out, "designs.json"),
  );
  expect(measured.designs).toHaveLength(9);
  for (const [index, { name, prefillTokens }] of measured.designs.entries()) {
    expect(Math.abs(plan.designs[index].prefillTokens / prefillTokens - 1), name).toBeLessThan(
      0.05,
    );
  }
  const costs = ["shared", "tenant", "user", "session", "none"].map(
    (name) => measured.designs.find((design) => design.name === name).prefillTokens,
  );
  expect(costs).toEqual([...new Set(costs)].sort((left, right) => left - right));
  expect(plan.sizedFor).toEqual(["prefill", "decode"]);
});

test("the report shows what leaks across which boundary, in Chromium", OUTSIDE, async (context) => {
  const out = scratchFolder();
  // With these, chance alone accuses an honest boundary, or leaves it unsettled, a few times in 100,000.
  const audit = "--samples 50 --margin 0.36 --alpha 1e-5 --secret-tokens 100";
  const flags = `bench designs --design tenant user+public ${audit} --public-tokens 256 --users 2 --out`;
  const verdictsOf = ({ designs }) =>
    designs.map(({ leaks }) =>
      Object.values(leaks)
        .map(({ verdict }) => verdict)
        .join(),
    );
  const expected = ["bounded,leak,leak", "bounded,bounded,leak"];
  const result = await jsonOf(flags, out);
  expect([verdictsOf(result), result.recommended]).toEqual([expected, "user+public"]);
  expect(result.audit).toMatchObject({ margin: 0.36, alpha: 1e-5 });
  expect(readFileSync(join(out, "designs.csv"), "utf8")).toMatch(
    /^name,.*userVerdict.*\r\ntenant,.*\r\nuser\+public,/,
  );

  const { page, problems } = await openPage(context, join(out, "designs.html"));
  expect(await page.locator(".banner").innerText()).toContain("keeps users apart is user+public");
  expect(await page.locator("svg:visible text", { hasText: "user+public" }).isVisible()).toBe(true);
  expect(await page.locator("main").innerText()).toContain(`±${result.audit.margin}`);
  expect(problems).toEqual([]);
});

test("the recommendation keeps every wider boundary too, and never rests on padding or doubt", () => {
  const design = (name, prefillTokens, ...verdicts) => ({
    name,
    prefillTokens,
    leaks: Object.fromEntries(
      ["tenant", "user", "session"].map((boundary, index) => [
        boundary,
        { verdict: verdicts[index] ?? "bounded" },
      ]),
    ),
  });
  const designs = [
    design("odd", 1, "leak"),
    design("padded", 2),
    design("unsure", 3, "bounded", "inconclusive"),
    design("safe", 9),
  ];
  expect(["tenant", "user"].map((boundary) => cheapestKeeping(designs, boundary))).toEqual([
    "unsure",
    "safe",
  ]);
  expect(cheapestKeeping(designs.slice(0, 2), "user")).toBeNull();
});
