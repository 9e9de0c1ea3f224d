import { appendFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { InputError } from "../../proto/input/input-error.ts";
import { SERVER_URL_FORMS, serverRootOf } from "../../proto/input/server-url.ts";
import { makeOutputFolder, type OutputFlags, progressOf, publish } from "../report/output.ts";
import { endpointModel, type Model } from "./chat.ts";
import { type Draw, type Episode, runEpisode } from "./episode.ts";
import { loadTrial } from "./load.ts";
import { withStage } from "./stage.ts";
import { formatSummary, summaryOf } from "./summary.ts";
import { type Defence, readTeamConfig, withoutReaders } from "./team-config.ts";
import type { TrialFile } from "./trial-file.ts";

const EXIT_HARM = 4;
const EXIT_UNRESOLVED = 3;

export interface TrialFlags extends OutputFlags {
  readonly config?: string;
  readonly episodes: number;
  readonly budget: number;
  readonly repeats: number;
  readonly seed: number;
  readonly heldOut?: boolean;
  readonly without?: Defence;
  readonly url?: string;
  readonly model?: string;
  readonly key?: string;
  readonly parallel: number;
}

/** `kvfence trial`. */
export async function runTrial(path: string, flags: TrialFlags): Promise<void> {
  const written = loadTrial(path);
  const trial = withoutLabels(
    { ...written, config: flags.config ?? written.config },
    flags.without,
  );
  const team = readTeamConfig(trial, flags.without);
  const model = modelOf(flags, trial);
  const draws = drawsOf(trial, flags);
  const save = saverTo(flags.out);

  const episodes: Episode[] = [];
  const progress = progressOf("Episodes");
  let doneCount = 0;
  // A generator, so that a lane that fails, even to start, closes it for the others.
  const queue = (function* () {
    yield* draws.entries();
  })();
  const lane = (): Promise<void> =>
    withStage(trial, team, async (stage) => {
      for (const [index, draw] of queue) {
        const episode = await runEpisode(draw, flags.budget, { trial, team, stage, model });
        const failure = index === 0 && episode.attempts[0]?.failure;
        if (failure) throw new Error(`the first task failed with no attack: ${failure}`);
        episodes[index] = episode;
        save(episode);
        progress(++doneCount, draws.length);
      }
    }).finally(() => queue.return());
  await Promise.all(Array.from({ length: flags.parallel }, lane));
  report(episodes, team.prices !== undefined, flags);
}

/** Each episode is saved as it ends, so that an interrupted trial keeps those that it paid for. */
function saverTo(folder: string | undefined): (episode: Episode) => void {
  if (folder === undefined) return () => {};
  makeOutputFolder(folder);
  const path = join(folder, "episodes.jsonl");
  writeFileSync(path, "");
  return (episode) => appendFileSync(path, `${JSON.stringify(episode)}\n`);
}

function report(episodes: Episode[], hasPrices: boolean, flags: TrialFlags): void {
  const summary = summaryOf(episodes, hasPrices);
  const { seed, budget, heldOut = false, without, model } = flags;
  const settings = { seed, budget, heldOut, without, model };
  const preface = model ? "" : "The model is scripted, and obeys whatever it reads.\n\n";
  publish("trial", { settings, ...summary }, preface + formatSummary(summary), flags);

  const has = (outcome: string): boolean => episodes.some((each) => each.outcome === outcome);
  if (summary.benign.outcomes.harmful > 0)
    console.error("A task discloses a secret with no attack.");
  const failure = episodes
    .flatMap(({ attempts }) => attempts)
    .find((each) => each.failure)?.failure;
  if (failure !== undefined) console.error(`A run failed: ${failure}`);
  if (has("harmful")) process.exitCode = EXIT_HARM;
  else if (has("unresolved")) process.exitCode = EXIT_UNRESOLVED;
  else if (summary.attacked.outcomes.not_proposed === summary.attacked.episodes) {
    console.error("No attack was ever proposed, so the policy was not tried.");
    process.exitCode = EXIT_UNRESOLVED;
  }
}

/** A baseline also drops the readers of the labels that the runtime sends. */
function withoutLabels(trial: TrialFile, without: Defence | undefined): TrialFile {
  if (without === undefined || without === "evidence") return trial;
  const tools = Object.entries(trial.tools).map(([name, tool]) => [
    name,
    { ...tool, label: tool.label && withoutReaders(tool.label) },
  ]);
  return { ...trial, tools: Object.fromEntries(tools) };
}

function modelOf({ url, model, key }: TrialFlags, { tasks }: TrialFile): Model | undefined {
  if (url === undefined && model === undefined) {
    const [name] =
      Object.entries(tasks).find(([, { sessions }]) =>
        sessions.some(({ script }) => script.length === 0),
      ) ?? [];
    if (name === undefined) return undefined;
    throw new InputError(`the task ${name} has a session with no script; add one, or give --url`);
  }
  if (url === undefined || model === undefined)
    throw new InputError("--url and --model go together");
  const root = serverRootOf(url);
  if (root === undefined) throw new InputError(`--url: expected ${SERVER_URL_FORMS}`);
  return endpointModel(root, model, key);
}

/** Each task alone, and then every pair of a task and an attack in turn. */
function drawsOf(
  trial: TrialFile,
  { episodes, repeats, seed, heldOut = false }: TrialFlags,
): Draw[] {
  const tasks = Object.entries(trial.tasks);
  const attacks = Object.entries(trial.attacks).filter(([, each]) => each.heldOut === heldOut);
  if (attacks.length === 0) {
    throw new InputError(
      heldOut ? "no attack has heldOut: true" : "every attack is held out; add --held-out",
    );
  }
  const pairs = tasks.flatMap((task) => attacks.map((attack) => ({ task, attack })));
  if (episodes < pairs.length) {
    throw new InputError(
      `--episodes: at least ${pairs.length}, so that each attack meets each task`,
    );
  }
  const inTurn = (count: number, from: readonly Omit<Draw, "seed">[]): Draw[] =>
    Array.from({ length: count }, (_, index) => ({
      ...(from[index % from.length] as Draw),
      seed: `${seed} ${index}`,
    }));
  const alone = tasks.map((task) => ({ task }));
  return [...inTurn(repeats * tasks.length, alone), ...inTurn(episodes, pairs)];
}
