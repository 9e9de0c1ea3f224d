import type { WorkerRefusalCode } from "./service.ts";

/** A request that the worker will not run. The message is safe to show: it holds no prompt text. */
export class Refusal extends Error {
  override readonly name = "Refusal";
  readonly code: WorkerRefusalCode;

  constructor(code: WorkerRefusalCode, message: string) {
    super(message);
    this.code = code;
  }
}
