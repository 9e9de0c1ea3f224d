import { type ModelEntry, pacesLanes } from "../../../proto/config/models.ts";
import { asGatewayError } from "../../core/log.ts";
import { Routine } from "../../core/routine.ts";
import type { EngineContext } from "../../engines/context.ts";
import type { Caller } from "../../identity/caller.ts";
import type { ReplicaLoad } from "../replica-load.ts";
import type { ReplicaSet } from "../replica-set.ts";
import { measureCosts } from "./measure-costs.ts";
import { laneServiceOf } from "./paced-lane.ts";
import type { Measurement } from "./replica-queues.ts";
import { type Audience, audienceOf, termsOf } from "./terms.ts";
import type { WorkBoard } from "./work-board.ts";

const CHECK_INTERVAL_MS = 1000;
const RENEW_AFTER_MS = 600_000;
const RETRY_AFTER_MS = 10_000;

/** Gives each replica that pads or paces a queue, and measures the costs that it runs on. */
export class Calibration {
  readonly #members: ReplicaSet;
  readonly #entry: ModelEntry;
  readonly #board: WorkBoard;
  #context: EngineContext;
  readonly #audiences = new Map<string | undefined, Audience | undefined>();
  readonly #routine: Routine;
  readonly #wereReady = new WeakSet<ReplicaLoad>();

  constructor(members: ReplicaSet, entry: ModelEntry, board: WorkBoard, context: EngineContext) {
    this.#members = members;
    this.#entry = entry;
    this.#board = board;
    this.#context = context;
    this.#routine = new Routine(context.clock, CHECK_INTERVAL_MS, async (signal) => {
      board.forgetUnfollowed();
      await Promise.all(members.loads.map((load) => this.#renew(load, signal)));
    });
  }

  update(context: EngineContext): void {
    this.#context = context;
    this.#audiences.clear();
  }

  /** Measures nothing while no reply is padded or paced. */
  start(): Promise<void> {
    return this.#routine.start();
  }

  stop(): Promise<void> {
    return this.#routine.stop();
  }

  #audienceOf(pool: string | undefined): Audience | undefined {
    if (!this.#audiences.has(pool)) {
      const isServed = ({ identity }: Caller): boolean =>
        this.#members.poolOf(identity.tenant) === pool;
      this.#audiences.set(pool, audienceOf(this.#entry, this.#context.callers, isServed));
    }
    return this.#audiences.get(pool);
  }

  async #renew(load: ReplicaLoad, signal: AbortSignal): Promise<void> {
    const { replica, queueName } = load;
    const audience = this.#audienceOf(replica.pool);
    if (audience === undefined) return;
    const queues = this.#board.follow(queueName);
    const { measurement } = queues;
    // It may come back on other hardware.
    if (replica.isReady) this.#wereReady.add(load);
    else if (this.#wereReady.delete(load)) measurement.dueAtMs = 0;

    const mayDisturb = measurement.costs === undefined || queues.openCount === 0;
    const isDue =
      replica.isReady && mayDisturb && this.#context.clock.nowMs() >= measurement.dueAtMs;
    // Two models may name one server.
    if (isDue) measurement.running ??= this.#measure(load, audience.caller, measurement, signal);
    const isNew = await measurement.running;
    measurement.running = undefined;
    if (measurement.costs === undefined) return;
    const terms = termsOf(this.#entry, replica, measurement.costs, audience);
    queues.terms = terms;
    if (!isNew) return;
    const eachLane = terms.lanes && laneServiceOf(terms, terms.lanes);
    const fields = { replica: replica.name, ...terms.costs, eachLane };
    this.#context.log.info(fields, "measured what uncached work takes");
  }

  /**
   * Beside other work the costs come out too high, and depend on that work's hits. Such costs serve
   * only until there are others.
   */
  async #measure(
    { replica, queueName }: ReplicaLoad,
    caller: Caller,
    measurement: Measurement,
    signal: AbortSignal,
  ): Promise<boolean> {
    const { clock } = this.#context;
    const queues = this.#board.follow(queueName);
    const isFirst = measurement.costs === undefined;
    let expectedCount = queues.arrivalCount - queues.openCount;
    const isAlone = (): boolean => queues.arrivalCount === expectedCount;
    const onRequest = (size: number): (() => void) => {
      if (!isFirst && !isAlone()) throw new Error("other work came");
      expectedCount++;
      return this.#board.addOwn(queueName, size);
    };
    const endlessFields = this.#entry.engine === "openai" ? {} : { ignore_eos: true };
    const subject = { replica, caller, context: this.#context, endlessFields, onRequest };

    const costs = await measureCosts(subject, signal).catch((error) => {
      if (signal.aborted || !(isFirst || isAlone())) return undefined;
      const log = this.#context.log.child({ replica: replica.name });
      log.warn({ code: asGatewayError(error, log).code }, "cold times could not be measured");
      return undefined;
    });
    const isSound = costs !== undefined && isAlone();
    // Under lanes, even the time of a new measurement would tell that nobody else was at work.
    const renewalMs = pacesLanes(this.#entry) ? Number.POSITIVE_INFINITY : RENEW_AFTER_MS;
    // At random, or gateways that started together would disturb each other for ever.
    const retryMs = RETRY_AFTER_MS * (1 + Math.random());
    measurement.dueAtMs = clock.nowMs() + (isSound ? renewalMs : retryMs);
    if (isSound || isFirst) measurement.costs = costs;
    return isSound || (isFirst && costs !== undefined);
  }
}
