import type { Limits } from "../../proto/config/limits.ts";
import type { Hold } from "../admission/buffers.ts";
import { timedOut } from "../deadline.ts";
import { GatewayError } from "../errors.ts";
import type { EventStream, GenerationEvent } from "../events.ts";
import type { Job, Replica } from "./replica.ts";
import type { Tally } from "./tally.ts";

/** What goes with a job through all of its attempts. */
export interface Effort {
  readonly signal: AbortSignal;
  readonly tally: Tally;
  readonly hold: Hold;
  /** Keeps a seat taken after the engine is done. */
  readonly seatHold?: Promise<void>;
}

/** A replica, and how many of this gateway's requests it is working on. */
export interface Seat {
  readonly name: string;
  readonly replica: Replica;
  activeRequests: number;
}

/**
 * Runs a job on one replica, and resolves at its first event, so that a failure before then can
 * still be retried or become an HTTP status. The events must be read, or `signal` aborted. The
 * seat stays taken until the engine is done and `seatHold`, if given, has resolved.
 */
export async function attempt(
  seat: Seat,
  job: Job,
  limits: Limits,
  { signal, tally, seatHold }: Effort,
): Promise<EventStream> {
  signal.throwIfAborted();
  const engineWork = new AbortController();
  const { publicUse, events } = seat.replica.generate(job, engineWork.signal);
  tally.beginAttempt(publicUse);

  let timer: NodeJS.Timeout | undefined;
  let isOver = false;
  const release = (): void => {
    if (isOver) return;
    isOver = true;
    if (seatHold === undefined) seat.activeRequests--;
    else void seatHold.then(() => seat.activeRequests--);
    clearTimeout(timer);
    signal.removeEventListener("abort", cancel);
  };
  const stop = (reason: unknown): void => {
    if (!isOver) engineWork.abort(reason);
    release();
  };
  const cancel = (): void => stop(signal.reason);
  seat.activeRequests++;
  signal.addEventListener("abort", cancel);

  // Time that the client takes to read is not the engine's, so only waits here are timed.
  const next = async (timeoutMs: number): Promise<GenerationEvent> => {
    timer = setTimeout(() => stop(timedOut(timeoutMs)), timeoutMs);
    try {
      const { value, done } = await events.next();
      engineWork.signal.throwIfAborted();
      if (done) throw new GatewayError("engine_failed", "The model's reply was cut short.");
      tally.note(value);
      if (value.kind === "finish") release();
      return value;
    } catch (error) {
      if (!engineWork.signal.aborted) tally.noteEngineFailure();
      stop(error);
      throw engineWork.signal.reason ?? error;
    } finally {
      clearTimeout(timer);
    }
  };

  async function* relay(first: GenerationEvent): EventStream {
    try {
      let event = first;
      while (event.kind !== "finish") {
        yield event;
        event = await next(limits.stallTimeoutMs);
      }
      yield event;
    } finally {
      stop(undefined);
    }
  }
  return relay(await next(limits.firstTokenTimeoutMs));
}
