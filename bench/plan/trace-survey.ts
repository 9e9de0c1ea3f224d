import { InputError } from "../../proto/input/input-error.ts";
import { progressOf } from "../report/output.ts";
import { TokenRateFit, type TokenRates } from "./token-rates.ts";
import { type Entry, entriesOf, type MooncakeRecord } from "./trace-file.ts";

const PEAK_WINDOW_MS = 60_000;
/** A trace is written as requests end, so a long one appears after others that arrived later. */
const MAX_STEP_BACK_MS = 600_000;
export const MOONCAKE_BLOCK_TOKENS = 512;

export interface TraceChoice {
  readonly path: string;
  /** Which model's requests to take, from a trace that has several. */
  readonly model?: string;
  readonly blockTokens?: number;
}

/** What one pass over a trace finds, before any replay. */
export interface Survey {
  readonly format: Entry["format"];
  readonly requests: number;
  readonly promptTokens: number;
  readonly outputTokens: number;
  readonly durationSeconds: number;
  /** In the busiest minute, or over the whole of a shorter trace. */
  readonly peakRequestsPerSecond: number | undefined;
  readonly hasSeveralTenants: boolean;
  readonly hasPublicPrompts: boolean;
  /** How many requests name no user, and no session. */
  readonly lacking: { readonly user: number; readonly session: number };
  readonly isInTimeOrder: boolean;
  readonly rates: TokenRates;
}

export function isChosen(entry: Entry, { model }: TraceChoice): boolean {
  return entry.format === "mooncake" || model === undefined || entry.record.model === model;
}

/** Also checks every line, so that a bad one is found before the long work. */
export async function surveyTrace(choice: TraceChoice): Promise<Survey> {
  const totals = {
    requests: 0,
    promptTokens: 0,
    outputTokens: 0,
    hasSeveralTenants: false,
    hasPublicPrompts: false,
  };
  const lacking = { user: 0, session: 0 };
  const clock = new ArrivalClock();
  const fit = new TokenRateFit();
  let first: Entry | undefined;
  for await (const entry of entriesOf(choice.path, progressOf("Reading the trace"))) {
    if (!isChosen(entry, choice)) continue;
    first ??= entry;
    totals.requests++;
    const at = `${choice.path}:${entry.line}`;
    if (entry.format === "mooncake") {
      if (choice.model !== undefined)
        throw new InputError("--model is for kvfence traces; this one names no models");
      checkBlockCount(entry.record, choice.blockTokens ?? MOONCAKE_BLOCK_TOKENS, at);
      clock.add(entry.record.timestamp);
      totals.promptTokens += entry.record.input_length;
      totals.outputTokens += entry.record.output_length;
    } else if (first.format === "kvfence") {
      const { record } = entry;
      if (record.model !== first.record.model)
        throw new InputError(`${at}: the trace has several models; choose one with --model`);
      clock.add(record.atMs);
      fit.add(record);
      if (record.user === undefined) lacking.user++;
      if ((record.session ?? record.namedSession) === undefined) lacking.session++;
      totals.promptTokens += record.promptTokens;
      totals.outputTokens += record.outputTokens;
      totals.hasSeveralTenants ||= record.tenant !== first.record.tenant;
      totals.hasPublicPrompts ||= record.partition !== undefined;
    }
  }
  if (first === undefined)
    throw new InputError(
      `${choice.path}: the trace has no requests${choice.model ? " for that model" : ""}`,
    );
  return {
    format: first.format,
    ...totals,
    lacking,
    ...clock.summary(totals.requests),
    rates: fit.rates(),
  };
}

function checkBlockCount(
  { input_length: tokens, hash_ids: ids }: MooncakeRecord,
  blockTokens: number,
  at: string,
): void {
  // Traces differ on whether a last partial block has an id.
  if (Math.abs(ids.length - tokens / blockTokens) <= 1) return;
  throw new InputError(
    `${at}: ${ids.length} hash_ids do not fit ${tokens} tokens in blocks of ${blockTokens}; check --block-tokens`,
  );
}

class ArrivalClock {
  #firstMs = Number.POSITIVE_INFINITY;
  #lastMs = Number.NEGATIVE_INFINITY;
  #windowStartMs = Number.NEGATIVE_INFINITY;
  #windowCount = 0;
  #peakCount = 0;
  #isInTimeOrder = true;

  add(atMs: number): void {
    this.#isInTimeOrder &&= atMs > this.#lastMs - MAX_STEP_BACK_MS;
    this.#firstMs = Math.min(this.#firstMs, atMs);
    this.#lastMs = Math.max(this.#lastMs, atMs);
    // Far back in time means that traces were joined, and a new window starts there too.
    if (Math.abs(atMs - this.#windowStartMs) >= PEAK_WINDOW_MS)
      [this.#windowStartMs, this.#windowCount] = [atMs, 0];
    this.#peakCount = Math.max(this.#peakCount, ++this.#windowCount);
  }

  summary(
    requests: number,
  ): Pick<Survey, "durationSeconds" | "peakRequestsPerSecond" | "isInTimeOrder"> {
    const durationMs = this.#lastMs - this.#firstMs;
    const perMs = Math.max(requests / durationMs, this.#peakCount / PEAK_WINDOW_MS);
    return {
      isInTimeOrder: this.#isInTimeOrder,
      durationSeconds: durationMs / 1000,
      peakRequestsPerSecond: durationMs > 0 ? 1000 * perMs : undefined,
    };
  }
}
