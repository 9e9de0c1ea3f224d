import { freshText } from "../../proto/support/filler-text.ts";
import { randomKey } from "../gateway-process.ts";
import { MODEL } from "./mock/settings.ts";

export const CHAT_PATH = "/v1/chat/completions";
export const MAX_REPLY_TOKENS = 1024;
export const PUBLIC_PROMPT = `You are a support agent.\n${"Answer briefly and cite the manual.\n".repeat(12)}`;

const TURN_BYTES = 2048;
const WORDS_IN_A_LINE = 16;

export interface BodyShape {
  readonly sizeKb: number;
  readonly isStreamed: boolean;
  readonly systemText?: string;
}

export interface KeyEntry {
  readonly key: string;
  readonly tenant: string;
  readonly user: string;
  readonly policy?: string;
}

/** Each is a user of its own, and so a domain of its own. */
export function userKeys(userCount: number, tenantCount: number): KeyEntry[] {
  return Array.from({ length: userCount }, (_, index) => ({
    key: randomKey(),
    tenant: `tenant-${index % tenantCount}`,
    user: `user-${index}`,
  }));
}

/** A conversation of exactly `sizeKb`: a public prompt, then turns of about 2 KB. */
export function chatBody({ sizeKb, isStreamed, systemText = PUBLIC_PROMPT }: BodyShape): string {
  const sizeBytes = sizeKb * 1024;
  const exchangeCount = Math.max(0, Math.floor(sizeBytes / (2 * TURN_BYTES)) - 1);
  const history = Array.from({ length: 2 * exchangeCount }, (_, index) => ({
    role: index % 2 === 0 ? "user" : "assistant",
    content: turnText(),
  }));
  const bodyAsking = (question: string): string =>
    JSON.stringify({
      model: MODEL,
      messages: [
        { role: "system", content: systemText },
        ...history,
        { role: "user", content: question },
      ],
      max_tokens: MAX_REPLY_TOKENS,
      stream: isStreamed,
    });
  const spareBytes = sizeBytes - bodyAsking("").length;
  return bodyAsking(freshText(spareBytes).slice(0, spareBytes));
}

/** It has line breaks, because text with nothing to escape takes a faster path through JSON. */
function turnText(): string {
  const line = (): string => `${freshText(WORDS_IN_A_LINE)}\n`;
  const lineCount = Math.floor(TURN_BYTES / JSON.stringify(line()).length);
  return Array.from({ length: lineCount }, line).join("");
}
