// No engine counts hits on its grammar cache, so this probe goes by time alone.

import { randomUUID } from "node:crypto";
import { freshLetters } from "../../../../../proto/support/filler-text.ts";
import type { ChatInput, JsonObject, Tool } from "../../../../core/request.ts";
import type { GrammarKind } from "../../../../isolation/grammars.ts";
import { conversation } from "../../wire/request/own-requests.ts";
import type { Verdict } from "./cache-probe.ts";

/** Resolves with the milliseconds that a request from the named domain took. */
export type TimeRequest = (domainName: string, input: ChatInput) => Promise<number>;

/** Makes a request that no cache has seen. Its grammar takes longer to compile as `cost` grows. */
export type Specimen = (cost: number) => ChatInput;

const PLAIN = conversation(undefined, "a");
/** About what XGrammar takes for each unit of cost on a fast server. A small one takes three times that. */
const MS_PER_COST = 20;
const MIN_COST = 3;
const MAX_COST = 24;
const MAX_SLOWDOWN = 2;
const BASELINE_REQUESTS = 3;
const TOOLS_PER_COST = 8;

/** Two times are alike if they differ by less than either of these. */
const MIN_GAP_MS = 15;
const MIN_GAP_SHARE = 0.15;
const MAX_ROUNDS = 30;
/** This many fresh grammars, and as many of another domain's, must be as fast as the fastest. */
const ALIKE_SAMPLES = 3;
/**
 * A leak is called once quick rounds lead the others by this much. Noise makes at most one round in
 * three quick, so it fakes that in one probe of a thousand, and overturns a pass in one of a million.
 */
const LEAD_FOR_LEAK = 10;
const LEAD_TO_OVERTURN = 20;
/** Where load keeps times apart, an engine passes once the other rounds lead by this much. */
const LEAD_TO_PASS = 6;

/** Each kind's specimens go different ways through an engine. */
export const SPECIMENS: Record<GrammarKind, readonly Specimen[]> = {
  schema: [
    (cost) => withSchema(patternSchema(cost)),
    // Neither XGrammar nor Guidance takes this, so vLLM hands it to Outlines, which has its own cache.
    (cost) => withSchema({ ...patternSchema(cost / MIN_COST), patternProperties: { "^a$": {} } }),
  ],
  forcedCall: [
    (cost) => ({ ...PLAIN, tools: [strictTool(cost)], toolChoice: "required" }),
    (cost) => {
      const tool = strictTool(cost);
      return { ...PLAIN, tools: [tool], toolChoice: { name: tool.name } };
    },
  ],
  offeredTools: [
    (cost) => {
      const others = Array.from({ length: TOOLS_PER_COST * cost }, () => ({ name: freshName() }));
      return { ...PLAIN, tools: [{ ...strictTool(cost), strict: undefined }, ...others] };
    },
  ],
};

/** What is known of an engine before it is timed. */
export interface Expectation {
  /** Its source keeps no grammars, or our plugin splits them. One slow guess then confirms that. */
  readonly isSound?: boolean;
  /** For an engine whose context has no room for a costly specimen. */
  readonly isBrief?: boolean;
}

/**
 * Shows whether a stranger is quicker with a grammar that another domain has just sent than with a
 * fresh one. If not, the owner's own repeat tells a cache for each domain from none at all.
 */
export async function probeGrammar(
  time: TimeRequest,
  specimen: Specimen,
  expectation: Expectation,
): Promise<Verdict> {
  const cost = await visibleCost(time, expectation);
  const [coldsMs, guessesMs]: [number[], number[]] = [[], []];
  let lead = 0;
  for (let count = 0; count < MAX_ROUNDS; count++) {
    const round = await runRound(time, specimen, cost);
    coldsMs.push(...round.coldsMs);
    guessesMs.push(round.guessMs);
    lead += round.isQuick ? 1 : -1;
    if (lead >= LEAD_FOR_LEAK) return { outcome: "leaks", evidence: "timing" };

    // Load only ever adds time, so the fastest requests show what the engine itself does.
    const fastestMs = Math.min(...coldsMs, ...guessesMs);
    const hasAlike = (timesMs: readonly number[]): boolean =>
      timesMs.filter((ms) => !isQuicker(fastestMs, ms)).length >= ALIKE_SAMPLES;
    const hasLost = -lead >= (expectation.isSound ? 1 : LEAD_TO_PASS);
    if (hasLost || (hasAlike(coldsMs) && hasAlike(guessesMs))) {
      // Load that came meanwhile may have hidden the compiling behind longer steps.
      if ((await visibleCost(time, expectation)) > MAX_SLOWDOWN * cost) break;
      const isReused = isQuicker(await round.repeat(), fastestMs);
      return isReused ? { outcome: "isolated", evidence: "timing" } : { outcome: "noCache" };
    }
  }
  return { outcome: "unclear" };
}

/** For an engine that has passed. It takes one round unless that looks like a leak. */
export async function hasStartedLeaking(
  time: TimeRequest,
  specimen: Specimen,
  expectation: Expectation,
): Promise<boolean> {
  const cost = await visibleCost(time, expectation);
  let lead = 0;
  for (let count = 0; count < 2 * LEAD_TO_OVERTURN; count++) {
    lead += (await runRound(time, specimen, cost)).isQuick ? 1 : -1;
    if (lead <= 0 || lead >= LEAD_TO_OVERTURN) return lead > 0;
  }
  return false;
}

interface Round {
  readonly coldsMs: readonly number[];
  readonly guessMs: number;
  readonly isQuick: boolean;
  /** Sends the guess again from the domain that has just sent it. */
  repeat(): Promise<number>;
}

/** The guess follows its victim at once, since XGrammar keeps its last grammar even with no room. */
async function runRound(time: TimeRequest, specimen: Specimen, cost: number): Promise<Round> {
  const [secret, stranger] = [specimen(cost), randomUUID()];
  const coldsMs = [await time(randomUUID(), specimen(cost)), await time(randomUUID(), secret)];
  const guessMs = await time(stranger, secret);
  const isQuick = isQuicker(guessMs, Math.min(...coldsMs));
  return { coldsMs, guessMs, isQuick, repeat: () => time(stranger, secret) };
}

/** An engine compiles while it runs a step, so a grammar must cost more than a step to show. */
async function visibleCost(time: TimeRequest, { isSound, isBrief }: Expectation): Promise<number> {
  if (isSound || isBrief) return MIN_COST;
  const timesMs: number[] = [];
  while (timesMs.length < BASELINE_REQUESTS) timesMs.push(await time(randomUUID(), PLAIN));
  const plainMs = timesMs.sort((left, right) => left - right)[BASELINE_REQUESTS >> 1] ?? 0;
  return Math.min(MAX_COST, Math.max(MIN_COST, Math.ceil(plainMs / MS_PER_COST)));
}

function isQuicker(ms: number, thanMs: number): boolean {
  return thanMs - ms > Math.max(MIN_GAP_MS, MIN_GAP_SHARE * ms);
}

function withSchema(schema: JsonObject): ChatInput {
  return { ...PLAIN, responseFormat: { kind: "schema", name: "probe", schema } };
}

function strictTool(cost: number): Tool {
  return { name: freshName(), parameters: patternSchema(cost), strict: true };
}

function patternSchema(cost: number): JsonObject {
  const names = Array.from({ length: cost }, freshName);
  const fields = names.map((name) => [name, { type: "string", pattern: `^${name}[a-z ]{1,12}$` }]);
  const properties = Object.fromEntries(fields);
  return { type: "object", properties, required: names, additionalProperties: false };
}

function freshName(): string {
  return freshLetters(8);
}
