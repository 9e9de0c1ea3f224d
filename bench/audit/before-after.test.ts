// @module-tag slow
// The engines here are doubles, which stand for fleets and faults that real ones cannot give.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { legibilityOf, openPage } from "../../testing/browser.ts";
import { runCli } from "../../testing/cli.ts";
import { modelsAt, startFakeEngine, UNPROBED } from "../../testing/engines/fake-engine.ts";
import { configOf, gatewayForTest, keyOf } from "../../testing/gateway.ts";
import { OUTSIDE } from "../../testing/prerequisites.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { analyse } from "./analysis.ts";
import { bareAuditOf, sharedReplicaCount } from "./bare-engine.ts";
import { headerOf } from "./header.ts";
import { contrastOf } from "./report/before.ts";
import { beforeAfterPageOf } from "./report/before-after-page.ts";
import { pageOf } from "./report/page.ts";
import { summaryOf } from "./report/summary.ts";
import { settingsOf } from "./settings.ts";

const sha256Of = (data) => createHash("sha256").update(data).digest("hex");
const hashed = (tenant, fields) => ({
  sha256: sha256Of(keyOf(tenant)),
  tenant,
  user: "audit",
  ...fields,
});
const KEYS = [hashed("audit-a"), hashed("audit-b")];
const STORED = `# For the audit.\r\n${keyOf("audit-a")}\r\n\r\n${keyOf("audit-b")}\n${keyOf("gone")}\n`;
// Chance alone accuses an honest gateway, or leaves it unsettled, about once in 100,000 such audits.
const SHORT = "--samples 30 --margin 0.45 --alpha 1e-5 --prompt-tokens 100".split(" ");
// Enough for a leak to show in the counters.
const SHORTER = "--samples 12 --prompt-tokens 100".split(" ");
const NO_FINDINGS = { schemaVersion: 1, ok: true, warnings: [], state: [], models: [] };
const ANYWHERE = modelsAt("vllm", ["http://127.0.0.1:1"]);

function folderFor(config, stored = STORED) {
  return scratchFolder({
    config: JSON.stringify({ keys: KEYS, state: "state", witness: false, ...config }),
    "audit-keys.txt": stored,
    "given.json": JSON.stringify(NO_FINDINGS),
  });
}

/** `changes` are to the config that the gateway runs, and not to the one that is audited. */
async function audited(models, { changes, runsDoctor, size = SHORT } = {}) {
  const gateway = await gatewayForTest({ models, keys: KEYS, ...changes });
  const out = folderFor({ models, listen: new URL(gateway.url).host });
  const doctor = runsDoctor ? [] : ["--doctor", join(out, "given.json")];
  const flags = ["--config", join(out, "config"), "--before-after", "--out", out, ...doctor];
  const run = await runCli(["audit", ...flags, ...size]);
  const read = (name) => readFileSync(join(out, name), "utf8");
  return { ...run, out, read, json: JSON.parse(read("audit.json")) };
}

test("one command gives the page of before and after", OUTSIDE, async (context) => {
  const engine = await startFakeEngine();
  const apiKey = "the-key-of-the-engine";
  const models = { chat: modelsAt("vllm", [engine.url], { apiKey, upstreamModel: "m" }).m };
  const { status, stdout, stderr, json, out, read } = await audited(models, { runsDoctor: true });
  expect([status, json.verdict, json.before.verdict]).toEqual([0, "bounded", "leak"]);
  expect(stdout).toMatch(/Before: Leak\..*\nAfter: Smoke test only/);
  const bare = engine.requests.filter(
    ({ body }) => body.user === "audit-probe" && !body.cache_salt,
  );
  expect(
    new Set(bare.map(({ body, headers }) => `${body.model} ${headers.authorization}`)),
  ).toEqual(new Set([`m Bearer ${apiKey}`]));
  const files = ["samples.jsonl", "before.jsonl", "doctor.json"];
  expect([stdout, stderr, ...[...files, "audit.html", "audit.json"].map(read)].join()).not.toMatch(
    /key-for-tests|the-key-of/,
  );
  expect((await runCli(["audit", "--from", join(out, "before.jsonl")])).status).toBe(4);

  const { page, problems } = await openPage(context, join(out, "audit.html"));
  const text = await page.locator("main").innerText();
  for (const name of ["config", ...files]) expect(text).toContain(sha256Of(read(name)));
  expect(text).toMatch(
    /P1: no reuse across domains\n.*\s+holds .*\s+smoke test guesses by another/,
  );
  expect(text).toMatch(/P7: no feeling of others' work\n.*\s+does not hold .*\s+Not measured/);
  for (const width of [1280, 390]) {
    const { cutOff, smallestTextPx } = await legibilityOf(page, width);
    expect(cutOff).toEqual([]);
    expect(smallestTextPx).toBeGreaterThanOrEqual(11);
  }
  expect(problems).toEqual([]);
});

test("the exit status goes by the gateway, though the engine refuses all others", async () => {
  const engine = await startFakeEngine({
    intercept: ({ body }, response) =>
      body?.user && !body.cache_salt && response.writeHead(403).end(),
  });
  const changes = { policies: { default: { scope: "shared" } } };
  const { status, json } = await audited(modelsAt("vllm", [engine.url], UNPROBED), {
    changes,
    size: SHORTER,
  });
  expect([status, json.before]).toEqual([4, { reason: expect.stringContaining("answered 403") }]);
});

test("with two replicas, each secret reaches both, and only one is audited bare", async () => {
  const engines = [await startFakeEngine(), await startFakeEngine()];
  const urls = engines.map(({ url }) => url);
  const { json } = await audited(modelsAt("vllm", urls, UNPROBED), { size: SHORTER });
  expect(json).toMatchObject({ replicasAssumed: 2, before: { verdict: "leak" } });
  expect(json.replicasReached).toBeGreaterThan(1.5);
  const hadBareRequests = ({ requests }) =>
    requests.some(({ body }) => body.user && !body.cache_salt);
  expect(engines.map(hadBareRequests)).toEqual([true, false]);
});

const settingsFor = (config, stored) =>
  settingsOf({ config: join(folderFor(config, stored), "config"), samples: 500 }, {});

test("hashed keys are found beside the config, unless they are revoked", () => {
  expect(settingsFor({ models: ANYWHERE, listen: "0.0.0.0:9000" })).toMatchObject({
    url: "http://127.0.0.1:9000",
    victim: { key: keyOf("audit-a") },
    probes: [{ name: "another tenant", key: keyOf("audit-b") }, { name: "another end user" }],
  });
  const keys = [
    hashed("audit-a", { disabled: true }),
    hashed("audit-b", { expires: "2020-01-01" }),
  ];
  expect(() => settingsFor({ models: ANYWHERE, keys })).toThrow(/no key is at hand.*audit-keys/);
});

test.each([
  ["lanes", { lanes: ["audit-a"] }, {}],
  ["padding", {}, { policies: { slow: { padding: { auto: true } } } }],
  ["a tenant's own replica", { urls: [{ url: "http://127.0.0.1:1", pool: "audit-a" }] }, {}],
])("an engine with %s gets no bare request", (_, entry, changes) => {
  const config = configOf({ models: { m: { ...ANYWHERE.m, ...entry } }, keys: KEYS, ...changes });
  const settings = settingsFor({ models: ANYWHERE });
  expect(bareAuditOf(config, settings).reason).toContain("--engine-url");
  expect(bareAuditOf(config, settings, "http://127.0.0.1:2").url).toBe("http://127.0.0.1:2");
});

test("ranks count as replicas, and bare requests keep to one", () => {
  const config = configOf({ models: ANYWHERE });
  const found = [{ reachable: true }, { reachable: true }, { reachable: true, pool: "acme" }];
  const replicas = sharedReplicaCount(config, "m", { models: [{ name: "m", replicas: found }] });
  const { victim, probes } = bareAuditOf(config, {
    ...settingsFor({ models: ANYWHERE }),
    replicas,
  });
  const headers = { "x-data-parallel-rank": "0" };
  expect([replicas, victim, ...probes]).toMatchObject([2, { headers }, { headers }]);
});

/** Made-up samples, in which the victim's own hit is faster, and the probe's too if it leaks. */
function madeUp({ leaks = false, record } = {}) {
  const comparisons = ["control", "boundary"].map((kind) => ({
    kind,
    boundary: "another tenant",
    trialsPerArm: 200,
    margin: 0.1,
  }));
  const trials = Array.from({ length: 800 }, (_, index) => {
    const [comparison, pair, isHit] = [Number(index >= 400), index >> 1, index % 2 === 0];
    const gainMs = isHit && (comparison === 0 || leaks) ? 50 : 0;
    const values = { time_to_first_byte: 100 + (pair % 7) - gainMs };
    return { comparison, pair, arm: isHit ? "hit" : "miss", values };
  });
  const samples = {
    header: { version: 3, replicas: 1, timeUnit: "ms", comparisons, record },
    trials,
  };
  return { samples, result: analyse(samples) };
}

test.each([
  ["leaks", () => madeUp({ leaks: true }), /^The bare engine leaks/, "bounded"],
  ["shows no leak", madeUp, /showed none either/, "inconclusive"],
  ["was not audited", () => ({ reason: "Refused." }), /was not audited/, "inconclusive"],
])("a pass is a win only after a leak: the bare engine %s", async (_, beforeOf, words, colour) => {
  const [before, after] = [beforeOf(), madeUp()];
  expect(contrastOf(before, after.result)).toMatch(words);
  expect(await beforeAfterPageOf(before, after, { doctor: NO_FINDINGS, files: [] })).toContain(
    `class="banner ${colour}"`,
  );
});

test("a policy with scope: shared is named, and no page is green beside it", async () => {
  const policies = {
    open: { scope: "shared" },
    slow: { scope: "shared", padding: { auto: true } },
  };
  const settings = settingsFor({ models: ANYWHERE, policies });
  const { record } = headerOf(settings);
  const audit = madeUp({ record });
  const sources = { doctor: NO_FINDINGS, files: [] };
  const pages = [
    await pageOf(audit, sources),
    await beforeAfterPageOf(madeUp({ leaks: true }), audit, sources),
  ];
  for (const report of [summaryOf(audit.result), ...pages]) {
    expect(report).toContain("The policy open has scope: shared");
    expect(report).toContain("callers under the policy open are not kept apart");
    expect(report).not.toMatch(/banner bounded|policy slow/);
  }
  expect(() => settingsFor({ models: ANYWHERE, policies: { default: policies.open } })).toThrow(
    "The policy default has scope: shared",
  );
});
