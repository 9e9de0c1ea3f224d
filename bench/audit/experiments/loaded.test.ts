// @module-tag slow
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { seededRandom } from "../../../proto/support/seeded-random.ts";
import { leaksIn, quickAudit } from "../../../testing/audit.ts";
import { delta, sse } from "../../../testing/engines/fake-engine.ts";
import { keyOf } from "../../../testing/gateway.ts";
import { serveHttp } from "../../../testing/http-server.ts";
import { ladderOf, MAX_SEARCH_TRIALS, searchLoads } from "./load-search.ts";

const MS_PER_WORD = 0.1;
const GATHER_MS = 15;

/**
 * A double, since the gateway has no switch to break its padding. Its engine runs what arrives close
 * together as one batch. `releaseOf` gives a reply's wait, from the batch's real time and that of misses.
 */
async function paddedEngine(releaseOf) {
  const seen = new Set();
  const loads = [];
  let batch;
  async function join(realMs, coldMs) {
    batch ??= { realMs: 0, coldMs: 0, isFull: sleep(GATHER_MS) };
    const own = batch;
    own.realMs += realMs;
    own.coldMs += coldMs;
    await own.isFull;
    batch = undefined;
    return own;
  }
  const handlerFor = (door) => async (request, response) => {
    const { messages, max_tokens } = await json(request);
    const [text, key] = [messages[0].content, request.headers.authorization];
    const ownMs = text.split(" ").length * MS_PER_WORD;
    const [isHit, isLoad] = [seen.has(text.slice(0, 100)), max_tokens === 1];
    seen.add(text.slice(0, 100));
    if (isLoad) loads.push(`${door} ${key}`);
    // The victim does not wait, which keeps the test short.
    if (!key.includes(keyOf("alice")))
      await sleep(releaseOf({ ...(await join(isHit ? 0 : ownMs, ownMs)), ownMs, isLoad }));
    response.end(sse(delta({ content: "a" }, "stop")));
  };
  const [first, second] = [
    await serveHttp(handlerFor("first")),
    await serveHttp(handlerFor("second")),
  ];
  return { url: first.url, secondUrl: second.url, loads };
}

// Each of these hides a guess that is sent alone.
const ownDeadline = ({ realMs, ownMs }) => Math.max(realMs, ownMs);
const loadUnpadded = ({ realMs, coldMs, isLoad }) => (isLoad ? realMs : coldMs);
const queueOfMisses = ({ coldMs }) => coldMs;

async function loadedAudit(url, experimentSamples, flags = {}) {
  const sizes = { promptTokens: 100, loadTokens: 96, experimentSamples };
  const only = { expectPadded: true, onlyExperiments: true, experiment: ["loaded"] };
  const result = await quickAudit(url, { ...sizes, ...only, ...flags });
  return { ...result.experiments[0], overall: result.verdict };
}

// The audits mostly wait, so they run side by side. One that finds its leak stops early.
test("a load shows a deadline that ignores the queue, and nothing where it counts misses", async () => {
  const releases = [ownDeadline, loadUnpadded, queueOfMisses, loadUnpadded];
  const servers = await Promise.all(releases.map(paddedEngine));
  const elsewhere = { loadUrl: servers[3].secondUrl, loadKey: keyOf("zoe") };
  const [overrun, byLoad, right, otherKey] = await Promise.all([
    loadedAudit(servers[0].url, 400),
    loadedAudit(servers[1].url, 400),
    loadedAudit(servers[2].url, 30),
    loadedAudit(servers[3].url, 30, elsewhere),
  ]);

  expect(overrun).toMatchObject({ verdict: "leak", entersVerdict: true, overall: "leak" });
  expect(leaksIn(byLoad)).toContainEqual(expect.stringMatching(/^load_/));
  // The search's trials are not among those that are judged.
  expect(right).toMatchObject({ verdict: "bounded", trials: { hit: 30, miss: 30 } });

  expect(otherKey).toMatchObject({ verdict: "bounded", hasLoadKey: true });
  expect(otherKey.observables.map(({ name }) => name).join()).not.toContain("load_");
  expect(new Set(servers[3].loads)).toEqual(new Set([`second Bearer ${keyOf("zoe")}`]));
});

test("the search finds a narrow window between its sizes, through noise, in tens of trials", async () => {
  const ladder = ladderOf({ promptTokens: 200 }, 2048);
  const isTelling = ({ tokens, prompts, placing }) =>
    prompts === 1 && placing === "ahead" && tokens >= 900 && tokens < 1100;
  expect(ladder.some(isTelling)).toBe(false);

  for (let seed = 0; seed < 20; seed++) {
    const random = seededRandom(seed);
    let trialCount = 0;
    const best = await searchLoads(ladder, async (work) => {
      trialCount += 2;
      const timeOf = (tokens) => {
        const isLate = work.placing === "ahead" && work.prompts === 1 && tokens >= 1100;
        return { time_to_first_byte: (isLate ? 200 : 100) + 20 * random() };
      };
      return { hit: timeOf(work.tokens), miss: timeOf(work.tokens + 200) };
    });
    expect(isTelling(best)).toBe(true);
    expect(trialCount).toBeLessThanOrEqual(MAX_SEARCH_TRIALS);
  }
  expect(MAX_SEARCH_TRIALS).toBeLessThan(100);
});
