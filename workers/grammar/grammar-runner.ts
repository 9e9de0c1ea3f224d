import { Piscina } from "piscina";
import { packageFile } from "../../proto/support/package-files.ts";
import { Refusal } from "../../proto/worker/refusal.ts";
import type { GrammarVocabulary, MaskTask } from "./grammar-host.ts";
import type { Masked } from "./grammar-thread.ts";
import { schemaRefusal } from "./schema-refusal.ts";
import type { TokenMask } from "./token-mask.ts";

/** Enough to start the thread and compile a large schema on a busy machine. */
const CALL_TIMEOUT_MS = 10_000;
/** WebAssembly memory never shrinks, so an unused thread is ended. */
const IDLE_TIMEOUT_MS = 600_000;

/** One grammar thread. It starts at the first call, and again after a call that ran too long. */
export class GrammarRunner {
  readonly #pool: Piscina;
  readonly #timeoutMs: number;

  constructor(vocabulary: GrammarVocabulary, timeoutFactor = 1) {
    this.#timeoutMs = CALL_TIMEOUT_MS * timeoutFactor;
    this.#pool = new Piscina({
      filename: packageFile("#grammar-thread"),
      workerData: vocabulary,
      minThreads: 0,
      maxThreads: 1,
      idleTimeout: IDLE_TIMEOUT_MS,
      // A thread asleep in Atomics.wait runs no finalisers, which free crashed XGrammar instances.
      atomics: "disabled",
    });
  }

  /** Make one call at a time: the deadline starts now, even if the thread is still busy. */
  async nextMask(task: MaskTask): Promise<TokenMask> {
    const deadline = new AbortController();
    const timer = setTimeout(() => deadline.abort(), this.#timeoutMs);
    let masked: Masked;
    try {
      masked = await this.#pool.run(task, { signal: deadline.signal });
    } catch {
      // The thread holds nothing that cannot be built again, so its end fails this request alone.
      throw schemaRefusal("it needs too much time or memory");
    } finally {
      clearTimeout(timer);
    }
    if ("refusal" in masked) throw new Refusal("invalid_request", masked.refusal);
    return masked.mask;
  }

  close(id: number): void {
    // If the thread has ended, the matcher has gone with it.
    this.#pool.run(id, { name: "close" }).catch(() => {});
  }

  destroy(): Promise<void> {
    return this.#pool.destroy();
  }
}
