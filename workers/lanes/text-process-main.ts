// The process behind a `TextProcess`. It lives as long as its channel to the worker.
import { createBirpc } from "birpc";
import type { QueuePath } from "../../proto/support/fair-queue.ts";
import { reportInputErrors } from "../../proto/threads/outcome.ts";
import { Refusal } from "../../proto/worker/refusal.ts";
import type { WorkerRefusalCode } from "../../proto/worker/service.ts";
import type { Constraint } from "../grammar/grammar-threads.ts";
import type { ReplyShape } from "../grammar/reply-shape.ts";
import type { Prompt } from "../text/prompt-encoder.ts";
import {
  startTextService,
  type TextService,
  type TextServiceOptions,
} from "../text/text-service.ts";

/** An error loses its class on the way out of a process, so those that we expect travel as values. */
export type Answer<Value> =
  | { readonly kind: "value"; readonly value: Value }
  | { readonly kind: "refusal"; readonly code: WorkerRefusalCode; readonly message: string }
  | { readonly kind: "cancelled" };

let service: TextService;
const cancellations = new Map<number, AbortController>();
const constraints = new Map<number, Constraint>();

async function answer<Value>(
  callId: number,
  work: (signal: AbortSignal) => Promise<Value>,
): Promise<Answer<Value>> {
  const cancellation = new AbortController();
  cancellations.set(callId, cancellation);
  try {
    return { kind: "value", value: await work(cancellation.signal) };
  } catch (error) {
    if (error === cancellation.signal.reason) return { kind: "cancelled" };
    if (!(error instanceof Refusal)) throw error;
    return { kind: "refusal", code: error.code, message: error.message };
  } finally {
    cancellations.delete(callId);
  }
}

const functions = {
  load: (options: TextServiceOptions) =>
    reportInputErrors(async () => {
      service = await startTextService(options);
      return service.facts;
    }),

  encode: (callId: number, path: QueuePath, prompt: Prompt) =>
    answer(callId, (signal) => service.encode(path, prompt, signal)),

  constrain(replyId: number, path: QueuePath, shape: ReplyShape): void {
    constraints.set(replyId, service.constrain(path, shape));
  },

  nextMask: (callId: number, replyId: number, acceptedTokens: readonly number[]) =>
    answer(callId, (signal) => {
      const constraint = constraints.get(replyId);
      if (constraint === undefined) throw new Error(`reply ${replyId} has no constraint`);
      for (const token of acceptedTokens) constraint.accept(token);
      return constraint.nextMask(signal);
    }),

  close(replyId: number): void {
    constraints.get(replyId)?.close();
    constraints.delete(replyId);
  },

  cancel: (callId: number): void => cancellations.get(callId)?.abort(),
};

export type TextFunctions = typeof functions;

process.title = "kvfence lane";
// A service manager signals all of a service's processes, and the worker needs us as it drains.
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => {});
createBirpc(functions, {
  post: (message) => process.send?.(message, () => {}),
  on: (receive) => process.on("message", receive),
});
