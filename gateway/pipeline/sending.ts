import type { EventStream } from "../core/events.ts";
import type { Logger } from "../core/log.ts";
import type { Route, Send, Sender } from "../fleet/route.ts";
import type { Job } from "../isolation/job.ts";
import { PacedReply, type PacingContext } from "../padding/paced-reply.ts";
import type { Metrics } from "../telemetry/metrics.ts";
import type { Assignment } from "./assignment.ts";
import type { RequestContext } from "./context.ts";

export interface SendingParts extends Omit<PacingContext, "onJob" | "onOutcome"> {
  readonly metrics: Pick<Metrics, "countPadding">;
  readonly log: Logger;
  /** For `kvfence check`, which takes a request this far and then neither waits nor sends. */
  readonly sendInstead?: (assignment: Assignment, sender: Sender) => Send;
}

export interface Sending {
  readonly send: Send;
  /** False while padding holds back even a keep-alive. */
  maySend(): boolean;
}

/** One request's way to its model: routed, sent, and paced if its policy pads or the gateway keeps lanes. */
export function sendingFor(
  assignment: Assignment,
  { signal, permit, recovery }: RequestContext,
  { limits, clock, overruns, random, metrics, log, sendInstead }: SendingParts,
): Sending {
  const { offer, caller, meter, handling } = assignment;
  const { name, model } = offer;
  const onSharing: Sender["onSharing"] = (sharing, replica) => {
    handling.sharing = sharing;
    handling.replica = replica;
  };
  const sender = { caller, signal, permit, meter, recovery, onSharing };
  if (sendInstead) return { send: sendInstead(assignment, sender), maySend: () => false };
  const { padding } = caller.policy;
  const unpaddedPace = model.pacesLanes ? "lanes" : undefined;
  meter.pace = padding === undefined ? unpaddedPace : "padding";
  if (meter.pace === undefined) {
    const send: Send = (job) =>
      model.picker
        ? sendAsPicked(model.route(job, sender), job)
        : model.route(job, sender).send(job);
    return { send: model.seating.inTurn(sender, send), maySend: () => true };
  }

  const paced = new PacedReply(model, sender, {
    limits,
    clock,
    overruns,
    random,
    onJob(job) {
      handling.job = job;
    },
    onOutcome(outcome, waitedMs = 0) {
      if (padding === undefined) return;
      metrics.countPadding(name, outcome);
      if (outcome !== "overrun") return;
      const fields = { model: name, waitedMs: Math.round(waitedMs) };
      log.warn(fields, "a first token overran its padding deadline");
    },
  });
  const send = model.seating.inTurn(sender, (job) => paced.generate(job));
  return { send, maySend: () => paced.isDue };
}

async function sendAsPicked(route: Route, job: Job): Promise<EventStream> {
  await route.consult(job);
  const events = await route.send(job);
  route.noteFirstOutput();
  return events;
}
