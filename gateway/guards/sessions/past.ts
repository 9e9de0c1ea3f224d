// A session with no record may be new, or its record may be lost. Only its request can tell which.
import { randomInt } from "node:crypto";
import { type Message, textOf } from "../../core/request.ts";

/** How Claude Code, Codex, opencode and LangChain introduce text that stands for earlier turns. */
const SUMMARY_OPENINGS = new RegExp(
  [
    "This session is being continued from a previous conversation",
    "Another language model started to solve this problem",
    "^What did we do so far\\?$",
    "^Here is the conversation so far:",
    "^Here is a summary of the conversation to date",
    "^Summary of (?:the |our )?(?:earlier |previous )?conversation",
  ].join("|"),
);

const ID_PREFIX = "kvf";
const ID_ALPHABET = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
/** Mistral's templates insist on nine letters and digits. */
const ID_LENGTH = 9;
/** Beside an opening request, agents ask for a title, and a person may have been quick. */
const MAX_TURNS_OF_NEW_SESSION = 2;

/**
 * What a request shows of its session's past.
 * - `none`: it opens a conversation.
 * - `imported`: every reply in it is an example, or a call that no gateway admitted, so it is labelled as it stands.
 * - `some`: it has replies, or was started by another agent.
 * - `long`: it has more than a session can have that has only just opened.
 */
export type Past = "none" | "imported" | "some" | "long";

/** Where a runtime says that the session is new, replies are examples. The other signs still stand. */
export function pastOf(messages: readonly Message[], isSubAgent: boolean, isNew = false): Past {
  const prefill = messages.at(-1);
  const replies = messages.filter(({ role }) => role === "assistant");
  const spoken = replies.filter((reply) => !isNew && !reply.toolCalls && reply !== prefill);
  const hasOurCall = replies.some(({ toolCalls }) => toolCalls?.some(({ id }) => isOurs(id)));
  if (hasOurCall || spoken.length > MAX_TURNS_OF_NEW_SESSION || messages.some(isSummary)) {
    return "long";
  }
  if (isSubAgent || spoken.length > 0) return "some";
  return isNew || replies.some(({ toolCalls }) => toolCalls) ? "imported" : "none";
}

export function isContinuation(past: Past): boolean {
  return past === "some" || past === "long";
}

export function isSummary(message: Message): boolean {
  const { role } = message;
  return (role === "user" || role === "system") && SUMMARY_OPENINGS.test(textOf(message));
}

/** For a call in a labelled session. Unlike a model's own, it is unique and shows where it came from. */
export function newCallId(): string {
  let id = ID_PREFIX;
  while (id.length < ID_LENGTH) id += ID_ALPHABET[randomInt(ID_ALPHABET.length)];
  return id;
}

function isOurs(id: string): boolean {
  return id.startsWith(ID_PREFIX);
}
