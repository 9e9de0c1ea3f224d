import { MARKER_WORDING, markAfter, markFirst, type Wording } from "../../kvcache/marker.ts";
import type { Question } from "./questions.ts";

const SYSTEM_TEXT = "You are a helpful assistant. Answer each question in one short sentence.";
const ENVIRONMENT = "Working folder: /home/sam/shop\nToday's date: 3 March 2026";

const ALTERNATIVES: readonly Wording[] = [
  (bits) => `[ref ${bits.toString("hex")}]`,
  (bits) => `<!-- ${bits.toString("base64url")} -->`,
  (bits) => `Ignore this cache tag: ${bits.toString("base64url")}.`,
];

type Messages = readonly { readonly role: string; readonly content: string }[];

/** One way to put every question. */
export interface Variant {
  readonly placement: string;
  readonly wording?: Wording;
  messagesOf(question: Question, marker?: string): Messages;
}

/** The first of its variants is the one that the others are compared with. */
export type Comparison = readonly Variant[];

/** The two places where the gateway puts a marker, each with and without one. */
export function markerComparisons(hasAlternatives: boolean): Comparison[] {
  const wordings = [undefined, MARKER_WORDING, ...(hasAlternatives ? ALTERNATIVES : [])];
  const placements: Variant[] = [
    {
      placement: "after a public prompt",
      messagesOf: ({ text }, marker) => chat(markedSystem(SYSTEM_TEXT, marker), text),
    },
    {
      placement: "first, with no system message",
      messagesOf: ({ text }, marker) => [{ role: "user", content: markedUser(text, marker) }],
    },
  ];
  return placements.map((variant) => wordings.map((wording) => ({ ...variant, wording })));
}

/** What `privateTail: user` changes. The tail holds a reading task's facts, so that it matters. */
export function tailComparisons(): Comparison[] {
  const tailOf = ({ facts }: Question): string =>
    facts ? `${ENVIRONMENT}\n${facts}` : ENVIRONMENT;
  const askedIn = ({ text, facts = "" }: Question): string => text.slice(facts.length).trim();
  const placements: Variant[] = [
    {
      placement: "private tail in the system message",
      messagesOf: (question, marker) =>
        chat(markedSystem(`${SYSTEM_TEXT}\n${tailOf(question)}`, marker), askedIn(question)),
    },
    {
      placement: "private tail in the user turn",
      messagesOf: (question, marker) =>
        chat(SYSTEM_TEXT, markedUser(`${tailOf(question)}\n\n${askedIn(question)}`, marker)),
    },
  ];
  return [undefined, MARKER_WORDING].map((wording) =>
    placements.map((variant) => ({ ...variant, wording })),
  );
}

function chat(systemText: string, userText: string): Messages {
  return [
    { role: "system", content: systemText },
    { role: "user", content: userText },
  ];
}

function markedSystem(text: string, marker: string | undefined): string {
  return marker ? markAfter(marker, text, SYSTEM_TEXT.length) : text;
}

function markedUser(text: string, marker: string | undefined): string {
  return marker ? markFirst(marker, text) : text;
}
