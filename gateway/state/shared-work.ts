import { randomUUID } from "node:crypto";
import { z } from "zod";
import { CALENDAR } from "../core/calendar.ts";
import { type Clock, sleep } from "../core/clock.ts";
import { BestEffortRecords } from "./records/best-effort.ts";
import type { RecordStore } from "./records/record-store.ts";
import type { Change, RecordKey, Stored } from "./records/records.ts";

/** How soon another gateway takes over from one that has died. */
const CLAIM_MS = 6000;
const RENEW_INTERVAL_MS = 2000;
const POLL_MS = 200;
export const WORK_LIFETIME_MS = 7 * 86_400_000;

/** Its times are on the calendar's clock. */
const resultSchema = z.object({
  id: z.string(),
  startedAtMs: z.number(),
  endedAtMs: z.number(),
  value: z.unknown(),
});

const entrySchema = z.object({
  claim: z.object({ id: z.string(), untilMs: z.number() }).optional(),
  result: resultSchema.optional(),
});

type Entry = z.output<typeof entrySchema>;
export type WorkResult = z.output<typeof resultSchema>;

export interface Work {
  readonly key: RecordKey;
  /** After waiting this long for other gateways, this one does the work too. */
  readonly maxWaitMs: number;
  accepts(result: WorkResult): boolean;
  /** Resolves with something that JSON can hold. */
  run(): Promise<unknown>;
}

/**
 * Work that one gateway does for all that share a store. There is no leader: whichever needs a result
 * first claims the work, and the others wait for it. While the store fails, each does its own.
 */
export class SharedWork {
  readonly #records: BestEffortRecords<Entry>;
  readonly #clock: Clock;

  constructor(store: RecordStore, clock: Clock) {
    const room = { maxCount: 256, whenFull: "evict" } as const;
    const kind = { name: "checks", schema: entrySchema, room };
    this.#records = new BestEffortRecords(store, kind, clock);
    this.#clock = clock;
  }

  async once(work: Work, signal: AbortSignal): Promise<WorkResult & { isOwn: boolean }> {
    const id = randomUUID();
    const giveUpAtMs = this.#clock.nowMs() + work.maxWaitMs;
    for (;;) {
      signal.throwIfAborted();
      const turn = await this.#claim(work, id);
      if (typeof turn === "object") return { ...turn, isOwn: false };
      if (turn === "ours" || this.#clock.nowMs() >= giveUpAtMs) break;
      await sleep(this.#clock, POLL_MS, signal);
    }
    return { ...(await this.#run(work, id, signal)), isOwn: true };
  }

  close(): Promise<void> {
    return this.#records.close();
  }

  /** Resolves with a result that will do, or else with whose turn it is. */
  async #claim({ key, accepts }: Work, id: string): Promise<WorkResult | "ours" | "theirs"> {
    let turn: WorkResult | "ours" | "theirs" = "ours";
    const isAnswered = await this.#records.update(key, ({ value, isSuspect }) => {
      // A restored record may hold a result that a later one has overturned.
      const { claim, result } = isSuspect ? {} : (value ?? {});
      const isTaken = claim !== undefined && isInForce(claim.untilMs);
      turn = result && accepts(result) ? result : isTaken ? "theirs" : "ours";
      return turn === "ours" ? stored({ claim: claimOf(id) }) : undefined;
    });
    return isAnswered ? turn : "ours";
  }

  async #run({ key, run }: Work, id: string, signal: AbortSignal): Promise<WorkResult> {
    const ifOurs =
      (entry: Entry): Change<Entry> =>
      ({ value }) =>
        value?.claim?.id === id ? stored(entry) : undefined;
    const renew = (): void => {
      cancelRenewal = this.#clock.after(RENEW_INTERVAL_MS, renew);
      void this.#records.update(key, ifOurs({ claim: claimOf(id) }));
    };
    let cancelRenewal = this.#clock.after(RENEW_INTERVAL_MS, renew);

    const startedAtMs = CALENDAR.nowMs();
    let result: WorkResult | undefined;
    try {
      const value = await run();
      signal.throwIfAborted();
      result = { id, startedAtMs, endedAtMs: CALENDAR.nowMs(), value };
      return result;
    } finally {
      cancelRenewal();
      await this.#records.update(key, ifOurs({ result }));
    }
  }
}

/** A claim from a clock that is far ahead would hold everyone up long after its gateway had died. */
function isInForce(untilMs: number): boolean {
  const leftMs = untilMs - CALENDAR.nowMs();
  return leftMs > 0 && leftMs <= 2 * CLAIM_MS;
}

function claimOf(id: string): Entry["claim"] {
  return { id, untilMs: CALENDAR.nowMs() + CLAIM_MS };
}

function stored(value: Entry): Stored<Entry> {
  return { value, expiresAtMs: CALENDAR.nowMs() + WORK_LIFETIME_MS };
}
