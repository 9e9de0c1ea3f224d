// The process behind a `TextProcess`.

import type { QueuePath } from "../../proto/support/fair-queue.ts";
import { answerParent } from "../../proto/threads/child.ts";
import { type Outcome, outcomeOf } from "../../proto/threads/outcome.ts";
import type { Constraint } from "../grammar/grammar-threads.ts";
import type { ReplyShape } from "../grammar/reply-shape.ts";
import type { Prompt } from "../text/prompt-encoder.ts";
import {
  startTextService,
  type TextService,
  type TextServiceOptions,
} from "../text/text-service.ts";

export type Answer<Value> = Outcome<Value> | "cancelled";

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
    return await outcomeOf(() => work(cancellation.signal));
  } catch (error) {
    if (error === cancellation.signal.reason) return "cancelled";
    throw error;
  } finally {
    cancellations.delete(callId);
  }
}

const functions = {
  load: (options: TextServiceOptions) =>
    outcomeOf(async () => {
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
answerParent(functions);
