import { Piscina } from "piscina";
import { packageFile } from "../../proto/support/package-files.ts";
import { loadInThread } from "../thread-call.ts";
import type { DecoderOptions } from "./decoder.ts";
import type { OpenTask, SaveTask, StepTask } from "./model-host.ts";

/** The model thread, as the scheduler sees it. Calls run one at a time, in order. */
export interface ModelRunner {
  open(task: OpenTask): Promise<void>;
  step(task: StepTask): Promise<number | undefined>;
  save(task: SaveTask): Promise<void>;
  close(id: number): Promise<void>;
  /** Only with no call in flight: stopping a thread inside ONNX Runtime aborts the process. */
  destroy(): Promise<void>;
}

export async function startModelRunner(options: DecoderOptions): Promise<ModelRunner> {
  // Set on the main thread, because a thread's own `process.env` does not reach native code.
  process.env.ORT_DISABLE_TELEMETRY = "1";
  // One thread, since each would hold its own copy of the weights. ONNX Runtime spreads every
  // step over `options.threads` cores.
  const pool = new Piscina({
    filename: packageFile("#model-thread"),
    minThreads: 1,
    maxThreads: 1,
    // A thread asleep in Atomics.wait runs no finalisers, and those free the runtime's outputs.
    atomics: "disabled",
  });
  await loadInThread(pool, options);
  return {
    open: (task) => pool.run(task, { name: "open" }),
    step: (task) => pool.run(task, { name: "step" }),
    save: (task) => pool.run(task, { name: "save" }),
    close: (id) => pool.run(id, { name: "close" }),
    destroy: () => pool.destroy(),
  };
}
