import { Cancellation, type Signal } from "../../core/cancellation.ts";
import { GatewayError } from "../../core/errors.ts";
import type { EventStream } from "../../core/events.ts";
import type { Watched } from "../../engines/liveness.ts";
import type { Generation } from "../../engines/replica.ts";
import type { Caller } from "../../identity/caller.ts";
import type { Job } from "../../isolation/job.ts";
import { Attempt, type AttemptContext } from "../attempt.ts";
import { endpointOf } from "../picker/endpoint.ts";
import type { ReplicaLoad } from "../replica-load.ts";
import type { Claim, Placement } from "../routing/placement.ts";

/** How long vLLM, by default, holds a prompt's blocks for a decoder that never comes for them. */
const TRANSFER_LEASE_MS = 30_000;

export type SplitSender = AttemptContext["sender"] & { readonly caller: Caller };

type Reactions = Pick<AttemptContext, "onEnd" | "onFailure" | "leavesHung">;

interface SplitContext extends Pick<AttemptContext, "limits" | "clock"> {
  readonly job: Job;
  readonly sender: SplitSender;
  readonly decoder: ReplicaLoad;
  readonly prefiller: ReplicaLoad;
  readonly placement: Placement;
  /** Leaves the prefiller out of this tenant's requests for a while. */
  rest(error: GatewayError, lostMs: number): void;
}

/** One job's try on a decoder and a prefiller together. */
export class Split implements Watched {
  readonly #context: SplitContext;
  readonly #work = new Cancellation();
  #failure: { readonly error: GatewayError; readonly lostMs: number } | undefined;
  #claim: Claim | undefined;
  /** False where the two replicas sealed it differently, so that the decoder has it alone. */
  #isSent = false;

  constructor(context: SplitContext) {
    this.#context = context;
  }

  get pendingBytes(): number {
    return this.#context.sender.meter.estimatedPromptBytes;
  }

  /** A pod that hangs or has vanished closes no connection, so the sidecar would wait for ever. */
  onStuck(): void {
    this.#work.abort(new GatewayError("engine_failed", "The prefiller has stopped working."));
  }

  /**
   * Resolves at the first event, or with nothing if the decoder should try alone. The sidecar does
   * not say which side failed, so the decoder's `reactions` apply only from that event on.
   */
  async send(reactions: Reactions): Promise<EventStream | undefined> {
    const { job, sender, decoder, prefiller, limits, clock } = this.#context;
    const startedAtMs = clock.nowMs();
    let onEnd = (): void => {};
    const ended = new Promise<void>((resolve) => {
      onEnd = resolve;
    });
    const attempt = new Attempt({
      sender,
      limits,
      clock,
      outcomes: decoder.outcomes,
      onEnd,
      onFailure: (error, hasOutput) => hasOutput && reactions.onFailure?.(error, true),
      leavesHung: (error, hasOutput) => !hasOutput || reactions.leavesHung?.(error, true) === true,
    });
    const freeSeat = prefiller.takeSeat(sender.caller);
    const { name, liveness } = decoder.replica;
    const generate = (_: Job, signal: Signal): Promise<Generation> => this.#generate(signal);
    try {
      await attempt.begin({ name, liveness, generate }, job);
      if (this.#isSent) prefiller.replica.liveness?.noteOutput(true);
      this.#count(this.#isSent ? "split" : "unsplit");
      // The decoder has fetched the prompt's blocks by now.
      freeSeat();
      void ended.then(reactions.onEnd);
      return attempt;
    } catch (error) {
      // Blocks may be left waiting for the decoder, and take from their tenant's share meanwhile.
      if (this.#isSent) clock.after(TRANSFER_LEASE_MS, freeSeat, true);
      else freeSeat();
      if (sender.signal.aborted || !(error instanceof GatewayError)) throw error;
      if (error.status >= 500) this.#failure = { error, lostMs: clock.nowMs() - startedAtMs };
      return undefined;
    } finally {
      prefiller.replica.liveness?.unwatch(this);
      this.#claim?.release();
    }
  }

  /** If the same decoder could do it alone, the failure was the prefiller's. */
  noteServedBy(load: ReplicaLoad): void {
    const { decoder, prefiller, rest } = this.#context;
    if (load !== decoder) return;
    this.#count("retried");
    if (this.#failure === undefined) return;
    prefiller.replica.liveness?.noteFailure(true);
    rest(this.#failure.error, this.#failure.lostMs);
  }

  async #generate(signal: Signal): Promise<Generation> {
    const { job, decoder, prefiller, placement } = this.#context;
    const { replica, address } = prefiller;
    signal.addEventListener("abort", () => this.#work.abort(signal.reason));
    replica.liveness?.watch(this);
    this.#claim = placement.claim(prefiller);
    const offered = { replica, endpoint: endpointOf(address.url) };
    const generation = await decoder.replica.generate(job, this.#work, offered);
    this.#isSent = generation.prefilledBy !== undefined;
    if (this.#isSent) this.#claim.noteSent();
    else replica.liveness?.unwatch(this);
    return generation;
  }

  #count(outcome: "split" | "unsplit" | "retried"): void {
    const { prefills } = this.#context.prefiller;
    prefills.set(outcome, (prefills.get(outcome) ?? 0) + 1);
  }
}
