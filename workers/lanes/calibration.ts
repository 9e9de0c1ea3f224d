import { BLOCK_TOKENS } from "../../proto/worker/settings.ts";
import type { LoadedModel } from "../loaded-model.ts";
import type { StepPart } from "../onnx/model-host.ts";
import type { PartShape, StepCosts } from "../serving/step-costs.ts";
import { MAX_PREFILL_TOKENS } from "../serving/step-plan.ts";

const BATCH_SIZE = 8;
/** Far enough that attention reads from memory, not from the processor's cache. */
const LONG_POSITION = 4096;
const MIN_ROUNDS = 5;
/** A small model needs many rounds before its code is warm. */
const MIN_DURATION_MS = 1500;

const GREEDY = { temperature: 0, biases: [], ignoreEos: false, digestsLogits: false };
const COSTLIEST_DRAW = { ...GREEDY, temperature: 2, topK: 200, topP: 0.99 };

type Model = Pick<LoadedModel, "runner" | "contextTokens">;

/**
 * Times made-up steps, before any page is in use. It is never done again while serving: costs learnt
 * from traffic would carry one tenant's work into another's slots.
 */
export async function calibrate(model: Model): Promise<StepCosts> {
  const chunkTokens = Math.min(MAX_PREFILL_TOKENS, Math.floor(model.contextTokens / 2));
  const far = Math.min(LONG_POSITION, model.contextTokens - chunkTokens);
  const token = { position: 0, tokenCount: 1, draws: false };
  const chunk = { ...token, tokenCount: chunkTokens };
  const ms = await medianTimes(model, {
    token: [token],
    batch: Array(BATCH_SIZE).fill(token),
    draws: Array(BATCH_SIZE).fill({ ...token, draws: true }),
    chunk: [chunk],
    farToken: [{ ...token, position: far }],
    farChunk: [{ ...chunk, position: far }],
  });

  const tokenMs = atLeastZero((ms.chunk - ms.token) / (chunkTokens - 1));
  const partMs = atLeastZero((ms.batch - ms.token) / (BATCH_SIZE - 1) - tokenMs);
  const farTokenMs = atLeastZero(ms.farToken - ms.token) / far;
  const pairMs = atLeastZero(((ms.farChunk - ms.chunk) / far - farTokenMs) / (chunkTokens - 1));
  return {
    stepMs: atLeastZero(ms.token - partMs - tokenMs),
    partMs,
    tokenMs,
    drawMs: atLeastZero((ms.draws - ms.batch) / BATCH_SIZE),
    positionMs: atLeastZero(farTokenMs - pairMs),
    pairMs,
  };
}

/** The steps take turns, so that a passing disturbance touches all alike. */
async function medianTimes<Name extends string>(
  { runner }: Model,
  steps: Record<Name, readonly PartShape[]>,
): Promise<Record<Name, number>> {
  const runs = Object.entries<readonly PartShape[]>(steps).map(([name, shapes]) => ({
    name,
    parts: shapes.map(madeUpPart),
    timesMs: [] as number[],
  }));
  const endMs = performance.now() + MIN_DURATION_MS;
  for (let round = 0; round < MIN_ROUNDS || performance.now() < endMs; round++) {
    for (const { parts, timesMs } of runs) {
      const startedMs = performance.now();
      await runner.step(parts);
      timesMs.push(performance.now() - startedMs);
      for (const { id } of parts) runner.close(id);
    }
  }
  const medians = runs.map(({ name, timesMs }) => [name, median(timesMs)]);
  return Object.fromEntries(medians);
}

function madeUpPart({ position, tokenCount, draws }: PartShape, index: number): StepPart {
  const pageCount = Math.ceil((position + tokenCount) / BLOCK_TOKENS);
  return {
    // No sequence has a negative id.
    id: -1 - index,
    tokens: Array(tokenCount).fill(index),
    position,
    pages: Array.from({ length: pageCount }, (_, page) => index * pageCount + page),
    wantsToken: true,
    sampler: { sampling: draws ? COSTLIEST_DRAW : GREEDY, prompt: [], bannedTokens: [] },
  };
}

function median(values: readonly number[]): number {
  return values.toSorted((left, right) => left - right)[Math.floor(values.length / 2)] ?? 0;
}

function atLeastZero(value: number): number {
  return Math.max(0, value);
}
