import { type Clock, sleep } from "../../core/clock.ts";
import { unlessAborted } from "../../core/deadline.ts";
import { GatewayError } from "../../core/errors.ts";
import type { Holding } from "../../engines/prefix-holder.ts";
import { notReady } from "../../engines/replica.ts";
import { registrantJob } from "../../isolation/job.ts";
import type { Prefix } from "../../isolation/prefixes/prefix.ts";
import { countTokens } from "../prompt-length.ts";
import { type OpenQueue, QueueAccess } from "../queues/queue-access.ts";
import { partyOf, type Site } from "./site.ts";

/** For text that the engine cannot count. Most has more, so this errs towards too many tokens. */
const BYTES_PER_TOKEN = 3;

/** The engine's count of a prefix's tokens, or else an estimate. Neither depends on a cache. */
export async function lengthOf(prefix: Prefix, site: Site, signal: AbortSignal): Promise<number> {
  const { registrant } = prefix;
  const estimate = Math.ceil(bytesOf(prefix) / BYTES_PER_TOKEN);
  if (registrant === undefined) return estimate;
  const job = registrantJob(prefix, registrant, site.secret);
  const counting = countTokens(site.load.replica, job, signal, site.clock);
  return (await counting.catch(() => undefined)) ?? estimate;
}

/**
 * Runs a warm-up as work that padding and lanes allow for. An application's waits in its tenant's
 * queue as a request does, and the operator's counts as a probe does.
 */
export async function scheduled(
  prefix: Prefix,
  site: Site,
  signal: AbortSignal,
  warm: () => Promise<Holding>,
): Promise<Holding> {
  const { board, load, lanes, pacesLanes, clock } = site;
  if (!pacesLanes && !board.isFollowed(load.queueName)) return warm();
  if (prefix.registrant === undefined) {
    const end = board.addOwn(load.queueName, bytesOf(prefix));
    return warm().finally(end);
  }

  const tenant = partyOf(prefix);
  const queue = new QueueAccess(board, load, lanes.includes(tenant) ? tenant : "");
  const size = await lengthOf(prefix, site, signal);
  const open = queue.open();
  if (open === undefined) {
    if (pacesLanes) throw notReady();
    const stay = queue.add(bytesOf(prefix), 1);
    return warm().finally(() => stay.end(clock.nowMs(), 1));
  }

  const mostTokens = queue.terms?.lanes?.maxPromptTokens ?? Number.POSITIVE_INFINITY;
  if (size > mostTokens) {
    const message = `A lane of this model takes prompts of at most ${mostTokens} tokens.`;
    throw new GatewayError("context_length_exceeded", message);
  }
  const holding = await inTurn(open, size, clock, signal, warm);
  // A template can give a prefix several openings, and the queue is owed for all of them.
  const extraTokens = holding.computedTokens - size;
  const next = extraTokens > 0 && queue.open();
  if (next) await inTurn(next, extraTokens, clock, signal, async () => {}).catch(() => {});
  return holding;
}

async function inTurn<Result>(
  open: OpenQueue,
  size: number,
  clock: Clock,
  signal: AbortSignal,
  warm: () => Promise<Result>,
): Promise<Result> {
  const ticket = open.join({ size, maxOutputTokens: 1 }, 0);
  try {
    await unlessAborted(ticket.admitted, signal);
    // Warm-ups that followed each other at the engine's pace would outrun the queue, and fill it.
    return await warm().finally(() => sleep(clock, ticket.firstDueMs() - clock.nowMs(), signal));
  } finally {
    ticket.end(clock.nowMs(), 1);
  }
}

function bytesOf({ input }: Prefix): number {
  return Buffer.byteLength(input.kind === "text" ? input.text : JSON.stringify(input));
}
