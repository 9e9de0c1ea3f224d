import type { Limits } from "../../proto/config/limits.ts";
import type { Clock } from "../core/clock.ts";
import type { EventStream } from "../core/events.ts";
import type { Model } from "../fleet/model.ts";
import type { Sender } from "../fleet/route.ts";
import type { Job } from "../isolation/placement.ts";
import { PaddedReply, type PaddingOutcome } from "../padding/padded-reply.ts";
import type { RequestRecord } from "../telemetry/request-record.ts";

export interface DispatchParts {
  readonly limits: Limits;
  readonly clock: Clock;
  random(): number;
  onPadding(model: string, outcome: PaddingOutcome, deadlineMs: number): void;
}

export interface Dispatcher {
  /** Resolves at the first event that may leave. */
  send(job: Job): Promise<EventStream>;
  /** False while padding holds back even a keep-alive. */
  maySend(): boolean;
}

/** One request's way to its model: routed, sent, and padded if its policy says so. */
export function dispatcherFor(
  model: Model,
  { caller, signal, permit, meter }: Omit<Sender, "onSharing">,
  record: RequestRecord,
  { limits, clock, random, onPadding }: DispatchParts,
): Dispatcher {
  const onSharing: Sender["onSharing"] = (sharing, replica) => {
    record.sharing = sharing;
    record.replica = replica;
  };
  const sender = { caller, signal, permit, meter, onSharing };
  const { padding } = caller.policy;
  if (padding === undefined) {
    return { send: (job) => model.route(job, sender).send(job), maySend: () => true };
  }

  const padded = new PaddedReply(padding, sender, {
    limits,
    clock,
    random,
    onJob(job) {
      record.job = job;
    },
    onOutcome: (outcome, deadlineMs) => onPadding(record.model ?? "", outcome, deadlineMs),
  });
  return { send: (job) => padded.generate(job, model), maySend: () => padded.isDue };
}
