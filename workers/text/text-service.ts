import type { QueuePath } from "../../proto/support/fair-queue.ts";
import { GrammarRunner } from "../grammar/grammar-runner.ts";
import { type Constraint, GrammarThreads } from "../grammar/grammar-threads.ts";
import type { ReplyShape } from "../grammar/reply-shape.ts";
import { startTextRunner, type TextRunner } from "./text-runner.ts";
import type { TextOptions } from "./tokenizer-thread.ts";

export interface TextServiceOptions extends TextOptions {
  /** Beside the one that the chat template ends a turn with. */
  readonly endTokens: readonly number[];
  readonly suppressedTokens: readonly number[];
  /** Stretches the deadlines of threads that run only part of the time. */
  readonly timeoutFactor: number;
}

/** A request's work other than the model's: tokenising its prompt, and following its grammar. */
export interface TextService extends TextRunner {
  constrain(path: QueuePath, shape: ReplyShape): Constraint;
}

export async function startTextService(options: TextServiceOptions): Promise<TextService> {
  const { suppressedTokens, timeoutFactor } = options;
  const runner = await startTextRunner(options, timeoutFactor);
  const endTokens = [...new Set([...options.endTokens, ...runner.facts.endTokens])];
  const vocabulary = { tokenBytes: runner.facts.tokenBytes, endTokens, suppressedTokens };
  const grammars = new GrammarThreads(
    () => new GrammarRunner(vocabulary, timeoutFactor),
    () => performance.now(),
  );
  return {
    facts: { ...runner.facts, endTokens },
    encode: runner.encode,
    constrain: (path, shape) => grammars.constrain(path, shape),
    async destroy() {
      await Promise.all([runner.destroy(), grammars.destroy()]);
    },
  };
}
