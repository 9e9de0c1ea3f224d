import {
  MARKER_WORDING,
  markAfter,
  markerOf,
  markFirst,
  type Wording,
} from "../../kvcache/marker.ts";
import { ChatEndpoint } from "../chat-endpoint.ts";
import { formatTable } from "../report/table.ts";
import { type Question, questions } from "./questions.ts";

export interface MarkerBenchFlags {
  readonly url: string;
  readonly model: string;
  readonly key?: string;
  readonly alternatives?: boolean;
  readonly json?: boolean;
}

const SYSTEM_TEXT = "You are a helpful assistant. Answer each question in one short sentence.";
const OUTPUT_TOKENS = 24;
/** A reply that has this many of the marker's random characters in a row is repeating it. */
const REPEAT_LENGTH = 6;

const ALTERNATIVES: readonly Wording[] = [
  (bits) => `[ref ${bits.toString("hex")}]`,
  (bits) => `<!-- ${bits.toString("base64url")} -->`,
  (bits) => `Ignore this cache tag: ${bits.toString("base64url")}.`,
];

type Messages = readonly { readonly role: string; readonly content: string }[];

/** The two places where the gateway puts a marker. */
const PLACEMENTS: Record<string, (question: string, marker?: string) => Messages> = {
  "after a public prompt": (question, marker) => [
    {
      role: "system",
      content: marker ? markAfter(marker, SYSTEM_TEXT, SYSTEM_TEXT.length) : SYSTEM_TEXT,
    },
    { role: "user", content: question },
  ],
  "first, with no system message": (question, marker) => [
    { role: "user", content: marker ? markFirst(marker, question) : question },
  ],
};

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
  /** Questions that only the marked prompt got right, and that only the plain one did. */
  readonly gained: number;
  readonly lost: number;
}

/** `kvfence bench marker`: what the marker costs on a model, asked directly and not through kvfence. */
export async function runMarkerBench(flags: MarkerBenchFlags): Promise<void> {
  const endpoint = new ChatEndpoint(flags.url, flags.model);
  const wordings = [undefined, MARKER_WORDING, ...(flags.alternatives ? ALTERNATIVES : [])];
  const rows: Row[] = [];
  try {
    for (const [placement, messagesOf] of Object.entries(PLACEMENTS)) {
      let plain: Answer[] | undefined;
      for (const wording of wordings) {
        const label =
          wording?.(Buffer.alloc(16)).replace(
            /A{22}|0{32}/,
            (bits) => `${bits.length} characters`,
          ) ?? "no marker";
        console.error(`Asking: ${placement}, ${label}`);
        const answers: Answer[] = [];
        for (const question of questions()) {
          // A different marker each time, so that the result is not one marker's luck.
          const marker = wording && markerOf("bench", [question.text], wording);
          const messages = messagesOf(question.text, marker);
          const reply = await endpoint.ask(flags.key, {
            messages,
            max_tokens: OUTPUT_TOKENS,
            temperature: 0,
          });
          answers.push({
            ...grade(question, marker, reply.text),
            promptTokens: reply.promptTokens ?? 0,
          });
        }
        plain ??= answers;
        rows.push({ placement, wording: label, ...compare(answers, plain) });
      }
    }
  } finally {
    await endpoint.close();
  }
  const result = { schemaVersion: 1, model: flags.model, questions: questions().length, rows };
  console.log(flags.json ? JSON.stringify(result, null, 2) : summary(rows, result.questions));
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
