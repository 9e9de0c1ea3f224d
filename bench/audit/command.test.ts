// @module-tag slow
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { openPage } from "../../testing/browser.ts";
import { runCli, startCli } from "../../testing/cli.ts";
import { startFakeEngine } from "../../testing/engines/fake-engine.ts";
import { gatewayForTest, keyOf } from "../../testing/gateway.ts";
import { freePort } from "../../testing/http-server.ts";
import { needData, OUTSIDE } from "../../testing/prerequisites.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { EXPERIMENT_NAMES, isPaddingExperiment } from "./plan.ts";

const KEYS = { KVFENCE_VICTIM_KEY: keyOf("alice"), KVFENCE_PROBE_KEYS: keyOf("bob") };
const SAVED = readFileSync(new URL("./fixtures/samples-v1.jsonl", import.meta.url), "utf8");

const auditOf = (url, out, ...flags) => [
  "audit",
  "--url",
  url,
  "--model",
  "m",
  "--prompt-tokens",
  "200",
  "--out",
  out,
  ...flags,
];
const fromText = (text, ...flags) =>
  runCli(["audit", "--from", join(scratchFolder({ saved: text }), "saved"), ...flags]);

test.for([
  ["leak.json", "client_time", 1.123e-19, 0.7882, 0.7306, 4],
  ["leak.json", "server_time", 4.593e-34, 0.8594, 0.812, 4],
  ["no-leak.json", "client_time", 0.4071, 0.4768, 0.4726, 0],
  ["ties.json", "server_time", 5.213e-32, 0.7941, 0.7246, 4],
])(
  "the published figures of %s, %s, reproduce",
  OUTSIDE,
  async ([file, name, p, precision, auc, status], context) => {
    const run = await runCli([
      "audit",
      "--from",
      needData(context, `audit-timings/${file}`),
      "--json",
    ]);
    const observable = JSON.parse(run.stdout).observables.find((one) => one.name === name);
    expect(observable.ksPOneSided / p).toBeCloseTo(1, 2);
    expect(observable).toMatchObject({
      averagePrecision: expect.closeTo(precision, 3),
      auc: expect.closeTo(auc, 3),
    });
    expect(run.status).toBe(status);
  },
);

test("a live audit spends what it said, shows no key, and its samples give the same result", async () => {
  const engine = await startFakeEngine();
  const out = scratchFolder();
  const flags = [
    "--samples",
    "15",
    "--no-early-stop",
    "--json",
    "--experiment",
    // For the other two it can only say the most that it will send.
    ...EXPERIMENT_NAMES.filter((name) => !isPaddingExperiment(name)),
  ];
  const live = await runCli(
    auditOf(engine.url, out, ...flags, "--experiment-samples", "2", "--flood-tokens", "500"),
    KEYS,
  );
  expect(live.status).toBe(4);
  expect(live.stderr).toContain(`sends ${engine.requests.length} requests`);
  const files = readdirSync(out).map((name) => readFileSync(join(out, name), "utf8"));
  expect([live.stdout, live.stderr, ...files].join()).not.toContain("key-for-tests");
  expect((await runCli(["audit", "--from", join(out, "samples.jsonl"), "--json"])).stdout).toBe(
    live.stdout,
  );
});

test("Ctrl-C keeps the samples so far, and reports on them", async () => {
  const gateway = await gatewayForTest();
  const out = scratchFolder({ "samples.jsonl": "an earlier run" });
  const audit = startCli(auditOf(gateway.url, out, "--samples", "5000", "--json"), KEYS);
  const path = join(out, "samples-2.jsonl");
  const savedCount = () =>
    existsSync(path) ? readFileSync(path, "utf8").trim().split("\n").length - 1 : 0;
  await expect.poll(savedCount).toBeGreaterThan(40);
  audit.child.kill("SIGINT");
  expect(JSON.parse((await audit.result).stdout)).toMatchObject({
    isComplete: false,
    control: { status: "passed" },
  });
  // Three requests come before the trials, and each trial has two.
  expect(await gateway.metric("requests_total", "ok")).toBeLessThanOrEqual(
    3 + 2 * savedCount() + 2,
  );
  expect(readFileSync(join(out, "samples.jsonl"), "utf8")).toBe("an earlier run");
});

test("--resume adds to saved samples, and refuses to pool different audits", async () => {
  const engine = await startFakeEngine();
  const out = scratchFolder();
  const path = join(out, "samples.jsonl");
  const audit = (...flags) =>
    runCli(auditOf(engine.url, out, "--json", "--no-early-stop", ...flags), KEYS);
  await audit("--samples", "4");
  const [saved, sentBefore] = [readFileSync(path, "utf8"), engine.requests.length];

  expect(await audit("--resume", path, "--api", "responses")).toMatchObject({
    status: 2,
    stderr: expect.stringContaining("the saved run differs in api"),
  });
  expect(readFileSync(path, "utf8")).toBe(saved);

  const resumed = await audit("--resume", path, "--samples", "10");
  // Three requests come first, and each of the six new pairs has four.
  expect(engine.requests.length - sentBefore).toBe(27);
  expect(resumed.stderr).toContain("sends 27 requests");
  expect(JSON.parse(resumed.stdout)).toMatchObject({
    isComplete: true,
    boundaries: [{ trials: { hit: 10, miss: 10 } }],
    resumedAt: [expect.any(String)],
    load: [{ ownRequests: sentBefore }, { ownRequests: 27 }],
  });
  expect((await runCli(["audit", "--from", path, "--json"])).stdout).toBe(resumed.stdout);

  const extended = readFileSync(path, "utf8");
  expect(await audit("--resume", path, "--samples", "10")).toMatchObject({
    status: 2,
    stderr: expect.stringContaining("no trial is left to run"),
  });
  expect(readFileSync(path, "utf8")).toBe(extended);
});

test("a wrong key, a wrong model and an unreachable URL each name their cause", async () => {
  const { url } = await gatewayForTest();
  const errorOf = async (...args) => {
    const { status, stderr } = await runCli(auditOf(...args), KEYS);
    return `${status} ${stderr.trim().split("\n").at(-1)}`;
  };
  const out = scratchFolder();
  expect(await errorOf(url, out, "--probe-key", "wrong")).toMatch(/^2 .*key of probe 1.*401/);
  expect(await errorOf(url, out, "--model", "other")).toMatch(/^2 .*model's name/);
  expect(await errorOf(`http://127.0.0.1:${await freePort()}`, out)).toMatch(/^1 .*ECONNREFUSED/);
  expect(readdirSync(out)).toEqual([]);
});

test("samples of format version 1 open, also as Windows saves them", async () => {
  const clean = await fromText(SAVED, "--json");
  expect(JSON.parse(clean.stdout)).toMatchObject({
    verdict: "leak",
    isComplete: true,
    control: { status: "passed" },
  });
  expect((await fromText(`\ufeff${SAVED.replaceAll("\n", "\r\n\r\n")}`, "--json")).stdout).toBe(
    clean.stdout,
  );
});

test("--alpha sets the level at which a difference is a leak", async () => {
  const resultOf = async (...flags) =>
    JSON.parse((await fromText(SAVED, "--json", ...flags)).stdout);
  expect(await resultOf()).toMatchObject({ verdict: "leak", familyLevel: 0.01 });
  expect(await resultOf("--alpha", "1e-30")).toMatchObject({
    verdict: "inconclusive",
    familyLevel: 1e-30,
  });
});

test.each([
  [/is empty/, ""],
  [/:\d+: the file is truncated/, SAVED.slice(0, -20)],
  [/may be truncated/, '{"cache_hit": [{"client_time": 0.1}, {"cli'],
  [/miss arm .* has 0 usable trials/, SAVED.replace(/.*"arm":"miss".*\n/g, "")],
  [/miss arm .* has 0 usable trials/, '{"cache_hit": [{"client_time": 1}, {"client_time": 2}]}'],
  [/cache_hit\[0\].client_time/, '{"cache_hit": [{"client_time": "fast"}]}'],
  [/from a newer kvfence/, SAVED.replace('"version":1', '"version":4')],
  [/expected the samples.jsonl/, '{"a": 1}'],
])("a bad samples file exits 2 with %s", async (message, text) => {
  expect(await fromText(text)).toMatchObject({
    status: 2,
    stdout: "",
    stderr: expect.stringMatching(message),
  });
});

test(
  "the page opens offline in Chromium, with its verdict, its charts, and names as text",
  OUTSIDE,
  async (context) => {
    const name = "<img src=x onerror=alert(1)>";
    const out = scratchFolder();
    await fromText(
      SAVED.replaceAll("probe 1", name).replace('"model":"', '"model":"</title><script>'),
      "--out",
      out,
    );
    const { page, problems } = await openPage(context, join(out, "audit.html"));
    expect(await page.locator(".banner").innerText()).toMatch(
      /one caller can tell what another sent/,
    );
    expect(await page.locator("h2").allInnerTexts()).toEqual([
      "Record",
      "Not tested",
      `Boundary: ${name} leak`,
      "Control",
      "Method",
    ]);
    expect(await page.locator("img, script").count()).toBe(0);
    for (const title of ["Trials", "Right guesses recognised"]) {
      expect(
        (await page.locator("svg", { hasText: title }).first().boundingBox()).height,
      ).toBeGreaterThan(200);
    }
    await page.setViewportSize({ width: 375, height: 700 });
    expect(await page.evaluate("document.documentElement.scrollWidth")).toBeLessThanOrEqual(375);
    expect(problems).toEqual([]);
  },
);
