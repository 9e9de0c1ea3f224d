import { setMaxListeners } from "node:events";
import { freshText } from "../../../proto/support/filler-text.ts";
import { withDeadline } from "../../core/deadline.ts";
import { GatewayError } from "../../core/errors.ts";
import type { ChatInput, JsonObject, TextInput } from "../../core/request.ts";
import type { EngineContext } from "../../engines/context.ts";
import type { Replica } from "../../engines/replica.ts";
import type { Caller } from "../../identity/caller.ts";
import { singleUseJob } from "../../isolation/job.ts";
import { promptLengthOf } from "../prompt-length.ts";
import type { Costs } from "./costs.ts";

const PROBE_TIMEOUT_MS = 120_000;
const SHORT_WORDS = 8;
const LENGTHS_IN_WORDS = [SHORT_WORDS, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16_384];
const REPEATS = 3;
/** Longer prompts are extrapolated, so that measuring does not keep a slow engine from its callers. */
const LONGEST_PROBE_MS = 400;
const STREAM_TOKENS = [8, 32, 128];
/** A stream is lengthened until it lasts this long, and for some cycles of the worker's lanes. */
const SHORTEST_STREAM_MS = 40;
const SHORTEST_STREAM_CYCLES = 3;
const MAX_BATCH = 16;
/** Drawing a token takes longer than finding the likeliest. */
const SAMPLING = { temperature: 1, topP: 0.95 };

export interface Subject {
  readonly replica: Replica;
  /** The requests are treated like this caller's, but each in a domain that is used once. */
  readonly caller: Caller;
  readonly context: EngineContext;
  /** Keep a reply going to its limit, where the engine has such a field. */
  readonly endlessFields: JsonObject;
  /** Called before each request. The function returned is called after it. */
  onRequest(bytes: number): () => void;
}

interface Timing {
  readonly wordCount: number;
  readonly promptLength: number;
  readonly firstTokenMs: number;
  /** Absent for a reply of one token. */
  readonly tokenMs: number | undefined;
  readonly streamMs: number;
}

type Time = (wordCount: number, outputTokens: number) => Promise<Timing>;

/** Times made-up requests that no cache has seen. */
export async function measureCosts(subject: Subject, signal: AbortSignal): Promise<Costs> {
  // Every replica of a model runs a batch under this one signal.
  setMaxListeners(0, signal);
  const measure = (kind: "chat" | "text"): Promise<Costs> =>
    costsFrom(subject.replica, (wordCount, outputTokens) =>
      withDeadline(
        signal,
        PROBE_TIMEOUT_MS,
        (limited) => timeRequest(subject, kind, wordCount, outputTokens, limited),
        subject.context.clock,
      ),
    );
  // A model with no chat template still completes text.
  return measure("chat").catch(() => measure("text"));
}

async function costsFrom(replica: Replica, time: Time): Promise<Costs> {
  const points = await coldCurve(time);
  const [shortest, longest] = [points[0], points.at(-1)] as [Timing, Timing];
  const outputTokens = await streamLength(time, replica.laneCycleMs ?? 0);
  const tokenMsOf = ({ tokenMs }: Timing): number => tokenMs ?? shortest.firstTokenMs;
  const stepMsAt = async (wordCount: number): Promise<number> =>
    median((await repeated(() => time(wordCount, outputTokens))).map(tokenMsOf));
  const stepMs = await stepMsAt(SHORT_WORDS);
  // Half of the longest leaves room for the reply.
  const far = points.at(-2) ?? shortest;
  const farStepMs = far === shortest || outputTokens === 1 ? stepMs : await stepMsAt(far.wordCount);

  const batchSize = Math.min(MAX_BATCH, replica.maxRunningRequests);
  const batches = await repeated(() =>
    Promise.all(Array.from({ length: batchSize }, () => time(SHORT_WORDS, outputTokens))),
  );
  const lastFirstMs = (batch: Timing[]): number =>
    Math.max(...batch.map(({ firstTokenMs }) => firstTokenMs));
  const perOther = (extraMs: number): number => Math.max(0, extraMs) / Math.max(1, batchSize - 1);
  const batchStepMs = median(batches.flat().map(tokenMsOf));
  const addedBytes = freshText(longest.wordCount).length - freshText(SHORT_WORDS).length;
  return {
    cold: points.map(({ promptLength, firstTokenMs }) => ({ promptLength, firstTokenMs })),
    requestMs: perOther(median(batches.map(lastFirstMs)) - shortest.firstTokenMs),
    stepMs,
    streamMs: perOther(batchStepMs - stepMs),
    positionMs: Math.max(0, farStepMs - stepMs) / far.promptLength,
    bytesPerToken: Math.max(1, addedBytes / (longest.promptLength - shortest.promptLength) || 1),
  };
}

async function coldCurve(time: Time): Promise<Timing[]> {
  const points: Timing[] = [];
  for (const wordCount of LENGTHS_IN_WORDS) {
    try {
      const samples = await repeated(() => time(wordCount, 1));
      const firstTokenMs = median(samples.map((sample) => sample.firstTokenMs));
      points.push({ ...(samples[0] as Timing), firstTokenMs });
      if (points.length > 1 && firstTokenMs > LONGEST_PROBE_MS) break;
    } catch (error) {
      const isPastContext =
        error instanceof GatewayError && error.code === "context_length_exceeded";
      if (isPastContext && points.length > 0) break;
      throw error;
    }
  }
  return points;
}

/** 1 for a model that makes no more, as when it embeds. */
async function streamLength(time: Time, cycleMs: number): Promise<number> {
  const wantedMs = Math.max(SHORTEST_STREAM_MS, SHORTEST_STREAM_CYCLES * cycleMs);
  for (const outputTokens of STREAM_TOKENS.slice(0, -1)) {
    const { tokenMs, streamMs } = await time(SHORT_WORDS, outputTokens);
    if (tokenMs === undefined) return 1;
    if (streamMs >= wantedMs) return outputTokens;
  }
  return STREAM_TOKENS.at(-1) as number;
}

/**
 * Includes counting the tokens, as a paced request's wait does. A request on a public prompt may be
 * rendered again for its proof, which takes about as long.
 */
async function timeRequest(
  { replica, caller, context, endlessFields, onRequest }: Subject,
  kind: "chat" | "text",
  wordCount: number,
  maxOutputTokens: number,
  signal: AbortSignal,
): Promise<Timing> {
  const { clock, prompts, secret, modelName: model } = context;
  const text = freshText(wordCount);
  const extraFields = maxOutputTokens > 1 ? endlessFields : {};
  const settings = { sampling: SAMPLING, stop: [], maxOutputTokens, narrowing: {}, extraFields };
  const job = singleUseJob({ model, input: inputOf(kind, text), ...settings }, caller, secret);
  const onEnd = onRequest(text.length);
  try {
    const startedMs = clock.nowMs();
    const promptLength = await promptLengthOf(replica, job, signal, clock);
    const proofMs = prompts.length > 0 ? clock.nowMs() - startedMs : 0;
    let firstMs: number | undefined;
    let tokenCount = 0;
    for await (const event of (await replica.generate(job, signal)).events) {
      firstMs ??= clock.nowMs();
      tokenCount =
        event.kind === "finish" ? (event.usage?.outputTokens ?? tokenCount) : tokenCount + 1;
    }
    const streamMs = clock.nowMs() - (firstMs ?? startedMs);
    const firstTokenMs = (firstMs ?? startedMs) - startedMs + proofMs;
    const tokenMs = tokenCount > 1 ? streamMs / (tokenCount - 1) : undefined;
    return { wordCount, promptLength, firstTokenMs, tokenMs, streamMs };
  } finally {
    onEnd();
  }
}

function inputOf(kind: "chat" | "text", text: string): ChatInput | TextInput {
  return kind === "text"
    ? { kind, text }
    : { kind, messages: [{ role: "user", content: text }], tools: [] };
}

async function repeated<Result>(work: () => Promise<Result>): Promise<Result[]> {
  const results: Result[] = [];
  while (results.length < REPEATS) results.push(await work());
  return results;
}

function median(values: readonly number[]): number {
  return values.toSorted((left, right) => left - right)[Math.floor(values.length / 2)] ?? 0;
}
