import type { QueuePath } from "../../proto/support/fair-queue.ts";
import { Scheduler, tenantOf } from "../../proto/support/scheduler.ts";
import { valueOrThrow } from "../../proto/threads/outcome.ts";
import { threadOf } from "../../proto/threads/thread.ts";
import { Refusal } from "../../proto/worker/refusal.ts";
import type { Prompt, TextFacts } from "./prompt-encoder.ts";
import type { EncodeTask, TextOptions } from "./tokenizer-thread.ts";

/** The longest that one prompt holds up the rest. Enough for about 20,000 tokens of prose. */
const QUICK_TIMEOUT_MS = 100;
/** The same for a tenant that has a prompt on the slow thread, and may have sent many like it. */
const BRIEF_TIMEOUT_MS = 10;
/** No longer prompt is tokenised in that time. */
const BRIEF_CHARACTERS = 32_768;
/** Many times what the prose of a whole context takes on a busy machine. */
const SLOW_TIMEOUT_MS = 30_000;

/**
 * The tokenizer's two threads, which keep templates and long prompts off the main loop. Every prompt
 * is tried on the quick one. One that overruns there starts again on the slow one, where it delays
 * only other slow prompts. Length alone cannot tell them apart: spaces cost ten times what prose does.
 */
export interface TextRunner {
  readonly facts: TextFacts;
  encode(path: QueuePath, prompt: Prompt, signal: AbortSignal): Promise<number[]>;
  destroy(): Promise<void>;
}

export async function startTextRunner(
  options: TextOptions,
  timeoutFactor: number,
): Promise<TextRunner> {
  const [quick, slow] = [new TokenizerThread(), new TokenizerThread()];
  const quickTimeoutMs = (path: QueuePath, prompt: Prompt): number => {
    if (!slow.hasWorkIn(tenantOf(path))) return QUICK_TIMEOUT_MS;
    return charactersOf(prompt) > BRIEF_CHARACTERS ? 0 : BRIEF_TIMEOUT_MS;
  };
  const destroy = async (): Promise<void> => {
    await Promise.all([quick.thread.destroy(), slow.thread.destroy()]);
  };
  // Both load now, because the model's folder may be gone by the time that the slow one is needed.
  const loads = [quick.load(options), slow.load(options)] as const;
  const results = await Promise.allSettled(loads);
  if (results.some(({ status }) => status === "rejected")) await destroy();
  const [facts] = await Promise.all(loads);
  return {
    facts,
    async encode(path, prompt, signal) {
      // While another tenant's prompt runs out its time on the quick thread, the slow one may be free.
      const isTaken = quick.hasWorkIn([]) && !quick.hasWorkIn(tenantOf(path));
      const early =
        isTaken && !slow.hasWorkIn([])
          ? undefined
          : await quick.encode(path, prompt, signal, () => quickTimeoutMs(path, prompt));
      const tokens =
        early ?? (await slow.encode(path, prompt, signal, () => SLOW_TIMEOUT_MS * timeoutFactor));
      if (tokens !== undefined) return tokens;
      throw new Refusal("invalid_request", "The prompt takes too long to tokenise. Shorten it.");
    },
    destroy,
  };
}

class TokenizerThread {
  readonly thread = threadOf("#tokenizer-thread");
  readonly #scheduler = new Scheduler(() => performance.now());

  hasWorkIn(path: QueuePath): boolean {
    const { queue } = this.#scheduler;
    return queue.runningIn(path) + queue.waitingIn(path) > 0;
  }

  async load(options: TextOptions): Promise<TextFacts> {
    return valueOrThrow(await this.thread.run(options, { name: "load" }));
  }

  /** Undefined if the prompt ran out of time. Its path is charged either way. */
  async encode(
    path: QueuePath,
    prompt: Prompt,
    signal: AbortSignal,
    timeoutMsAtTurn: () => number,
  ): Promise<number[] | undefined> {
    return this.#scheduler.run(path, signal, async () => {
      const timeoutMs = timeoutMsAtTurn();
      if (timeoutMs === 0) return undefined;
      return valueOrThrow(await this.thread.run({ prompt, timeoutMs } satisfies EncodeTask));
    });
  }
}

function charactersOf(prompt: Prompt): number {
  if (prompt.kind === "text") return prompt.text.length;
  return prompt.messages.reduce((sum, { content }) => sum + content.length, 0);
}
