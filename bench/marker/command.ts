import { markerOf, type Wording } from "../../kvcache/marker.ts";
import { formatTable } from "../../proto/report/table.ts";
import { ChatEndpoint } from "../chat-endpoint.ts";
import { publish } from "../report/output.ts";
import { markerComparisons, tailComparisons, type Variant } from "./comparisons.ts";
import { type Question, questions } from "./questions.ts";

export interface MarkerBenchFlags {
  readonly url: string;
  readonly model: string;
  readonly key?: string;
  readonly alternatives?: boolean;
  readonly privateTail?: boolean;
  readonly json?: boolean;
}

const OUTPUT_TOKENS = 24;
/** A reply that has this many of the marker's random characters in a row is repeating it. */
const REPEAT_LENGTH = 6;

interface Answer {
  readonly isCorrect: boolean;
  readonly repeatsMarker: boolean;
  readonly promptTokens: number;
}

interface Row {
  readonly placement: string;
  readonly wording: string;
  readonly addedTokens: number;
  readonly repeats: number;
  readonly correct: number;
  /** Questions that only this variant got right, and that only the first of its comparison did. */
  readonly gained: number;
  readonly lost: number;
}

/** `kvfence bench marker`: what the marker costs on a model, asked directly and not through kvfence. */
export async function runMarkerBench(flags: MarkerBenchFlags): Promise<void> {
  const endpoint = new ChatEndpoint(flags.url, flags.model);
  const comparisons = flags.privateTail
    ? tailComparisons()
    : markerComparisons(!!flags.alternatives);
  const rows: Row[] = [];
  try {
    for (const comparison of comparisons) {
      let first: Answer[] | undefined;
      for (const variant of comparison) {
        const heading = { placement: variant.placement, wording: labelOf(variant.wording) };
        console.error(`Asking: ${heading.placement}, ${heading.wording}`);
        const answers = await askAll(endpoint, flags.key, variant);
        first ??= answers;
        rows.push({ ...heading, ...compare(answers, first) });
      }
    }
  } finally {
    await endpoint.close();
  }
  const result = { model: flags.model, questions: questions().length, rows };
  publish("marker", result, summary(rows, result.questions), flags);
}

function labelOf(wording: Wording | undefined): string {
  const example = wording?.(Buffer.alloc(16));
  return example?.replace(/A{22}|0{32}/, (bits) => `${bits.length} characters`) ?? "no marker";
}

async function askAll(
  endpoint: ChatEndpoint,
  key: string | undefined,
  { wording, messagesOf }: Variant,
): Promise<Answer[]> {
  const answers: Answer[] = [];
  for (const question of questions()) {
    // A different marker each time, so that the result is not one marker's luck.
    const marker = wording && markerOf("bench", [question.text], wording);
    const messages = messagesOf(question, marker);
    const reply = await endpoint.ask(key, { messages, max_tokens: OUTPUT_TOKENS, temperature: 0 });
    answers.push({ ...grade(question, marker, reply.text), promptTokens: reply.promptTokens ?? 0 });
  }
  return answers;
}

function grade(
  question: Question,
  marker: string | undefined,
  reply: string,
): Omit<Answer, "promptTokens"> {
  const bits = /[\w-]{22,}/.exec(marker ?? "")?.[0];
  return {
    isCorrect: new RegExp(`\\b${question.answer}\\b`, "i").test(reply),
    repeatsMarker: bits !== undefined && reply.includes(bits.slice(0, REPEAT_LENGTH)),
  };
}

function compare(
  answers: readonly Answer[],
  plain: readonly Answer[],
): Omit<Row, "placement" | "wording"> {
  const tokensIn = (all: readonly Answer[]): number =>
    all.reduce((sum, { promptTokens }) => sum + promptTokens, 0);
  const onlyRightIn = (one: readonly Answer[], other: readonly Answer[]): number =>
    one.filter(({ isCorrect }, index) => isCorrect && !other[index]?.isCorrect).length;
  return {
    addedTokens: (tokensIn(answers) - tokensIn(plain)) / answers.length,
    repeats: answers.filter((answer) => answer.repeatsMarker).length,
    correct: answers.filter((answer) => answer.isCorrect).length,
    gained: onlyRightIn(answers, plain),
    lost: onlyRightIn(plain, answers),
  };
}

function summary(rows: readonly Row[], questionCount: number): string {
  return formatTable([
    ["Marker", "Added tokens", "Repeated", `Right of ${questionCount}`, "Gained", "Lost"],
    ...rows.map((row) => [
      `${row.placement}: ${row.wording}`,
      row.addedTokens.toFixed(1),
      ...[row.repeats, row.correct, row.gained, row.lost].map(String),
    ]),
  ]);
}
