// @module-tag outside
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import { legibilityOf, startBrowser } from "../../testing/browser.ts";
import { runCli } from "../../testing/cli.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { drawnReports } from "../designs/page.ts";

const SAMPLES = fileURLToPath(
  new URL("../audit/fixtures/samples-v2-padded.jsonl", import.meta.url),
);
const PLAN =
  `plan --sessions 3000000 --tenants 40 --context-tokens 5000 --public-tokens 3500 --turns 4
  --turn-tokens 200 --output-tokens 250 --requests-per-second 20 --kv-bytes-per-token 327680
  --prefill-tps 20000 --decode-tps 2500 --gpus-per-replica 4 --gpu-memory-gib 80 --weights-gib 140
  --gpu-price 2`.split(/\s+/);

/** Made-up figures, with the longest labels at the chart's far end. */
function comparison() {
  const leakOf = (auc) => ({ verdict: auc > 0.6 ? "leak" : "bounded", auc, reasons: [] });
  const designs = [
    ["shared", 1, 1],
    ["padded", 1, 0.55],
    ["tenant+public", 1.05, 1],
    ["user+public", 1.1, 0.52],
    ["session+public", 1.1, 0.53],
    ["tenant", 1.6, 0.98],
    ["user", 2.5, 0.51],
    ["session", 3.6, 0.54],
    ["none", 9, 0.52],
  ].map(([name, cost, auc]) => ({
    ...{ name, prefillTokens: 10_000 * cost, hitRatio: 1 - cost / 9, kvBytes: 2 ** 24 },
    ...{ firstTokenMedianMs: 40, firstTokenP99Ms: 900, requestsPerSecond: 12 },
    leaks: { tenant: leakOf(0.5), user: leakOf(auc), session: leakOf(auc) },
    contention: name === "padded" ? leakOf(0.8) : undefined,
  }));
  const size = { tenants: 2, users: 2, sessions: 2, turns: 3, concurrency: 4 };
  const tokens = { publicTokens: 1024, turnTokens: 64, outputTokens: 32 };
  return {
    ...{ model: "tiny", boundary: "user", recommended: "user+public", designs },
    ...{ workload: { name: "chat", ...size, ...tokens }, confirmations: [], failures: [] },
    audit: { samples: 500, margin: 0.1, promptTokens: 1000 },
  };
}

test("no report has text that is cut off or tiny, on a desk or on a phone", async (context) => {
  const out = scratchFolder();
  await runCli(["audit", "--from", SAMPLES, "--out", out]);
  await runCli([...PLAN, "--out", out]);
  writeFileSync(join(out, "designs.html"), (await drawnReports(comparison()))["designs.html"]);

  const page = await (await startBrowser(context)).newPage({ offline: true });
  for (const name of ["audit", "plan", "designs"]) {
    await page.goto(pathToFileURL(join(out, `${name}.html`)).href);
    for (const width of [1280, 390]) {
      const { cutOff, smallestTextPx } = await legibilityOf(page, width);
      expect.soft(cutOff, `${name} at ${width}`).toEqual([]);
      expect.soft(smallestTextPx, `${name} at ${width}`).toBeGreaterThanOrEqual(11.5);
    }
  }
});
