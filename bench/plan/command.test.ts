// @module-tag slow
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { openPage } from "../../testing/browser.ts";
import { runCli } from "../../testing/cli.ts";
import { needData, OUTSIDE } from "../../testing/prerequisites.ts";
import { scratchFolder } from "../../testing/scratch.ts";

const FLEET = "--sessions 1000000 --context-tokens 8192 --public-tokens 6144 --prefill-tps 10000";

const EXAMPLE = [
  "--sessions 3000000 --tenants 40 --context-tokens 5000 --public-tokens 3500 --turns 4",
  "--turn-tokens 200 --output-tokens 250 --requests-per-second 20 --peak-factor 3",
  "--kv-bytes-per-token 327680 --prefill-tps 20000 --decode-tps 2500 --gpus-per-replica 4",
].join(" ");
const MEMORY = "--gpu-memory-gib 80 --weights-gib 140";
const ROOM_BYTES = (4 * 80 - 140) * 2 ** 30;

const RELEASED_COLUMNS =
  `name blockHitRatio prefillTokens prefillTokensPerRequest replicaHours prefillCost saturationRequestsPerSecond
  replicasAtPeak bottleneck peakCostPerHour cacheBytes runningKvBytes blockHitRatioBasis prefillTokensBasis
  prefillTokensPerRequestBasis cacheBytesBasis replicaHoursBasis saturationRequestsPerSecondBasis
  prefillCostBasis replicasAtPeakBasis peakCostPerHourBasis runningKvBytesBasis`.split(/\s+/);

const byName = (rows) => Object.fromEntries(rows.map((row) => [row.name, row]));
const run = (flags, ...more) => runCli(["plan", ...flags.split(" ").filter(Boolean), ...more]);
const fileOf = (content) => join(scratchFolder({ trace: content }), "trace");

async function planOf(...args) {
  const { stdout, stderr, status } = await run(...args, "--json");
  expect(status, stderr).toBe(0);
  const plan = JSON.parse(stdout);
  return { ...plan, named: byName(plan.designs), priced: byName(plan.choices) };
}

const request = (timestamp, ...ids) =>
  JSON.stringify({ timestamp, input_length: 512 * ids.length, output_length: 1, hash_ids: ids });
const TRACE = `${[request(0, 0, 1, 2), request(1000, 0, 3), request(90_000, 0, 1, 4)].join("\n")}\n`;

test("a million sessions cost what arithmetic says", async () => {
  const { named, sizedFor, kvBytesPerToken } = await planOf(FLEET);
  for (const [name, prefillTokensPerRequest, hours] of [
    ["tenant", 2048, 56.9],
    ["user+public", 2048, 56.9],
    ["user", 8192, 227.6],
  ]) {
    expect(named[name]).toMatchObject({
      prefillTokensPerRequest,
      replicaHours: expect.closeTo(hours, 1),
    });
  }
  expect([sizedFor, kvBytesPerToken, named.user.replicasAtPeak]).toEqual([["prefill"], null, null]);
});

test("later turns cost only their new text, unless there is no cache", async () => {
  const { named } = await planOf(
    "--sessions 10 --context-tokens 100 --public-tokens 60 --turns 3 --turn-tokens 10 --output-tokens 5",
  );
  expect(["shared", "user", "none"].map((name) => named[name].prefillTokens)).toEqual([
    600,
    1200,
    10 * (100 + 115 + 130),
  ]);
});

test.each([
  ["", 30, "prefill"],
  ["--output-tokens 1000 --decode-tps 2000", 101, "decode"],
  [
    "--output-tokens 1000 --decode-tps 2000 --kv-bytes-per-token 131072 --gpu-memory-gib 24 --weights-gib 16",
    149,
    "memory",
  ],
])(
  "at 100 requests a second, %j needs %i replicas, bound by %s",
  async (flags, replicasAtPeak, bottleneck) => {
    const { named } = await planOf(
      `${FLEET} --requests-per-second 50 --peak-factor 2 --gpu-price 2 ${flags}`,
    );
    expect(named["user+public"]).toMatchObject({
      replicasAtPeak,
      bottleneck,
      peakCostPerHour: 2 * replicasAtPeak,
    });
  },
);

test("a fleet is credited only with the cache that it holds", async () => {
  const unlimited = await planOf(EXAMPLE);
  expect([unlimited.isCacheUnlimited, unlimited.named.user.replicasAtPeak]).toEqual([true, 15]);
  expect((await run(EXAMPLE)).stdout.split("\n\n")[1]).toMatch(/^The cache is assumed unlimited/);

  const { isCacheUnlimited, named, designs, choices } = await planOf(`${EXAMPLE} ${MEMORY}`);
  expect([isCacheUnlimited, named.user.replicasAtPeak]).toEqual([false, 29]);
  for (const { cacheBytes, runningKvBytes, replicasAtPeak } of [...designs, ...choices]) {
    expect(Math.floor(cacheBytes + runningKvBytes)).toBeLessThanOrEqual(
      replicasAtPeak * ROOM_BYTES,
    );
  }
});

test("each choice is priced by what sets it apart", async () => {
  const { priced, recommended } = await planOf(`${EXAMPLE} ${MEMORY} --gpu-price 2`);
  const { shared, salt, marker, plugin, dedicated } = priced;
  expect(recommended).toBe("marker");
  expect(marker.monthlyCost).toBe(marker.gpus * 2 * 730);
  expect(marker.prefillTokensPerRequest - shared.prefillTokensPerRequest).toBeGreaterThan(22);
  expect(plugin.cacheBytes / plugin.replicasAtPeak / ROOM_BYTES).toBeCloseTo(0.5);
  expect([marker.gpus < plugin.gpus, plugin.gpus < salt.gpus]).toEqual([true, true]);
  expect(dedicated.replicasAtPeak).toBe(40);

  const keepingMore = await planOf(`${EXAMPLE} ${MEMORY} --kept-share 0.7`);
  expect(keepingMore.priced.plugin.blockHitRatio).toBeGreaterThan(plugin.blockHitRatio);
});

test("host memory shrinks a fleet, unless loading from it is slower than computing", async () => {
  const userWith = async (flags) => (await planOf(`${EXAMPLE} ${MEMORY} ${flags}`)).named.user;
  const tiered = await userWith("--host-cache-gib 1000");
  expect(tiered.replicasAtPeak).toBeLessThan(20);
  expect(tiered.hostCacheBytes).toBeLessThanOrEqual(tiered.replicasAtPeak * 1000 * 2 ** 30);
  expect((await userWith("--host-cache-gib 1000 --host-gib-per-second 1")).replicasAtPeak).toBe(29);
});

test("the plugin's tier is charged for its loads and its memory, and reaches the chart's values", async () => {
  const out = scratchFolder();
  const tier = "--host-cache-gib 1000 --gpu-price 2 --host-gib-price 0.004";
  const { stdout } = await run(`${EXAMPLE} ${MEMORY} ${tier} --out`, out);
  const { choices, designs, helmValues } = JSON.parse(readFileSync(join(out, "plan.json"), "utf8"));
  const { plugin } = byName(choices);
  const meanPromptTokens = 5000 + 1.5 * (200 + 250);
  const loadedBytes = plugin.hostHitRatio * meanPromptTokens * 327680;
  expect(plugin.hostHitRatio).toBeGreaterThan(0.1);
  expect(plugin.hostLoadMsPerRequest).toBeCloseTo((1000 * loadedBytes) / (4 * 20 * 2 ** 30));
  expect(plugin.hostMonthlyCost).toBeCloseTo(plugin.replicasAtPeak * 4 * 730);
  expect(plugin.monthlyCost).toBeCloseTo(plugin.gpus * 2 * 730 + plugin.hostMonthlyCost);
  expect(byName(designs).none.hostMonthlyCost).toBe(0);
  expect(helmValues).toMatchObject({
    "engine.replicas": plugin.replicasAtPeak,
    "engine.plugin.keptShare": 0.25,
    "engine.hostCacheGib": 1000,
  });
  for (const report of [stdout, readFileSync(join(out, "plan.html"), "utf8")])
    expect(report).toMatch(/From host memory.*engine\.hostCacheGib=1000/s);
});

test("a tenant's prompt is shared where it is registered, and its documents only in the tenant", async () => {
  const parts = "--tenants 10 --tenant-tokens 500 --documents 5 --document-tokens 1000";
  const { named } = await planOf(`${FLEET} ${parts}`);
  const names = ["tenant", "user+public", "user"];
  expect(names.map((name) => named[name].prefillTokensPerRequest)).toEqual([548, 1548, 8192]);
});

test("latent KV is copied to each of a replica's GPUs", OUTSIDE, async (context) => {
  const config = needData(context, "model-configs/deepseek-ai--DeepSeek-V3_config.json");
  const plan = await planOf(`${FLEET} --gpus-per-replica 8 --model-config`, config);
  expect([plan.kvBytesPerToken, plan.kvBytesPerTokenOnReplica]).toEqual([70_272, 8 * 70_272]);
});

test("the RAGPulse hit ratios reproduce", OUTSIDE, async (context) => {
  const trace = needData(context, "ragpulse/0_trace.jsonl");
  const { named } = await planOf("--assume-public-blocks 1 --trace", trace);
  const published = { shared: 0.3153, session: 0.1166, "session+public": 0.2261 };
  for (const [name, ratio] of Object.entries(published)) {
    expect(Math.abs(named[name].blockHitRatio - ratio)).toBeLessThanOrEqual(0.005);
  }
});

test("the Mooncake hit ratios reproduce", OUTSIDE, async (context) => {
  const trace = needData(context, "mooncake/conversation_trace.jsonl");
  const near = (ratio) => expect.toSatisfy((value) => Math.abs(value - ratio) <= 0.002);
  const swept = await planOf("--trace", trace);
  expect(Object.keys(swept.named)).toEqual(["shared", "none"]);
  expect(
    Object.fromEntries(
      swept.named.shared.curve.map((point) => [point.capacityTokens / 512, point.blockHitRatio]),
    ),
  ).toMatchObject({
    1000: near(0.0445),
    10000: near(0.2116),
    30000: near(0.3257),
    100000: near(0.3637),
  });
  expect(swept.named.shared.blockHitRatio).toEqual(near(0.3664));
  expect(
    (await planOf("--capacity-blocks 50000 --trace", trace)).named.shared.blockHitRatio,
  ).toEqual(near(0.3546));

  const { named } = await planOf(
    "--assume-public-blocks 1 --capacity-blocks 2000000 --trace",
    trace,
  );
  expect(named.user).toMatchObject({
    blockHitRatio: near(0.3409),
    basis: { blockHitRatio: "assumed" },
  });
  expect(named["user+public"].blockHitRatio).toEqual(near(0.3664));
});

test("expiry and more replicas apply only when asked for", async () => {
  const hitsWith = async (flags) =>
    8 * (await planOf(`${flags} --trace`, fileOf(TRACE))).named.shared.blockHitRatio;
  expect([
    await hitsWith(""),
    await hitsWith("--idle-ttl-seconds 60"),
    await hitsWith("--replicas 1000"),
  ]).toEqual([3, 1, 2]);
});

test("a log keeps its peak over mean at another rate, unless a factor is given", async () => {
  const burst = Array.from({ length: 59 }, (_, second) => request(1000 * second, 0));
  const trace = fileOf([...burst, request(600_000, 0)].join("\n"));
  const peakWith = async (flags) => (await planOf(`${flags} --trace`, trace)).peakRequestsPerSecond;
  expect(await peakWith("--requests-per-second 6")).toBeCloseTo(59);
  expect(await peakWith("--requests-per-second 6 --peak-factor 2")).toBe(12);
});

test("caches given for the whole log are not given again to each tenant", async () => {
  const lines = ["shop", "bank"].map((tenant, index) =>
    JSON.stringify({ ...JSON.parse(request(90_000 * index, 0)), tenant }),
  );
  const trace = fileOf(lines.join("\n"));
  expect((await planOf("--trace", trace)).priced.dedicated.replicasAtPeak).toBe(2);
  const { priced } = await planOf("--replicas 4 --capacity-blocks 9 --trace", trace);
  expect(Object.keys(priced)).toEqual(["shared", "salt"]);
});

test("a trace saved with CRLF, a byte-order mark, blank lines, gzip or UTF-16 gives the same plan", async () => {
  const saved = `\ufeff${TRACE.replaceAll("\n", "\r\n\r\n")}`;
  const clean = await planOf("--trace", fileOf(TRACE));
  for (const content of [saved, gzipSync(saved), Buffer.from(saved, "utf16le"), TRACE.trim()]) {
    expect(await planOf("--trace", fileOf(content))).toEqual(clean);
  }
});

test("times that may be seconds are planned as the format says, with a warning", async () => {
  const trace = fileOf([0, 30, 60].map((time) => request(time, 0)).join("\n"));
  const warning = /The times look like seconds.*--time-unit s/;
  expect((await run("--trace", trace)).stdout.split("\n\n")[1]).toMatch(warning);
  expect(await run("--json --trace", trace)).toMatchObject({
    status: 0,
    stderr: expect.stringMatching(warning),
  });
  expect((await run("--time-unit s --trace", trace)).stdout).not.toMatch(warning);
});

const COLUMNS = "--time-unit s --columns time=at,input=in,output=out,user=who";
const usageFileOf = (rows) => fileOf(["at,in,out,who", ...rows].join("\n"));

test.each([
  ["Only lengths are known", "0,900,5,ann 90,900,5,bob", "--assume-public-tokens 600"],
  ["the same user's", "0,900,5,key 90,900,5,key", "--columns user=at"],
  ["less than a minute", "0,900,5,ann 1,900,5,bob", "--peak-factor 2"],
  ["rounded to 3,600 s", "0,900,5,ann 0,900,5,bob 3600,900,5,ann", "--peak-factor 2"],
  ["decoding is counted as free", "0,900,0,ann 90,900,0,bob", "--output-tokens 9"],
])("%j is said once, under the answer, until it is remedied", async (words, rows, remedy) => {
  const trace = usageFileOf(rows.split(" "));
  const sectionsWith = async (flags) =>
    (await run(`${COLUMNS} ${flags} --trace`, trace)).stdout.split("\n\n");
  const sections = await sectionsWith("");
  expect(sections.filter((text) => text.includes(words))).toEqual([sections[1]]);
  expect((await sectionsWith(remedy))[1]).not.toContain(words);
});

test.each([
  ["no one", ["0,900,5,", "90,900,5,"]],
  ["users", ["0,900,5,ann", "90,900,5,bob"]],
])("a log of lengths that names %s does not put the cost at nothing", async (_, rows) => {
  const trace = usageFileOf(rows);
  const { stdout } = await run(`${COLUMNS} --trace`, trace);
  expect(stdout).toMatch(/^This log cannot show what isolation costs/);
});

test("a trace of format version 1 opens, and gives every design", async () => {
  const { named } = await planOf(
    "--trace",
    new URL("./fixtures/trace-v1.jsonl", import.meta.url).pathname,
  );
  expect(Object.keys(named)).toHaveLength(9);
  expect(named["user+public"].prefillTokens).toBeLessThan(named.user.prefillTokens);
  expect(named.user.basis.blockHitRatio).toBe("replayed");
});

test.each([
  [/trace:5: not valid JSON/, "--trace", `${TRACE}\n{"timestamp": 1, "inp`],
  [
    /trace:4: hash_ids/,
    "--trace",
    `${TRACE}{"timestamp": 1, "input_length": 1, "output_length": 1}`,
  ],
  [/trace:1: expected one JSON object/, "--trace", "[\n"],
  [/trace:1: 3 hash_ids do not fit/, "--block-tokens 16 --trace", TRACE],
  [/has no requests/, "--trace", "\n"],
  [/gzip data is damaged/, "--trace", gzipSync(TRACE).subarray(0, 40)],
  [/from a newer kvfence/, "--trace", '{"version": 2}'],
  [/cannot be used with/, "--sessions 1 --trace", TRACE],
  [/--public-tokens cannot be more/, "--sessions 1 --context-tokens 5 --public-tokens 6"],
  [
    /worker.prefillTps is missing or invalid/,
    `${FLEET} --bench-result`,
    '{"schemaVersion": 1, "worker": {"prefillTps": null}}',
  ],
  [/needs --gpu-price/, `${EXAMPLE} ${MEMORY} --host-cache-gib 1 --host-gib-price 1`],
  [/give --trace, or all of/, "--sessions 1"],
  [/Expected a number above 0/, `${FLEET} --prefill-tps 0`],
])("bad input exits 2 with %s", async (message, flags, content) => {
  const result = await (content === undefined ? run(flags) : run(flags, fileOf(content)));
  expect(result).toMatchObject({ status: 2, stdout: "", stderr: expect.stringMatching(message) });
});

test("the report's first screen says how many GPUs isolation costs", OUTSIDE, async (context) => {
  const out = scratchFolder();
  await run(`${EXAMPLE} ${MEMORY} --kept-share 0.2 --marker-tokens 200 --gpu-price 2 --out`, out);
  const { choices } = JSON.parse(readFileSync(join(out, "plan.json"), "utf8"));
  const { shared, salt, marker } = byName(choices);
  expect(marker.gpus).toBeGreaterThan(shared.gpus);

  const { page, problems } = await openPage(context, join(out, "plan.html"));
  await page.setViewportSize({ width: 1280, height: 720 });
  expect(await page.locator("h1").innerText()).toBe(
    `Isolating users costs ${marker.gpus - shared.gpus} extra GPUs, in a fleet of ${marker.gpus}.`,
  );
  const answer = await page.locator("h1 + p").innerText();
  expect(answer).toContain(`at ${marker.monthlyCost.toLocaleString("en-US")} a month`);
  expect(answer).toContain(`A salt alone needs ${salt.gpus - shared.gpus} more GPUs`);
  const chart = await page.locator("svg:visible", { hasText: "GPUs at the peak" }).boundingBox();
  expect(chart.y + chart.height).toBeLessThan(720);
  expect(await page.locator("td:first-child").allInnerTexts()).toContain("user, session");
  expect(problems).toEqual([]);
});

test("a curve with no hits is drawn on an axis up to 100%", async () => {
  const out = scratchFolder();
  await run(`${COLUMNS} --out`, out, "--trace", usageFileOf(["0,900,5,ann", "90,900,5,bob"]));
  expect(readFileSync(join(out, "plan.html"), "utf8")).toContain(">100%</text>");
});

test("the CSV has every design, and its released columns come first", async () => {
  const out = scratchFolder();
  await run(`${FLEET} --out`, out);
  const [header, ...rows] = readFileSync(join(out, "plan.csv"), "utf8").trim().split("\r\n");
  expect(rows).toHaveLength(9);
  expect(header.split(",").slice(0, RELEASED_COLUMNS.length)).toEqual(RELEASED_COLUMNS);
});
