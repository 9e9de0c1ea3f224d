import { readFileSync } from "node:fs";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { expect, test } from "vitest";
import { quickAudit } from "../../testing/audit.ts";
import { runCli } from "../../testing/cli.ts";
import { delta } from "../../testing/engines/fake-engine.ts";
import { keyOf, user } from "../../testing/gateway.ts";
import { serveHttp } from "../../testing/http-server.ts";
import { scratchFolder } from "../../testing/scratch.ts";
import { SLOW } from "../../testing/slow.ts";
import { analyse } from "./analysis.ts";
import { comparisonsOf } from "./plan.ts";
import { junitOf } from "./report/junit.ts";
import { summaryOf } from "./report/summary.ts";
import { readSamples } from "./sample-reader.ts";
import { settingsOf } from "./settings.ts";

const KEYS = { KVFENCE_VICTIM_KEY: keyOf("alice"), KVFENCE_PROBE_KEYS: keyOf("bob") };
/** The released audit of a padded gateway, which it passed. */
const SAVED = readFileSync(new URL("./fixtures/samples-v2-padded.jsonl", import.meta.url), "utf8");
const CONTEXT_WORDS = 300;

/** A double with no cache, so that an audit of it is quick. */
async function instantServer(scopeOf = () => undefined) {
  const wordCounts = [];
  const { url } = await serveHttp(async (request, response) => {
    const wordCount = (await json(request)).messages[0].content.split(" ").length;
    const scope = scopeOf(request.headers.authorization, wordCounts.push(wordCount));
    response.writeHead(wordCount > CONTEXT_WORDS ? 400 : 200, scope && { "kvfence-scope": scope });
    response.end(JSON.stringify(delta({ content: "a" }, "stop")));
  });
  return { url, wordCounts };
}

function paddedConfig() {
  const config = JSON.stringify({
    models: { m: { engine: "embedded", source: "tiny" } },
    policies: { default: { scope: "tenant", padding: { auto: true } } },
    keys: [user("alice"), user("bob")],
  });
  return join(scratchFolder({ config }), "config");
}

const settingsWith = (flags) =>
  settingsOf({ url: "http://127.0.0.1:1", config: paddedConfig(), samples: 20, ...flags }, {});

test.each([
  [{}, [], "bounded", true],
  [{}, ["loaded"], "leak", false],
  [{}, ["content"], "leak", false],
  [{ experiment: ["contention"] }, ["contention"], "bounded", false],
  [{ experimentSamples: 5 }, [], "inconclusive", false],
  [{ experimentMargin: 0.3 }, [], "bounded", false],
])("a padded config with %j and leaks in %j is %s", (flags, leaking, verdict, isFullPass) => {
  const settings = settingsWith(flags);
  const comparisons = comparisonsOf(settings);
  const trials = comparisons.flatMap(({ kind, trialsPerArm }, comparison) =>
    Array.from({ length: 2 * trialsPerArm }, (_, index) => ({
      comparison,
      arm: index % 2 ? "hit" : "miss",
      pair: index >> 1,
      values: { time_to_first_byte: leaking.includes(kind) ? index % 2 : 0 },
    })),
  );
  const result = analyse({ header: { ...settings, comparisons }, trials });
  expect(result).toMatchObject({ verdict, isFullPass, boundaries: [{ verdict: "bounded" }] });
});

test("padded samples of version 2 open, and do not pass without both experiments", () => {
  const result = analyse(readSamples(join(scratchFolder({ saved: SAVED }), "saved")));
  expect(result).toMatchObject({
    verdict: "inconclusive",
    missingExperiments: ["loaded", "content"],
    boundaries: [{ verdict: "bounded", trials: { hit: 15, miss: 15 } }],
  });
  expect(summaryOf(result)).toContain("cannot pass without --experiment loaded content");
  expect(junitOf(result)).toContain('errors="2"');
});

test(
  "--resume adds both to them, spends no more than it said, and then keeps the load",
  SLOW,
  async () => {
    const { url, wordCounts } = await instantServer();
    const path = join(scratchFolder({ saved: SAVED.replace(/http:[^"]+/, url) }), "saved");
    const flags = `--model m --expect-padded --prompt-tokens 100 --no-stream --samples 15 --json`;
    const resume = (...more) =>
      runCli(["audit", "--url", url, ...flags.split(" "), "--resume", path, ...more], KEYS);
    const promisedIn = ({ stderr }) =>
      /up to ([\d,]+) requests, with about ([\d,]+)/
        .exec(stderr)
        .slice(1)
        .map((number) => Number(number.replaceAll(",", "")));

    const first = await resume("--experiment-samples", "2");
    const [requests, tokens] = promisedIn(first);
    expect(wordCounts.length).toBeLessThanOrEqual(requests);
    expect(wordCounts.reduce((sum, count) => sum + count)).toBeLessThanOrEqual(tokens);
    // Only the tries that find the context's length pass it.
    expect(wordCounts.filter((count) => count > CONTEXT_WORDS)).toEqual([2052, 1028, 516]);
    const [{ load }] = JSON.parse(first.stdout).experiments;

    wordCounts.length = 0;
    const second = await resume("--experiment-samples", "3");
    expect(wordCounts.length).toBe(3 + 2 * (2 + load.prompts) + 2 * 3);
    expect(promisedIn(second)[0]).toBe(wordCounts.length);
    const result = JSON.parse(second.stdout);
    expect([second.status, result.missingExperiments]).toEqual([3, []]);
    expect(result.experiments).toMatchObject([
      { experiment: "loaded", load, trials: { hit: 3 }, entersVerdict: true },
      { experiment: "content", signal: "seeded text", trials: { hit: 3 }, entersVerdict: true },
    ]);
    expect(summaryOf(analyse(readSamples(path)))).toContain(
      `chose a load of ${load.tokens.toLocaleString("en")} tokens`,
    );

    expect(await resume("--load-key", keyOf("zoe"))).toMatchObject({
      status: 2,
      stderr: expect.stringContaining("differs in loadKey"),
    });
  },
);

test.each([
  [
    "a probe's, after its first replies",
    false,
    (key, count) => key.includes("bob") && count > 20,
    10,
  ],
  ["the victim's", false, (key, count) => key.includes("alice") && count > 20, 10],
  ["from the start, against the config", true, (key) => key.includes("bob"), 10],
  ["never", true, () => false, 0],
])("narrowed scopes are counted: %s", async (_, hasConfig, isNarrowed, narrowedTrials) => {
  const { url } = await instantServer((...facts) => (isNarrowed(...facts) ? "user" : "tenant"));
  const flags = { onlyExperiments: true, experiment: ["content"], experimentSamples: 5 };
  const config = hasConfig ? paddedConfig() : undefined;
  const result = await quickAudit(url, { ...flags, config, promptTokens: 20, stream: false });
  expect(result.experiments).toMatchObject([{ narrowedTrials }]);
  expect(summaryOf(result).includes("in 10 of 10 trials of content")).toBe(narrowedTrials > 0);
});

test.each([
  [/--only-experiments needs --experiment/, { onlyExperiments: true }],
  [/--load-url must be/, { loadUrl: "ftp://127.0.0.1" }],
  [/^the key of the load is empty/, { loadKey: "two words" }],
  [/need --experiment loaded/, { loadTokens: 99, onlyExperiments: true, experiment: ["order"] }],
])("bad flags are refused with %s", (message, flags) => {
  expect(() => settingsWith(flags)).toThrow(message);
});
