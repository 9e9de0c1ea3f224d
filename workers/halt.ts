import { messageOf } from "../proto/input/input-error.ts";

/** Serving on from an unknown state could mix callers' blocks, so the process ends instead. */
export function halt(error: unknown): void {
  process.stderr.write(`kvfence worker: stopping after an internal error: ${messageOf(error)}\n`);
  // process.exit() aborts if the model thread is inside ONNX Runtime.
  process.kill(process.pid, "SIGKILL");
}
