import { freshText } from "../../proto/support/filler-text.ts";
import { seededRandom, shuffled } from "../../proto/support/seeded-random.ts";

export interface Lengths {
  readonly publicTokens: number;
  readonly turnTokens: number;
  readonly turns: number;
  readonly outputTokens: number;
}

export const WORKLOADS = {
  /** A long public prompt, and short private turns. */
  support: { publicTokens: 2048, turnTokens: 192, turns: 2, outputTokens: 16 },
  chat: { publicTokens: 256, turnTokens: 128, turns: 6, outputTokens: 64 },
  /** Each turn is a long tool result, so the context grows fast. */
  agent: { publicTokens: 1024, turnTokens: 384, turns: 6, outputTokens: 32 },
} satisfies Record<string, Lengths>;

export interface Workload extends Lengths {
  readonly name: keyof typeof WORKLOADS;
  readonly tenants: number;
  /** In each tenant. */
  readonly users: number;
  /** For each user. */
  readonly sessions: number;
  readonly concurrency: number;
  readonly seed: number;
}

export interface Who {
  readonly tenant: string;
  readonly user: string;
  readonly session: string;
}

export interface Conversation {
  readonly who: Who;
  readonly userTexts: readonly string[];
}

const NONCE_WORDS = 6;

/** The same conversations, in the same order, for every design. */
export function conversationsOf(workload: Workload, tokensPerWord: number): Conversation[] {
  const random = seededRandom(workload.seed);
  const names = (kind: string, count: number): string[] =>
    Array.from({ length: count }, (_, index) => `${kind} ${index + 1}`);
  const people = names("tenant", workload.tenants).flatMap((tenant) =>
    names("user", workload.users).flatMap((user) =>
      names("session", workload.sessions).map((session) => ({ tenant, user, session })),
    ),
  );
  const wordCount = Math.max(1, Math.round(workload.turnTokens / tokensPerWord));
  return shuffled(people, random).map((who) => ({
    who,
    userTexts: Array.from({ length: workload.turns }, () => freshText(wordCount, random)),
  }));
}

/** It opens with a few new words each time, so that no engine could carry a hit from one design to the next. */
export function systemTextOf({ publicTokens, seed }: Workload, tokensPerWord: number): string {
  const wordCount = Math.max(1, Math.round(publicTokens / tokensPerWord) - NONCE_WORDS);
  return `${freshText(NONCE_WORDS)} ${freshText(wordCount, seededRandom(`public ${seed}`))}`;
}
