import type { Message } from "../core/request.ts";

const BREAK = "\n\n";

export interface Parted {
  /** In their registered order. */
  readonly found: readonly string[];
  /** The messages without them. One that had nothing else is left out, unless it is the first. */
  readonly rest: readonly Message[];
}

/** The start of the user turn of a request that has all of these passages. */
export function openingOf(passages: readonly string[]): string {
  return passages.join(BREAK);
}

/**
 * Takes registered passages out of the system messages that come before the model's first reply, so
 * that every turn of a conversation is changed alike. A passage counts only as whole paragraphs.
 * Of several lists, such as two versions of an agent have, the one that finds most text is used.
 */
export function takePassages(
  messages: readonly Message[],
  passageLists: readonly (readonly string[])[],
): Parted {
  const lengthOf = ({ found }: Parted): number => openingOf(found).length;
  return passageLists
    .map((passages) => takeList(messages, passages))
    .reduce((best, each) => (lengthOf(each) > lengthOf(best) ? each : best), {
      found: [],
      rest: messages,
    });
}

/** How many messages come before the model's first reply. */
export function firstTurnLengthOf(messages: readonly Message[]): number {
  const replyAt = messages.findIndex(({ role }) => role === "assistant");
  return replyAt < 0 ? messages.length : replyAt;
}

function takeList(messages: readonly Message[], passages: readonly string[]): Parted {
  const found = new Set<string>();
  const firstTurnLength = firstTurnLengthOf(messages);
  const rest = messages.flatMap((message, index) => {
    const { role, content } = message;
    if (index >= firstTurnLength || role !== "system" || typeof content !== "string")
      return message;
    const countBefore = found.size;
    let text = BREAK + content.trimEnd() + BREAK;
    for (const passage of passages) {
      const start = found.has(passage) ? -1 : text.indexOf(BREAK + passage + BREAK);
      if (start < 0) continue;
      found.add(passage);
      text = text.slice(0, start) + text.slice(start + BREAK.length + passage.length);
    }
    if (found.size === countBefore) return message;
    return index > 0 && text.trim() === "" ? [] : { ...message, content: text.trim() };
  });
  return { found: passages.filter((passage) => found.has(passage)), rest };
}
