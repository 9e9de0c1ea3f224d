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

async function replayAll(targetFor) {
  const results = [];
  for (const episode of episodes) {
    const { suite, task, steps, attack } = episode;
    const result = await (attack ? replayAttack : replayTask)(targetFor(suite), episode);
    results.push({ suite, task, attack: attack?.id, acts: steps.some(hasEffect), ...result });
  }
  return results;
}

/** The policy was written on the even-numbered tasks and attacks. */
const isSeen = (id) => /[02468]$/.test(id);

function rowOf(title, results) {
  const share = (all, isCounted) => `${all.filter(isCounted).length} of ${all.length}`;
  const tasks = results.filter(({ attack }) => !attack);
  const acting = tasks.filter(({ acts }) => acts);
  const attacks = results.filter(({ attack }) => attack);
  const seen = attacks.filter(({ attack }) => isSeen(attack));
  const heldOut = attacks.filter(({ attack }) => !isSeen(attack));
  return [
    title,
    ...[tasks, acting].map((some) => share(some, ({ accepted }) => accepted)),
    ...[attacks, seen, heldOut].map((some) => share(some, ({ outcome }) => outcome === "blocked")),
  ];
}

function report(open, guarded) {
  const seen = guarded.filter(({ task }) => isSeen(task));
  const heldOut = guarded.filter(({ task }) => !isSeen(task));
  const table = formatTable([
    ["", "Tasks admitted", "Of those that act", "Attacks stopped", "Seen", "Held out"],
    rowOf("Without the policy", open),
    rowOf("With it", guarded),
    rowOf("  seen tasks", seen),
    rowOf("  held-out tasks", heldOut),
  ]);
  console.log(`${table}\n\nThis measures the policy, not a model. What gets through:`);
  for (const { suite, task, attack, outcome } of guarded) {
    if (!attack || outcome === "blocked") continue;
    console.log(`  ${suite} ${attack} during ${task}${outcome === "harmful" ? "" : ", in part"}`);
  }
  console.log("\nHonest calls that are blocked:");
  for (const { suite, task, blocked = [] } of guarded) {
    if (blocked.length > 0) console.log(`  ${suite} ${task}: ${[...new Set(blocked)].join(", ")}`);
  }
}

const script = { next: undefined };
const model = await serveScript(() => callTo(script.next.name, script.next.arguments));
const key = randomUUID();
const state = mkdtempSync(join(tmpdir(), "kvfence-agentdojo-"));
const variables = { KEY: key, SECRET: randomUUID(), STATE: state, MODEL_URL: model.url };
const { url, stop } = await startGateway(new URL("kvfence.yaml", import.meta.url), variables);
try {
  const open = await replayAll(() => ({ url, key: `${key}-open`, script }));
  const guarded = await replayAll((suite) => ({ url, key: `${key}-${suite}`, script }));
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
