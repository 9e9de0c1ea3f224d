import { readFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { openPage } from "../../testing/browser.ts";
import { runCli } from "../../testing/cli.ts";
import { needData, OUTSIDE } from "../../testing/prerequisites.ts";
import { scratchFolder } from "../../testing/scratch.ts";

const FLEET = "--sessions 1000000 --context-tokens 8192 --public-tokens 6144 --prefill-tps 10000";

const run = (flags, ...more) => runCli(["plan", ...flags.split(" ").filter(Boolean), ...more]);
const fileOf = (content) => join(scratchFolder({ trace: content }), "trace");

async function planOf(...args) {
  const { stdout, stderr, status } = await run(...args, "--json");
  expect(status, stderr).toBe(0);
  const plan = JSON.parse(stdout);
  return {
    ...plan,
    named: Object.fromEntries(plan.designs.map((design) => [design.name, design])),
  };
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

test("a trace saved with CRLF, a byte-order mark, blank lines, gzip or UTF-16 gives the same plan", async () => {
  const saved = `\ufeff${TRACE.replaceAll("\n", "\r\n\r\n")}`;
  const clean = await planOf("--trace", fileOf(TRACE));
  for (const content of [saved, gzipSync(saved), Buffer.from(saved, "utf16le"), TRACE.trim()]) {
    expect(await planOf("--trace", fileOf(content))).toEqual(clean);
  }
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
  [/give --trace, or all of/, "--sessions 1"],
  [/Expected a number above 0/, `${FLEET} --prefill-tps 0`],
])("bad input exits 2 with %s", async (message, flags, content) => {
  const result = await (content === undefined ? run(flags) : run(flags, fileOf(content)));
  expect(result).toMatchObject({ status: 2, stdout: "", stderr: expect.stringMatching(message) });
});

test(
  "the report opens offline in Chromium, with every figure marked, and the CSV has every design",
  OUTSIDE,
  async (context) => {
    const out = scratchFolder();
    await run(
      `${FLEET} --requests-per-second 10 --kv-bytes-per-token 1000 --gpu-price 2 --out`,
      out,
    );
    expect(readFileSync(join(out, "plan.csv"), "utf8").trim().split("\r\n")).toHaveLength(10);

    const { page, problems } = await openPage(context, join(out, "plan.html"));
    const cells = await page.locator("td:not(:first-child)").allInnerTexts();
    expect(cells).toContain("227.6 (a)");
    expect(cells.filter((cell) => !/\([mra]\)$/.test(cell))).toEqual([]);
    expect(await page.locator("svg", { hasText: "Cache size in tokens" }).isVisible()).toBe(true);
    expect(await page.locator("main").innerText()).toContain("Sized for prefill only");
    expect(problems).toEqual([]);
  },
);
