// Sizes are in modelled tokens, and are means: each is drawn from half to one and a half times it.
import { freshText } from "../../../proto/support/filler-text.ts";
import { type Random, seededRandom } from "../../../proto/support/seeded-random.ts";

const AGENT_USER_COUNT = 6;
const AGENTS_PER_USER = 12;
const CHAT_USER_COUNT = 12;
export const USER_COUNT = AGENT_USER_COUNT + CHAT_USER_COUNT;

/** How one kind of caller converses. */
interface Habit {
  /** Every conversation of a user opens with the same system prompt, and then the same rules. */
  readonly systemTokens: number;
  readonly rulesTokens: number;
  readonly questionTokens: number;
  readonly followUpTokens: number;
  readonly replyTokens: number;
  readonly turnCount: number;
  readonly pauseMs: number;
}

const HABITS = {
  agent: {
    systemTokens: 10_500,
    rulesTokens: 1500,
    questionTokens: 200,
    followUpTokens: 1800,
    replyTokens: 200,
    turnCount: 15,
    pauseMs: 1500,
  },
  chat: {
    systemTokens: 200,
    rulesTokens: 0,
    questionTokens: 200,
    followUpTokens: 200,
    replyTokens: 200,
    turnCount: 4,
    pauseMs: 10_000,
  },
} satisfies Record<string, Habit>;

export interface Turn {
  readonly messages: readonly { readonly role: string; readonly content: string }[];
  readonly replyTokens: number;
  /** From the reply's end to the next turn. */
  readonly pauseMs: number;
}

/** One caller, which sends a turn and waits for its reply. */
export interface Script {
  readonly kind: keyof typeof HABITS;
  readonly userIndex: number;
  readonly turns: Iterable<Turn>;
  /** For whatever else is left to chance, apart from the turns. */
  readonly random: Random;
}

/** The same callers, with the same endless turns, for the same seed. */
export function scriptsOf(seed: number): Script[] {
  return Array.from({ length: USER_COUNT }).flatMap((_, userIndex) => {
    const kind = userIndex < AGENT_USER_COUNT ? "agent" : "chat";
    return Array.from({ length: kind === "agent" ? AGENTS_PER_USER : 1 }, (_, index): Script => {
      const userSeed = `${seed} ${userIndex}`;
      const turns = turnsOf(HABITS[kind], userSeed, seededRandom(`${userSeed} ${index} turns`));
      return { kind, userIndex, turns, random: seededRandom(`${userSeed} ${index}`) };
    });
  });
}

function* turnsOf(habit: Habit, userSeed: string, random: Random): Generator<Turn> {
  const about = (mean: number): number => Math.round(mean * (0.5 + random()));
  const userRandom = seededRandom(userSeed);
  const system = textOf(habit.systemTokens, userRandom);
  const rules = textOf(habit.rulesTokens, userRandom);

  // The first conversation is cut short, so that callers do not all grow and end together.
  let turnCount = Math.ceil(about(habit.turnCount) * random());
  for (; ; turnCount = about(habit.turnCount)) {
    let messages = [
      { role: "system", content: system },
      { role: "user", content: `${rules}${textOf(about(habit.questionTokens), random)}` },
    ];
    for (let turn = 0; turn < turnCount; turn++) {
      const replyTokens = about(habit.replyTokens);
      yield { messages, replyTokens, pauseMs: about(habit.pauseMs) };
      messages = [
        ...messages,
        { role: "assistant", content: textOf(replyTokens, random) },
        { role: "user", content: textOf(about(habit.followUpTokens), random) },
      ];
    }
  }
}

function textOf(tokenCount: number, random: Random): string {
  // No word of the filler is shorter than four letters.
  return freshText(Math.ceil(tokenCount / 4), random).slice(0, tokenCount);
}
