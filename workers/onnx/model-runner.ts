import { valueOrThrow } from "../../proto/threads/outcome.ts";
import { threadOf } from "../../proto/threads/thread.ts";
import type { DecoderOptions } from "./decoder.ts";
import type { StepPart, StepTask, StepTokens } from "./model-host.ts";

/** The model thread, as the batcher sees it. */
export interface ModelRunner {
  /** One at a time. */
  step(parts: readonly StepPart[]): Promise<StepTokens>;
  /** The thread hears of it with the next step, so that a hang-up makes no work of its own. */
  close(id: number): void;
  /** Only with no call in flight: stopping a thread inside ONNX Runtime aborts the process. */
  destroy(): Promise<void>;
}

export async function startModelRunner(options: DecoderOptions): Promise<ModelRunner> {
  // Set on the main thread, because a thread's own `process.env` does not reach native code.
  process.env.ORT_DISABLE_TELEMETRY = "1";
  // One thread, since each would hold its own copy of the weights. ONNX Runtime spreads every
  // step over `options.threads` cores.
  const thread = threadOf("#model-thread");
  try {
    valueOrThrow(await thread.run(options, { name: "load" }));
  } catch (error) {
    await thread.destroy();
    throw error;
  }
  const closedIds: number[] = [];
  const sampledIds = new Set<number>();
  return {
    step(parts) {
      for (const { id, sampler } of parts) if (sampler !== undefined) sampledIds.add(id);
      return thread.run({ parts, closedIds: closedIds.splice(0) } satisfies StepTask);
    },
    close(id) {
      if (sampledIds.delete(id)) closedIds.push(id);
    },
    destroy: () => thread.destroy(),
  };
}
