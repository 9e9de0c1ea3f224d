import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { seededRandom } from "../../../proto/support/seeded-random.ts";
import { openPage } from "../../../testing/browser.ts";
import { runCli } from "../../../testing/cli.ts";
import { ADMIN_KEY, gatewayForTest, say, user } from "../../../testing/gateway.ts";
import { OUTSIDE } from "../../../testing/prerequisites.ts";
import { scratchFolder } from "../../../testing/scratch.ts";

const NAME = 'a <b> & "c"\u0007';

/**
 * Made-up samples of an honest server, whose own hits are faster by `gainMs`. The comparisons in
 * `unrun` have no trials.
 */
function samplesFile({ gainMs = 50, margin = 0.1, hasControl = true, unrun = [] }) {
  const random = seededRandom(1);
  const comparisons = [
    { kind: "control", boundary: "the victim", trialsPerArm: 100, margin },
    { kind: "boundary", boundary: NAME, trialsPerArm: 500, margin },
    ...unrun.map((kind) => ({ kind, boundary: NAME, trialsPerArm: 50, margin })),
  ].slice(hasControl ? 0 : 1);
  const header = { format: "kvfence-audit-samples", version: 2, timeUnit: "ms", comparisons };
  const lines = [{ ...header, replicas: 1, expectsPadding: false }];
  for (let pair = hasControl ? 0 : 100; pair < 600; pair++) {
    const isControl = pair < 100;
    const comparison = Number(hasControl && !isControl);
    for (const arm of ["hit", "miss"]) {
      const hits = Number(isControl && arm === "hit");
      const values = { time_to_first_byte: 100 + random() - hits * gainMs, "reply.cached": hits };
      lines.push({ comparison, arm, pair, values });
    }
  }
  const text = lines.map((line) => JSON.stringify(line)).join("\n");
  return join(scratchFolder({ samples: text }), "samples");
}

const PASSES = [
  ["a full pass", {}, /^Bounded: no leak/, "bounded", ["", ""]],
  ["a wide margin", { margin: 0.3 }, /^Smoke test only/, "inconclusive", ["skipped", "skipped"]],
  ["a control on counters alone", { gainMs: 0 }, /^Bounded in part/, "inconclusive", ["error", ""]],
  ["no control", { hasControl: false }, /no control to show/, "inconclusive", ["error", "error"]],
  [
    "an experiment that never ran",
    { unrun: ["contention"] },
    /^Bounded in part.*experiment was inconclusive/,
    "inconclusive",
    ["", "", "error"],
  ],
];

test.each(PASSES)(
  "%s exits 0, and says how much it shows",
  async (_, samples, headline, colour) => {
    const flags = ["audit", "--from", samplesFile(samples)];
    const { status, stdout } = await runCli(flags);
    expect([status, stdout.trim().split("\n").at(-1)]).toEqual([
      0,
      expect.stringMatching(headline),
    ]);
    expect(stdout).toContain(`up to ${samples.margin ? 80 : 60} times in 100`);
    expect(JSON.parse((await runCli([...flags, "--json"])).stdout)).toMatchObject({
      verdict: "bounded",
      isFullPass: colour === "bounded",
    });
  },
);

test.for(PASSES)(
  "%s is green only if it is full, on the page and in JUnit",
  OUTSIDE,
  async ([, samples, headline, colour, outcomes], context) => {
    const out = scratchFolder();
    const junit = join(out, "ci", "results.xml");
    await runCli(["audit", "--from", samplesFile(samples), "--out", out, "--junit", junit]);
    const { page, problems } = await openPage(context, join(out, "audit.html"));
    expect(await page.locator(`.banner.${colour}`).innerText()).toMatch(headline);
    if (samples.margin) expect(await page.locator(".bounded").count()).toBe(0);
    expect(await page.locator(".banner .bounded").count()).toBe(outcomes[0] === "" ? 1 : 0);

    const cases = await page.evaluate(
      (xml) => {
        const parsed = new DOMParser().parseFromString(xml, "text/xml");
        return [...parsed.querySelectorAll("testcase, parsererror")].map((one) => [
          one.getAttribute("name"),
          one.firstElementChild?.tagName ?? "",
        ]);
      },
      readFileSync(junit, "utf8"),
    );
    expect(cases).toEqual([
      ['a <b> & "c" : timing', outcomes[0]],
      ['a <b> & "c" : counters', outcomes[1]],
      ...outcomes.slice(2).map((outcome) => [expect.stringMatching(/^Contention/), outcome]),
    ]);
    expect(problems).toEqual([]);
  },
);

test("one page has the record, the load and doctor's table", OUTSIDE, async (context) => {
  const config = JSON.stringify({
    models: { m: { engine: "embedded", source: "tiny", threads: 1 } },
    keys: [user("alice"), user("bob")],
  });
  const configPath = join(scratchFolder({ config }), "config");
  const doctor = await runCli(["doctor", "--config", configPath, "--json"]);
  const out = scratchFolder({ "doctor.json": doctor.stdout });
  const gateway = await gatewayForTest();
  const audit = runCli(
    [
      ...`audit --url ${gateway.url} --samples 30 --prompt-tokens 100`.split(" "),
      ...["--config", configPath, "--doctor", join(out, "doctor.json"), "--out", out],
      ...["--metrics-url", `${gateway.adminUrl}/metrics`],
    ],
    { KVFENCE_METRICS_KEY: ADMIN_KEY },
  );
  await expect.poll(() => gateway.metric("requests_total")).toBeGreaterThan(0);
  await Promise.all([1, 2, 3].map(() => gateway.chat("zoe", say("Meanwhile."))));
  await audit;

  const { page, problems } = await openPage(context, join(out, "audit.html"));
  const text = await page.locator("main").innerText();
  for (const fact of [
    createHash("sha256").update(config).digest("hex"),
    "tenant acme, user bob, policy default; differs from the victim in key",
    "The server finished 3 other requests.",
    "The boundary to another tenant: no key for one was at hand.",
    "Every replica keeps what the config promises.",
  ]) {
    expect(text).toContain(fact);
  }
  expect(await page.locator(".banner").innerText()).toContain("The boundary to another tenant");
  expect(text).toMatch(/P1: no reuse across domains\n.*\s+holds/);
  expect(text).not.toContain("key-for-tests");
  await page.setViewportSize({ width: 375, height: 700 });
  expect(await page.evaluate("document.documentElement.scrollWidth")).toBeLessThanOrEqual(375);
  expect(problems).toEqual([]);
});
