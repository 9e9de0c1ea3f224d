import { freshText } from "../../proto/support/filler-text.ts";
import { withDeadline } from "../core/deadline.ts";
import { GatewayError } from "../core/errors.ts";
import { asGatewayError } from "../core/log.ts";
import type { ChatInput, TextInput } from "../core/request.ts";
import { Routine } from "../core/routine.ts";
import type { EngineContext } from "../engines/context.ts";
import type { Replica } from "../engines/replica.ts";
import type { Caller } from "../identity/caller.ts";
import { type Job, placeOnce } from "../isolation/placement.ts";
import { type ColdPoint, coldMsAt } from "./cold-curve.ts";
import { promptLengthOf } from "./prompt-length.ts";
import type { ReplicaSet } from "./replica-set.ts";

const CHECK_INTERVAL_MS = 1000;
const RENEW_AFTER_MS = 600_000;
const RETRY_AFTER_MS = 10_000;
const PROBE_TIMEOUT_MS = 120_000;
const LENGTHS_IN_WORDS = [8, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16_384];
const REPEATS = 3;
/** Longer prompts are extrapolated, so that calibrating does not keep a slow engine from its callers. */
const LONGEST_PROBE_MS = 400;

/** Measures how long a model's replicas take on uncached prompts. It sees no caller's request. */
export class Calibration {
  readonly #members: ReplicaSet;
  #context: EngineContext;
  #padded: readonly Caller[] = [];
  readonly #routine: Routine;
  readonly #curves = new WeakMap<Replica, readonly ColdPoint[]>();
  readonly #dueAtMs = new WeakMap<Replica, number>();

  constructor(members: ReplicaSet, context: EngineContext) {
    this.#members = members;
    this.#context = context;
    this.#routine = new Routine(context.clock, CHECK_INTERVAL_MS, (signal) => this.#renew(signal));
    this.update(context);
  }

  update(context: EngineContext): void {
    this.#context = context;
    this.#padded = context.callers.filter(({ policy }) => policy.padding !== undefined);
  }

  /** The slowest time among the replicas that this tenant uses, once any has been measured. */
  coldMs(tenant: string, promptLength: number): number | undefined {
    const pool = this.#members.poolOf(tenant);
    const times = this.#members.replicas.flatMap((replica) => {
      const points = replica.pool === pool ? this.#curves.get(replica) : undefined;
      return points === undefined ? [] : [coldMsAt(points, promptLength)];
    });
    return times.length === 0 ? undefined : Math.max(...times);
  }

  /** Measures nothing while no caller is padded. */
  start(): Promise<void> {
    return this.#routine.start();
  }

  stop(): Promise<void> {
    return this.#routine.stop();
  }

  async #renew(signal: AbortSignal): Promise<void> {
    const isDue = (replica: Replica): boolean =>
      replica.isReady && this.#context.clock.nowMs() >= (this.#dueAtMs.get(replica) ?? 0);
    await Promise.all(
      this.#members.replicas.filter(isDue).map((replica) => this.#calibrate(replica, signal)),
    );
  }

  async #calibrate(replica: Replica, signal: AbortSignal): Promise<void> {
    const caller = this.#padded.find(
      ({ identity }) => this.#members.poolOf(identity.tenant) === replica.pool,
    );
    if (caller === undefined) return;
    const log = this.#context.log.child({ replica: replica.name });
    try {
      // A model with no chat template still completes text.
      const points = await this.#curveOf(replica, caller, "chat", signal).catch(() =>
        this.#curveOf(replica, caller, "text", signal),
      );
      this.#curves.set(replica, points);
      this.#dueAtMs.set(replica, this.#context.clock.nowMs() + RENEW_AFTER_MS);
      log.info({ points }, "measured cold times for padding");
    } catch (error) {
      if (signal.aborted) return;
      this.#dueAtMs.set(replica, this.#context.clock.nowMs() + RETRY_AFTER_MS);
      log.warn({ code: asGatewayError(error, log).code }, "cold times could not be measured");
    }
  }

  async #curveOf(
    replica: Replica,
    caller: Caller,
    kind: "chat" | "text",
    signal: AbortSignal,
  ): Promise<ColdPoint[]> {
    const points: ColdPoint[] = [];
    for (const wordCount of LENGTHS_IN_WORDS) {
      const samples: ColdPoint[] = [];
      try {
        while (samples.length < REPEATS) {
          const job = this.#jobOf(caller, inputOf(kind, freshText(wordCount)));
          samples.push(
            await withDeadline(
              signal,
              PROBE_TIMEOUT_MS,
              (limited) => timeCold(replica, job, this.#context, limited),
              this.#context.clock,
            ),
          );
        }
      } catch (error) {
        const isPastContext =
          error instanceof GatewayError && error.code === "context_length_exceeded";
        if (isPastContext && points.length > 0) break;
        throw error;
      }
      const [, middle] = samples.sort((left, right) => left.firstTokenMs - right.firstTokenMs);
      if (middle !== undefined) points.push(middle);
      if (points.length > 1 && (middle?.firstTokenMs ?? 0) > LONGEST_PROBE_MS) break;
    }
    return points;
  }

  /** Treated like a padded caller's request, but in a domain that is used once. */
  #jobOf(caller: Caller, input: ChatInput | TextInput): Job {
    const { modelName: model, secret } = this.#context;
    const settings = { sampling: {}, stop: [], maxOutputTokens: 1, narrowing: {}, extraFields: {} };
    return placeOnce({ model, input, ...settings }, caller, secret);
  }
}

function inputOf(kind: "chat" | "text", text: string): ChatInput | TextInput {
  return kind === "text"
    ? { kind, text }
    : { kind, messages: [{ role: "user", content: text }], tools: [] };
}

/**
 * Includes counting the tokens, as a padded request's wait does. A request on a public prompt may be
 * rendered again for its proof, which takes about as long.
 */
async function timeCold(
  replica: Replica,
  job: Job,
  { prompts, clock }: EngineContext,
  signal: AbortSignal,
): Promise<ColdPoint> {
  const startedMs = clock.nowMs();
  const promptLength = await promptLengthOf(replica, job, signal, clock);
  const proofMs = prompts.length > 0 ? clock.nowMs() - startedMs : 0;
  let firstTokenMs: number | undefined;
  for await (const _event of (await replica.generate(job, signal)).events) {
    firstTokenMs ??= clock.nowMs() - startedMs;
  }
  return { promptLength, firstTokenMs: (firstTokenMs ?? 0) + proofMs };
}
