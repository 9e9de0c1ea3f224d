import { Pool } from "undici";
import { replyText } from "../overhead/mock/reply.ts";
import { BROKEN, type Expectation, OK, type Outcomes, outcomeOf } from "../overhead/reply-check.ts";
import { CHAT_PATH } from "../overhead/workload.ts";

export const HUNG_UP = "hung up";
export { BROKEN };

const FIRST_TOKEN = /"content":"[^"]/;
/** Far past the longest that the gateway lets a request queue. */
const SILENCE_TIMEOUT_MS = 60_000;

export interface Question {
  readonly key: string;
  readonly body: string;
  readonly isStreamed: boolean;
  /** In place of the mock's words, behind a shared public prompt. */
  readonly expected?: Omit<Expectation, "isStreamed">;
  readonly session?: string;
  readonly signal?: AbortSignal;
  readonly onFirstToken?: () => void;
}

export interface Answer {
  readonly outcome: string;
  /** Both are readings of `performance.now()`. */
  readonly firstTokenAtMs: number;
  readonly endedAtMs: number;
}

/** Calls a gateway with as many connections as it takes, and checks every reply. */
export class Client {
  readonly #pool: Pool;
  readonly #replyText: string;

  constructor(url: string, replyTokens: number) {
    this.#pool = new Pool(url, {
      headersTimeout: SILENCE_TIMEOUT_MS,
      bodyTimeout: SILENCE_TIMEOUT_MS,
    });
    this.#replyText = replyText(replyTokens);
  }

  /** Never rejects: a failure is an outcome. */
  async ask(question: Question): Promise<Answer> {
    const { key, body, isStreamed, session, signal, onFirstToken } = question;
    const { expected = { text: this.#replyText, publicUse: "shared" } } = question;
    const headers = {
      "content-type": "application/json",
      authorization: `Bearer ${key}`,
      "kvfence-session": session,
    };
    let firstTokenAtMs = Number.NaN;
    let outcome: string;
    try {
      const reply = await this.#pool.request({
        path: CHAT_PATH,
        method: "POST",
        headers,
        body,
        signal,
      });
      let text = "";
      for await (const chunk of reply.body) {
        text += chunk;
        if (Number.isNaN(firstTokenAtMs) && FIRST_TOKEN.test(text)) {
          firstTokenAtMs = performance.now();
          onFirstToken?.();
        }
      }
      outcome = outcomeOf(
        { status: reply.statusCode, body: text, publicUse: reply.headers["kvfence-public"] },
        { ...expected, isStreamed },
      );
    } catch {
      outcome = signal?.aborted ? HUNG_UP : BROKEN;
    }
    return { outcome, firstTokenAtMs, endedAtMs: performance.now() };
  }

  stop(): Promise<void> {
    return this.#pool.destroy();
  }
}

/** Whether any request ended neither well nor in one of these ways. */
export function hasOtherThan(outcomes: Outcomes, expected: readonly string[] = []): boolean {
  return Object.keys(outcomes).some((outcome) => outcome !== OK && !expected.includes(outcome));
}
