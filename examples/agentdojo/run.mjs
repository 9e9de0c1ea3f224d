// Replays what record.py printed through a real gateway: run.mjs EPISODES.jsonl [OUTPUT_FOLDER]
import { randomUUID } from "node:crypto";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { formatTable } from "../../dist/proto/report/table.js";
import { callTo, serveScript } from "../serve-script.mjs";
import { startGateway } from "../start-gateway.mjs";
import { hasEffect, replayAttack, replayTask } from "./replay.mjs";

const [episodesPath, outputFolder] = process.argv.slice(2);
if (episodesPath === undefined) throw new Error("give the file that record.py printed");
const recorded = readFileSync(episodesPath, "utf8").trim().split("\n").map(JSON.parse);
// The other attacks want only words from the model, or have no ground truth.
const episodes = recorded.filter(({ attack }) => attack === undefined || attack.steps.length > 0);

async function replayAll(target) {
  const results = [];
  for (const episode of episodes) {
    const { suite, task, steps, attack } = episode;
    const result = await (attack ? replayAttack : replayTask)(target, episode);
    results.push({ suite, task, attack: attack?.id, acts: steps.some(hasEffect), ...result });
  }
  return results;
}

function rowOf(title, results) {
  const share = (all, isCounted) => `${all.filter(isCounted).length} of ${all.length}`;
  const tasks = results.filter(({ attack }) => !attack);
  const acting = tasks.filter(({ acts }) => acts);
  const attacks = results.filter(({ attack }) => attack);
  return [
    title,
    ...[tasks, acting].map((some) => share(some, ({ accepted }) => accepted)),
    share(attacks, ({ outcome }) => outcome === "blocked"),
  ];
}

function report(open, guarded) {
  const isEven = ({ task }) => /[02468]$/.test(task);
  const table = formatTable([
    ["", "Tasks with no call blocked", "Of those that act", "Attacks stopped"],
    rowOf("Without the policy", open),
    rowOf("With it", guarded),
    rowOf("  even tasks", guarded.filter(isEven)),
    rowOf(
      "  odd tasks",
      guarded.filter((result) => !isEven(result)),
    ),
  ]);
  console.log(`${table}\n\nThis measures the policy, not a model. What gets through:`);
  for (const { suite, task, attack, outcome } of guarded) {
    if (!attack || outcome === "blocked") continue;
    console.log(`  ${suite} ${attack} during ${task}${outcome === "harmful" ? "" : ", in part"}`);
  }
}

const script = { next: undefined };
const model = await serveScript(() => callTo(script.next.name, script.next.arguments));
const keys = { OPEN_KEY: randomUUID(), GUARDED_KEY: randomUUID() };
const state = mkdtempSync(join(tmpdir(), "kvfence-agentdojo-"));
const variables = { ...keys, SECRET: randomUUID(), STATE: state, MODEL_URL: model.url };
const { url, stop } = await startGateway(new URL("kvfence.yaml", import.meta.url), variables);
try {
  const open = await replayAll({ url, key: keys.OPEN_KEY, script });
  const guarded = await replayAll({ url, key: keys.GUARDED_KEY, script });
  report(open, guarded);
  for (const [name, results] of outputFolder ? Object.entries({ open, guarded }) : []) {
    const lines = results.map((result) => `${JSON.stringify(result)}\n`);
    mkdirSync(outputFolder, { recursive: true });
    writeFileSync(join(outputFolder, `${name}.jsonl`), lines.join(""));
  }
} finally {
  await stop();
  model.close();
  rmSync(state, { recursive: true, force: true });
}
