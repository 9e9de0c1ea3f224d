import type { Piscina } from "piscina";
import { type Outcome, valueOrThrow } from "../../proto/threads/outcome.ts";
import { threadOf } from "../../proto/threads/thread.ts";
import type { GrammarVocabulary, MaskTask } from "./grammar-host.ts";
import { schemaRefusal } from "./schema-refusal.ts";
import type { TokenMask } from "./token-mask.ts";

/** Enough to start the thread and compile a large schema on a busy machine. */
const CALL_TIMEOUT_MS = 10_000;
/** WebAssembly memory never shrinks, so an unused thread is ended. */
const IDLE_TIMEOUT_MS = 600_000;

/** One grammar thread. It starts at the first call, and again after a call that ran too long. */
export class GrammarRunner {
  readonly #thread: Piscina;
  readonly #timeoutMs: number;

  constructor(vocabulary: GrammarVocabulary, timeoutFactor = 1) {
    this.#timeoutMs = CALL_TIMEOUT_MS * timeoutFactor;
    this.#thread = threadOf("#grammar-thread", {
      workerData: vocabulary,
      minThreads: 0,
      idleTimeout: IDLE_TIMEOUT_MS,
    });
  }

  /** Make one call at a time: the deadline starts now, even if the thread is still busy. */
  async nextMask(task: MaskTask): Promise<TokenMask> {
    const deadline = new AbortController();
    const timer = setTimeout(() => deadline.abort(), this.#timeoutMs);
    let masked: Outcome<TokenMask>;
    try {
      masked = await this.#thread.run(task, { signal: deadline.signal });
    } catch {
      // The thread holds nothing that cannot be built again, so its end fails this request alone.
      throw schemaRefusal("it needs too much time or memory");
    } finally {
      clearTimeout(timer);
    }
    return valueOrThrow(masked);
  }

  close(id: number): void {
    // If the thread has ended, the matcher has gone with it.
    this.#thread.run(id, { name: "close" }).catch(() => {});
  }

  destroy(): Promise<void> {
    return this.#thread.destroy();
  }
}
