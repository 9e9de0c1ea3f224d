import { Piscina } from "piscina";
import { packageFile } from "../../proto/support/package-files.ts";
import { Refusal } from "../refusal.ts";
import { loadInThread } from "../thread-call.ts";
import type { Prompt, TextFacts } from "./prompt-encoder.ts";
import type { Encoded, TextOptions } from "./tokenizer-thread.ts";

/** The tokenizer thread, which keeps templates and long prompts off the main loop. */
export interface TextRunner {
  readonly facts: TextFacts;
  encode(prompt: Prompt): Promise<number[]>;
  destroy(): Promise<void>;
}

export async function startTextRunner(options: TextOptions): Promise<TextRunner> {
  const filename = packageFile("#tokenizer-thread");
  const pool = new Piscina({ filename, minThreads: 1, maxThreads: 1 });
  return {
    facts: await loadInThread<TextFacts>(pool, options),
    async encode(prompt) {
      const encoded: Encoded = await pool.run(prompt);
      if ("tokens" in encoded) return encoded.tokens;
      throw new Refusal(encoded.code, encoded.message);
    },
    destroy: () => pool.destroy(),
  };
}
