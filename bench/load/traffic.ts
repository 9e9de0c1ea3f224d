import { setTimeout as sleep } from "node:timers/promises";
import { addOutcome, OK, type Outcomes } from "../overhead/reply-check.ts";
import type { Answer } from "./client.ts";

export interface Visit extends Answer {
  /** When it should have been sent. Times count from here, so a late sender hides no delay. */
  readonly dueAtMs: number;
}

/** Poisson arrivals, which do not slow down when replies do. Resolves when all have ended. */
export async function openLoop(
  perSecond: number,
  seconds: number,
  ask: () => Promise<Answer>,
  startMs: number = performance.now(),
): Promise<Visit[]> {
  const gapMs = (): number => (-1000 * Math.log(1 - Math.random())) / perSecond;
  const endMs = startMs + 1000 * seconds;
  const visits: Promise<Visit>[] = [];
  for (let nextMs = startMs + gapMs(); nextMs < endMs; nextMs += gapMs()) {
    const dueAtMs = nextMs;
    while (performance.now() < dueAtMs) await sleep(dueAtMs - performance.now());
    visits.push(ask().then((answer) => ({ ...answer, dueAtMs })));
  }
  return Promise.all(visits);
}

/** Keeps `concurrency` requests in progress. It keeps only counts, so it can run for hours. */
export async function closedLoop(
  concurrency: number,
  seconds: number,
  ask: () => Promise<Answer>,
): Promise<Outcomes> {
  const endMs = performance.now() + 1000 * seconds;
  const outcomes: Outcomes = {};
  const lane = async (): Promise<void> => {
    while (performance.now() < endMs) addOutcome(outcomes, (await ask()).outcome);
  };
  await Promise.all(Array.from({ length: concurrency }, lane));
  return outcomes;
}

export function outcomesOf(answers: readonly Answer[]): Outcomes {
  const outcomes: Outcomes = {};
  for (const { outcome } of answers) addOutcome(outcomes, outcome);
  return outcomes;
}

export function firstTokenTimesMs(visits: readonly Visit[]): number[] {
  return visits
    .filter(({ outcome }) => outcome === OK)
    .map(({ firstTokenAtMs, dueAtMs }) => firstTokenAtMs - dueAtMs);
}

/** Gives the items in turn, for ever. */
export function rotation<Item>(items: readonly Item[]): () => Item {
  let turn = 0;
  return () => items[turn++ % items.length] as Item;
}
