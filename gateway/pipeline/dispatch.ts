import type { Limits } from "../../proto/config/limits.ts";
import type { Clock } from "../core/clock.ts";
import type { EventStream } from "../core/events.ts";
import type { Model } from "../fleet/model.ts";
import type { Sender } from "../fleet/route.ts";
import type { Job } from "../isolation/placement.ts";
import type { Overruns } from "../padding/overruns.ts";
import { PacedReply, type PaddingOutcome } from "../padding/paced-reply.ts";
import type { RequestRecord } from "../telemetry/request-record.ts";

export interface DispatchParts {
  readonly limits: Limits;
  readonly clock: Clock;
  readonly overruns: Overruns;
  random(): number;
  onPadding(model: string, outcome: PaddingOutcome, waitedMs?: number): void;
}

export interface Dispatcher {
  /** Resolves at the first event that may leave. */
  send(job: Job): Promise<EventStream>;
  /** False while padding holds back even a keep-alive. */
  maySend(): boolean;
}

/** One request's way to its model: routed, sent, and paced if its policy pads or the gateway keeps lanes. */
export function dispatcherFor(
  model: Model,
  { caller, signal, permit, meter }: Omit<Sender, "onSharing">,
  record: RequestRecord,
  { limits, clock, overruns, random, onPadding }: DispatchParts,
): Dispatcher {
  const onSharing: Sender["onSharing"] = (sharing, replica) => {
    record.sharing = sharing;
    record.replica = replica;
  };
  const sender = { caller, signal, permit, meter, onSharing };
  const { padding } = caller.policy;
  const unpaddedPace = model.pacesLanes ? "lanes" : undefined;
  const pace = padding === undefined ? unpaddedPace : "padding";
  meter.pace = pace;
  if (pace === undefined) {
    return { send: (job) => model.route(job, sender).send(job), maySend: () => true };
  }

  const paced = new PacedReply(model, sender, {
    limits,
    clock,
    overruns,
    random,
    onJob(job) {
      record.job = job;
    },
    onOutcome(outcome, waitedMs) {
      if (padding !== undefined) onPadding(record.model ?? "", outcome, waitedMs);
    },
  });
  return { send: (job) => paced.generate(job), maySend: () => paced.isDue };
}
