import { isHttpModel, type ModelEntry } from "../../proto/config/models.ts";
import { Routine } from "../core/routine.ts";
import type { EngineContext } from "../engines/context.ts";
import type { Replica } from "../engines/replica.ts";
import { type Caller, sharesUnderPadding } from "../identity/caller.ts";
import type { ServerHistory } from "../isolation/server-history.ts";
import { HitComparison, type HitOutcome } from "./hit-comparison.ts";
import type { WorkBoard } from "./queues/work-board.ts";
import type { ReplicaLoad } from "./replica-load.ts";
import type { ReplicaSet } from "./replica-set.ts";

const CHECK_INTERVAL_MS = 1000;
const RENEW_AFTER_MS = 3_600_000;
/** Doubles each time that a comparison ends in doubt. */
const FIRST_RETRY_MS = 10_000;

interface ModelParts {
  readonly members: ReplicaSet;
  readonly entry: ModelEntry;
  readonly board: WorkBoard;
  /** Called when `hasNarrowed` turns true. */
  readonly onNarrowed: () => void;
}

interface Standing {
  readonly incarnation: Replica["incarnation"];
  readonly outcome: HitOutcome;
  readonly dueAtMs: number;
  readonly doubtCount: number;
}

/**
 * Knows on which of a model's replicas a hit gives the very numbers that a miss gives. Elsewhere a
 * reply shows a hit however well it is timed. It sees no caller's request.
 */
export class HitNumbers {
  /** Some replica has failed a comparison, so padded callers need room for text of their own. */
  hasNarrowed = false;
  readonly #members: ReplicaSet;
  readonly #board: WorkBoard;
  readonly #isCacheOff: boolean;
  readonly #onNarrowed: () => void;
  readonly #routine: Routine;
  readonly #standings = new WeakMap<Replica, Standing>();
  #context: EngineContext;
  #sharing: readonly Caller[] = [];

  constructor({ members, entry, board, onNarrowed }: ModelParts, context: EngineContext) {
    this.#board = board;
    this.#members = members;
    this.#isCacheOff = isHttpModel(entry) && entry.cache === "none";
    this.#context = context;
    this.#onNarrowed = onNarrowed;
    this.#routine = new Routine(context.clock, CHECK_INTERVAL_MS, (signal) => this.#renew(signal));
    this.update(context);
  }

  update(context: EngineContext): void {
    this.#context = context;
    this.#sharing = context.callers.filter(sharesUnderPadding);
    this.#routine.wake();
  }

  /** Undefined until the server that is there now has been compared. */
  outcomeOn(replica: Replica): HitOutcome | undefined {
    return this.#historyOf(replica).hitsDiffer ? "differs" : this.#standingOf(replica)?.outcome;
  }

  /** The tenant has a replica that is ready, and every such replica is proven. */
  areSameFor(tenant: string): boolean {
    const pool = this.#members.poolOf(tenant);
    const usable = this.#members.replicas.filter((each) => each.pool === pool && each.isReady);
    return usable.length > 0 && usable.every((replica) => this.outcomeOn(replica) === "same");
  }

  /** Sends nothing while no padded caller has scope `shared` or `tenant`. */
  start(): Promise<void> {
    return this.#routine.start();
  }

  stop(): Promise<void> {
    return this.#routine.stop();
  }

  #standingOf(replica: Replica): Standing | undefined {
    const standing = this.#standings.get(replica);
    return standing?.incarnation === replica.incarnation ? standing : undefined;
  }

  #historyOf({ name, incarnation }: Replica): ServerHistory {
    return this.#context.histories.of(typeof incarnation === "string" ? incarnation : name);
  }

  async #renew(signal: AbortSignal): Promise<void> {
    if (this.#sharing.length === 0) return;
    const nowMs = this.#context.clock.nowMs();
    const isDue = ({ replica }: ReplicaLoad): boolean =>
      replica.isReady && nowMs >= (this.#standingOf(replica)?.dueAtMs ?? 0);
    const due = this.#members.loads.filter(isDue);
    await Promise.all(due.map((load) => this.#probe(load, signal)));
  }

  async #probe(load: ReplicaLoad, signal: AbortSignal): Promise<void> {
    const { replica } = load;
    const caller = this.#callerOn(replica);
    if (caller === undefined) return;
    const { incarnation } = replica;
    const before = this.#standingOf(replica);
    const history = this.#historyOf(replica);
    const { run } = history;
    const found = history.hitsDiffer ? "differs" : await this.#compare(load, caller, signal);
    if (found === "differs" && history.run === run) history.noteFlaw({ kind: "hitsDiffer" });
    if (signal.aborted || replica.incarnation !== incarnation) return;

    const isInDoubt = found !== "same" && found !== "differs";
    const doubtCount = isInDoubt ? (before?.doubtCount ?? 0) + 1 : 0;
    const retryMs = isInDoubt ? FIRST_RETRY_MS * 2 ** (doubtCount - 1) : RENEW_AFTER_MS;
    const dueAtMs = this.#context.clock.nowMs() + Math.min(retryMs, RENEW_AFTER_MS);
    // A busy engine that fails a later comparison is still the one that passed.
    const outcome = isInDoubt && before?.outcome === "same" ? "same" : found;
    this.#standings.set(replica, { incarnation, outcome, dueAtMs, doubtCount });
    if (outcome !== before?.outcome) this.#announce(replica, outcome);
  }

  async #compare(
    { replica, queueName }: ReplicaLoad,
    caller: Caller,
    signal: AbortSignal,
  ): Promise<HitOutcome> {
    if (this.#isCacheOff) return "noHit";
    const onRequest = (size: number): (() => void) => this.#board.addOwn(queueName, size);
    return new HitComparison({ replica, caller, onRequest }, this.#context, signal).run();
  }

  /** A replica that leaks takes only the widest scope. */
  #callerOn({ pool, probeState }: Replica): Caller | undefined {
    const mayUse = ({ identity }: Caller): boolean =>
      this.#members.poolOf(identity.tenant) === pool;
    const isWidest = ({ policy, identity }: Caller): boolean =>
      policy.scope === "shared" && identity.role === undefined;
    return this.#sharing.find((each) => mayUse(each) && (probeState !== "leaks" || isWidest(each)));
  }

  #announce({ name }: Replica, outcome: HitOutcome): void {
    const log = this.#context.log.child({ replica: name });
    if (outcome === "same") {
      log.info("a hit gives the same numbers as a miss");
      return;
    }
    const advice = "Run kvfence doctor.";
    log.warn(
      { outcome, advice },
      "a reply could show a hit, so padded callers reuse only their own text",
    );
    if (this.hasNarrowed) return;
    this.hasNarrowed = true;
    this.#onNarrowed();
  }
}
