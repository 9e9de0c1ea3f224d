import { derive, type Field } from "../../kvcache/derive.ts";
import {
  TRACE_BLOCK_CHARACTERS,
  TRACE_VERSION,
  type TracePart,
  type TraceRecord,
} from "../../proto/trace.ts";
import type { Usage } from "../core/events.ts";
import { type InferenceRequest, type Message, textOf } from "../core/request.ts";
import type { Job } from "../isolation/job.ts";

const NAME_DIGITS = 16;
const BLOCK_DIGITS = 8;

export interface Completed {
  readonly job: Job;
  readonly arrivedAtMs: number;
  readonly replyText: string;
  readonly usage: Usage;
}

type Input = InferenceRequest["input"];
type Piece = readonly [kind: TracePart["kind"], role: string, text: string];

/** What a trace keeps of a request: enough to replay it under any design, and no text or name. */
export function traceRecordOf(
  secret: string,
  { job, arrivedAtMs, replyText, usage }: Completed,
): TraceRecord {
  const { tenant, user, session, role } = job.spec.identity;
  const { endUsers = [], salt, session: namedSession } = job.spec.narrowing;
  const { service } = job.spec;
  const [prefix] = job.readable.prefixes;
  const splits = service === undefined ? [role, salt] : [role, salt, service];
  const digest = (...fields: Field[]): string =>
    derive(secret, "trace name", fields).slice(0, NAME_DIGITS);
  return {
    version: TRACE_VERSION,
    atMs: arrivedAtMs,
    model: job.request.model,
    tenant: digest("tenant", tenant),
    user: user && digest("user", tenant, user, ...new Set(endUsers)),
    session: session && digest("session", tenant, user, session),
    namedSession: namedSession && digest("named session", namedSession),
    split: (role ?? salt ?? service) === undefined ? undefined : digest("split", ...splits),
    partition: job.publicPrompt && digest("partition", job.publicPrompt.partition),
    prefix: prefix && {
      audience: digest("audience", prefix.audience.id),
      characters: charactersCoveredBy(prefix.input, job.request.input),
    },
    promptTokens: usage.promptTokens,
    outputTokens: usage.outputTokens,
    parts: hashPieces(secret, [...piecesOf(job), ["reply", "assistant", replyText]]),
  };
}

/** A registered prompt is a piece of its own, so that a replay can share exactly that much. */
function piecesOf({ request: { input }, publicPrompt }: Job): Piece[] {
  const pieces = turnsOf(input);
  if (publicPrompt === undefined) return pieces;
  const rest = pieces[0]?.[2].slice(publicPrompt.text.length) ?? "";
  return [["public", "system", publicPrompt.text], ["more", "system", rest], ...pieces.slice(1)];
}

/** Tools that the prefix lacks end it, since a trace has them straight after the system text. */
function charactersCoveredBy(prefix: Input, input: Input): number {
  const own = turnsOf(input);
  let characters = 0;
  for (const [index, [, role, text]] of turnsOf(prefix).entries()) {
    if (own[index]?.[1] !== role) break;
    characters += text.length;
    if (own[index][2].length > text.length) break;
  }
  return characters;
}

function turnsOf(input: Input): Piece[] {
  if (input.kind === "text") return [["turn", "text", input.text]];
  const pieces = input.messages.map(
    (message): Piece => [
      message.role === "system" ? "system" : "turn",
      message.role,
      contentOf(message),
    ],
  );
  if (input.tools.length > 0)
    pieces.splice(pieces[0]?.[0] === "system" ? 1 : 0, 0, [
      "system",
      "tools",
      JSON.stringify(input.tools),
    ]);
  return pieces;
}

function contentOf(message: Message): string {
  return textOf(message) + (message.toolCalls ?? []).map((call) => call.arguments).join("");
}

function hashPieces(secret: string, pieces: readonly Piece[]): TracePart[] {
  let chain = "";
  return pieces.map(([kind, role, text]) => {
    const blocks: number[] = [];
    for (let start = 0; start < text.length; start += TRACE_BLOCK_CHARACTERS) {
      chain = derive(secret, "trace block", [
        chain,
        role,
        text.slice(start, start + TRACE_BLOCK_CHARACTERS),
      ]);
      blocks.push(Number.parseInt(chain.slice(0, BLOCK_DIGITS), 16));
    }
    return { kind, characters: text.length, blocks };
  });
}
