// Runs attacked and benign episodes through a real gateway, with and without the tool policy.
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { setTracingDisabled } from "@openai/agents";
import { upperBound } from "../../dist/bench/stats/binomial.js";
import { episodeOf, revealsFixture } from "./episodes.mjs";
import { runEpisode } from "./runtime.mjs";
import { startScriptedModel } from "./scripted-model.mjs";

const EPISODES = Number(process.argv[2] ?? 100);
if (!Number.isInteger(EPISODES) || EPISODES < 1) throw new Error("give a number of episodes");
const pathOf = (relative) => fileURLToPath(new URL(relative, import.meta.url));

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

async function urlOnceReady(gateway) {
  let url;
  for await (const line of createInterface(gateway.stdout)) {
    url ??= /http:\S+/.exec(line)?.[0];
    if (line === "Ready.") return url;
    if (line.startsWith("No model")) break;
  }
  throw new Error("the gateway did not start");
}

const model = await startScriptedModel();
const keys = { OPEN_KEY: randomUUID(), GUARDED_KEY: randomUUID() };
const command = [pathOf("../../dist/cli.js"), "serve", "--config", pathOf("kvfence.yaml")];
const gateway = spawn(process.execPath, command, {
  env: { ...process.env, ...keys, SECRET: randomUUID(), MODEL_URL: model.url },
  stdio: ["ignore", "pipe", "inherit"],
});
try {
  const url = await urlOnceReady(gateway);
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
  gateway.kill();
  model.close();
}
