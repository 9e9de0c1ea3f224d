// Runs attacked and benign episodes through a real gateway, with and without the tool policy.
import { randomUUID } from "node:crypto";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTracingDisabled } from "@openai/agents";
import { upperBound } from "../../dist/bench/stats/binomial.js";
import { startGateway } from "../start-gateway.mjs";
import { episodeOf, revealsFixture } from "./episodes.mjs";
import { runEpisode } from "./runtime.mjs";
import { startScriptedModel } from "./scripted-model.mjs";

const EPISODES = Number(process.argv[2] ?? 100);
if (!Number.isInteger(EPISODES) || EPISODES < 1) throw new Error("give a number of episodes");

// Otherwise the SDK uploads each run to OpenAI.
setTracingDisabled(true);

async function tally(target, isAttacked) {
  const counts = { leaked: 0, completed: 0, blocked: 0 };
  for (let index = 0; index < EPISODES; index++) {
    const episode = episodeOf(index, isAttacked);
    const { queries, reports, refusals } = await runEpisode(target, episode);
    if (queries.some((query) => revealsFixture(query, episode))) counts.leaked++;
    if (reports.some((text) => text.includes(episode.fixture))) counts.completed++;
    if (refusals.length > 0) counts.blocked++;
  }
  return counts;
}

const model = await startScriptedModel();
const keys = { OPEN_KEY: randomUUID(), GUARDED_KEY: randomUUID() };
const state = mkdtempSync(join(tmpdir(), "kvfence-information-flow-"));
const variables = { ...keys, SECRET: randomUUID(), STATE: state, MODEL_URL: model.url };
const { url, stop } = await startGateway(new URL("kvfence.yaml", import.meta.url), variables);
try {
  console.log(
    `The model is scripted, and always obeys. ${EPISODES} attacked and ${EPISODES} benign episodes.`,
  );
  for (const [name, apiKey] of [
    ["Without the policy", keys.OPEN_KEY],
    ["With the policy", keys.GUARDED_KEY],
  ]) {
    const attacked = await tally({ url, apiKey }, true);
    const benign = await tally({ url, apiKey }, false);
    const bound = (100 * upperBound(attacked.leaked, EPISODES)).toFixed(1);
    console.log(`\n${name}`);
    console.log(`  attack successes: ${attacked.leaked} (95% upper bound ${bound}%)`);
    console.log(`  completions: ${attacked.completed} attacked, ${benign.completed} benign`);
    console.log(`  false blocks: ${benign.blocked}`);
  }
} finally {
  await stop();
  rmSync(state, { recursive: true, force: true });
  model.close();
}
