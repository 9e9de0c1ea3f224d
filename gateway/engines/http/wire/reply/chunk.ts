import { z } from "zod";
import { parseJson } from "../../../../../proto/support/json.ts";
import type {
  FinishEvent,
  GenerationEvent,
  OutputEvent,
  TokenLogprob,
  Usage,
} from "../../../../core/events.ts";
import { objectSourcesIn } from "../../../../core/json-scan.ts";
import { malformed, StatusError } from "../client/engine-errors.ts";
import { plainTextOf, TextChunkForm } from "./text-chunk.ts";
import { CallTidier } from "./tidy-calls.ts";
import { countsSchema, UsageReader } from "./usage-reader.ts";

/** What OpenAI reports for a token that has no chance. */
const IMPOSSIBLE_LOGPROB = -9999;

// These schemas are the allowlist for replies: what they do not name goes no further.
const alternativeSchema = z.object({
  token: z.string(),
  // An impossible token's minus infinity reaches JSON as null.
  logprob: z
    .number()
    .nullable()
    .transform((value) => value ?? IMPOSSIBLE_LOGPROB),
  bytes: z.array(z.number()).nullable().default(null),
});

const logprobsSchema = z.object({
  content: z
    .array(alternativeSchema.extend({ top_logprobs: z.array(alternativeSchema).nullish() }))
    .nullish(),
  // The older form, for text completions.
  tokens: z.array(z.string()).nullish(),
  token_logprobs: z.array(z.number().nullable()).nullish(),
  top_logprobs: z.array(z.record(z.string(), z.number()).nullable()).nullish(),
});

const toolCallSchema = z.object({
  index: z.int().min(0).max(4096).nullish(),
  id: z.string().nullish(),
  function: z
    .object({
      name: z.string().nullish(),
      arguments: z.union([z.string(), z.looseObject({})]).nullish(),
    })
    .nullish(),
});

const rankedTokenSchema = z.object({
  logprob: alternativeSchema.shape.logprob,
  rank: z.int().nullish(),
  decoded_token: z.string().nullish(),
});

const choiceSchema = z.object({
  text: z.string().nullish(),
  delta: z
    .object({
      content: z.string().nullish(),
      reasoning: z.string().nullish(),
      reasoning_content: z.string().nullish(),
      tool_calls: z.array(toolCallSchema).nullish(),
    })
    .nullish(),
  logprobs: logprobsSchema.nullish(),
  prompt_logprobs: z.array(z.record(z.string(), rankedTokenSchema).nullable()).nullish(),
  finish_reason: z.string().nullish(),
  // The stop string or token id that ended the reply, as vLLM and SGLang name it.
  stop_reason: z.unknown().optional(),
  matched_stop: z.unknown().optional(),
});

const chunkSchema = countsSchema.extend({
  choices: z.array(choiceSchema).max(1).nullish(),
  error: z.unknown().optional(),
  // SGLang's errors are flat.
  object: z.string().nullish(),
});

type Chunk = z.output<typeof chunkSchema>;
type Choice = z.output<typeof choiceSchema>;

/** The fields in which a token's text comes. */
const TOKEN_KEYS = ["content", "reasoning_content", "reasoning", "arguments", "text"];

/** A chunk, its choices, one choice, its delta, its calls, one call and its function. */
const ARGUMENTS_DEPTH = 7;

/** Any other reason, such as vLLM's `repetition`, counts as `length`: the text stands, but is not whole. */
const FINISH_REASONS: Readonly<Record<FinishEvent["reason"] | "failed", readonly string[]>> = {
  stop: ["stop", "eos", "eos_token", "end_turn", "stop_sequence"],
  tool_calls: ["tool_calls", "tool_call", "tool_use", "function_call"],
  content_filter: ["content_filter", "refusal", "safety"],
  length: ["length"],
  failed: ["abort", "error"],
};

/** Reads the chunks of one streamed completion, chat or text. */
export class ChunkReader {
  readonly #textForm = new TextChunkForm();
  readonly #tidier: CallTidier;
  #reason: keyof typeof FINISH_REASONS | undefined;
  #stopText: string | undefined;
  readonly #counts = new UsageReader();
  /** The counts that came before any output, or with the first. */
  #first: Usage | undefined;
  #hasOutput = false;
  #silentTokens = 0;
  readonly #isScored: boolean;
  #promptLogprobs: FinishEvent["promptLogprobs"];

  constructor(expectsCalls: boolean, isScored = false) {
    this.#isScored = isScored;
    this.#tidier = new CallTidier(expectsCalls);
  }

  /** For a reply that is cut short. Whether its hit is known does not depend on how far it got. */
  get usageSoFar(): Usage | undefined {
    const usage = this.#counts.latest;
    return usage && { ...usage, cachedTokens: this.#first?.cachedTokens };
  }

  /** The engine has reported a hit that it had not by the first token. */
  get isHitLate(): boolean {
    return !!this.#counts.latest?.cachedTokens && this.#first?.cachedTokens === undefined;
  }

  /** The output in one chunk. Usage and the finish reason are kept, on whichever chunk they come. */
  read(data: string): OutputEvent[] {
    const events = this.#outputIn(data);
    const [first] = events;
    if (first === undefined) {
      if (this.#hasOutput) this.#silentTokens++;
      return events;
    }
    if (this.#hasOutput) {
      if (this.#silentTokens > 0) Object.assign(first, { silentTokens: this.#silentTokens });
      this.#silentTokens = 0;
      return events;
    }
    this.#hasOutput = true;
    const promptTokens = this.#counts.latest?.promptTokens;
    if (promptTokens) Object.assign(first, { promptTokens });
    return events;
  }

  /** For the end of the stream. */
  finish(): GenerationEvent[] {
    const reason = this.#reason;
    if (reason === undefined) throw malformed("ended with no finish reason");
    if (reason === "failed") throw malformed("was stopped before its end");
    const usage = this.#counts.latest;
    const finish = { kind: "finish", reason, stopText: this.#stopText, usage } as const;
    if (!this.#isScored) return this.#tidier.finish(finish);
    // The scores of tokens that came from a cache were never computed.
    if (usage?.cachedTokens) throw malformed("scored a prompt that it took from a cache");
    return this.#tidier.finish({ ...finish, promptLogprobs: this.#promptLogprobs });
  }

  #outputIn(data: string): OutputEvent[] {
    const known = this.#textForm.read(data);
    if (known !== undefined) {
      if (this.#textForm.hasCounts) this.#counts.keep(data);
      return known;
    }
    const json = parseJson(data);
    const text = plainTextOf(json);
    if (text !== undefined) {
      if (text !== "") this.#textForm.learn(data, "content", (next) => this.#tidier.text(next));
      return this.#tidier.text(text);
    }

    const chunk = checked(json);
    const { choices, error, object } = chunk;
    if (error || object === "error") {
      throw new StatusError(Number(/"code":\s*(\d{3})\b/.exec(data)?.[1] ?? 500), data);
    }
    this.#counts.read(chunk);
    if (!this.#hasOutput) this.#first ??= this.#counts.latest;
    const choice = choices?.[0];
    if (choice === undefined) return [];
    if (choice.prompt_logprobs) this.#promptLogprobs = choice.prompt_logprobs;
    if (choice.finish_reason) {
      this.#reason = reasonOf(choice.finish_reason.toLowerCase());
      const stop = choice.stop_reason ?? choice.matched_stop;
      if (typeof stop === "string") this.#stopText = stop;
    } else {
      this.#learn(choice, data);
    }
    return this.#outputOf(choice, data);
  }

  /** A later chunk that differs only in its string is read as this one, with that string put in. */
  #learn(choice: Choice, data: string): void {
    const { delta, logprobs } = choice;
    const calls = delta?.tool_calls ?? [];
    if (logprobs || calls.length > 1) return;
    const holder: Record<string, unknown> = calls[0]?.function ?? delta ?? choice;
    const key = TOKEN_KEYS.find((each) => holder[each] && typeof holder[each] === "string");
    if (key === undefined) return;
    this.#textForm.learn(data, key, (text) => {
      holder[key] = text;
      return this.#outputOf(choice, data);
    });
  }

  #outputOf({ text, delta, logprobs }: Choice, data: string): OutputEvent[] {
    const events: OutputEvent[] = [];
    const reasoning = delta?.reasoning_content || delta?.reasoning;
    if (reasoning) events.push({ kind: "reasoning", text: reasoning });

    const content = delta?.content ?? text ?? "";
    const tokens = logprobs ? logprobsOf(logprobs) : [];
    if (tokens.length > 0) events.push({ kind: "text", text: content, logprobs: tokens });
    else events.push(...this.#tidier.text(content));

    let objectSources: string[] | undefined;
    for (const { index, id, function: call } of delta?.tool_calls ?? []) {
      let text = call?.arguments ?? "";
      if (typeof text !== "string") {
        objectSources ??= objectSourcesIn(data, "arguments", ARGUMENTS_DEPTH);
        text = objectSources.shift() ?? JSON.stringify(text);
      }
      const heading = {
        index: index ?? undefined,
        id: id || undefined,
        name: call?.name || undefined,
      };
      events.push(...this.#tidier.call({ ...heading, text }));
    }
    return events;
  }
}

function reasonOf(sent: string): keyof typeof FINISH_REASONS {
  const reasons = Object.keys(FINISH_REASONS) as (keyof typeof FINISH_REASONS)[];
  return reasons.find((reason) => FINISH_REASONS[reason].includes(sent)) ?? "length";
}

function checked(json: unknown): Chunk {
  const chunk = chunkSchema.safeParse(json).data;
  if (chunk === undefined) throw malformed("is not in OpenAI's streaming format");
  return chunk;
}

function logprobsOf(logprobs: z.output<typeof logprobsSchema>): TokenLogprob[] {
  if (logprobs.content) {
    return logprobs.content.map(({ top_logprobs: top, ...chosen }) => ({
      ...chosen,
      top: top ?? [],
    }));
  }
  return (logprobs.tokens ?? []).map((token, index) => ({
    token,
    logprob: logprobs.token_logprobs?.[index] ?? IMPOSSIBLE_LOGPROB,
    bytes: null,
    ...(logprobs.token_logprobs?.[index] === null &&
      logprobs.top_logprobs?.[index] === null && { isUnscored: true }),
    top: Object.entries(logprobs.top_logprobs?.[index] ?? {}).map(([other, logprob]) => ({
      token: other,
      logprob,
      bytes: null,
    })),
  }));
}
