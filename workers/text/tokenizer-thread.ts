import { createContext, Script } from "node:vm";
import { type Loaded, reportInputErrors } from "../../proto/threads/outcome.ts";
import { Refusal } from "../../proto/worker/refusal.ts";
import type { WorkerRefusalCode } from "../../proto/worker/service.ts";
import { type Prompt, PromptEncoder, type TextFacts } from "./prompt-encoder.ts";

export interface TextOptions {
  readonly folder: string;
  readonly contextTokens: number;
}

export interface EncodeTask {
  readonly prompt: Prompt;
  readonly timeoutMs: number;
}

/** There are no tokens if the time ran out. */
export type Encoded =
  | { readonly tokens: number[] | undefined }
  | { readonly code: WorkerRefusalCode; readonly message: string };

let encoder: PromptEncoder;

export function load({ folder, contextTokens }: TextOptions): Promise<Loaded<TextFacts>> {
  return reportInputErrors(() => {
    encoder = new PromptEncoder(folder, contextTokens);
    return encoder.facts();
  });
}

export default function encode({ prompt, timeoutMs }: EncodeTask): Encoded {
  try {
    return { tokens: within(timeoutMs, () => encoder.encode(prompt)) };
  } catch (error) {
    if (error instanceof Refusal) return { code: error.code, message: error.message };
    // The library overflows the stack on one unbroken word of over 100,000 tokens.
    if (error instanceof RangeError) {
      return { code: "context_length_exceeded", message: "The prompt is too long. Shorten it." };
    }
    throw error;
  }
}

const context = createContext();
const callWork = new Script("work()");

/** A script's timeout stops running code, and unlike ending the thread, keeps the tokenizer loaded. */
function within<Result>(timeoutMs: number, work: () => Result): Result | undefined {
  context.work = work;
  try {
    return callWork.runInContext(context, { timeout: timeoutMs });
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ERR_SCRIPT_EXECUTION_TIMEOUT") throw error;
    // Code that is stopped runs no `finally`.
    encoder.forgetWords();
    return undefined;
  } finally {
    context.work = undefined;
  }
}
