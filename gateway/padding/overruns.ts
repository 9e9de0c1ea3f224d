import { LRUCache } from "lru-cache";
import { z } from "zod";
import { DEFAULT_OVERRUNS_PER_HOUR, MAX_OVERRUNS_PER_HOUR } from "../../proto/config/padding.ts";
import { CALENDAR } from "../core/calendar.ts";
import type { Clock } from "../core/clock.ts";
import type { Caller } from "../identity/caller.ts";
import type { RecordStore } from "../state/records/record-store.ts";
import { digestOf, type RecordKey, Records } from "../state/records/records.ts";

const HOUR_MS = 3_600_000;
const MAX_REMEMBERED_CALLERS = 100_000;
/** Guesses that are in flight together can all overrun before the first of them is counted. */
const MAX_GUESSES_IN_FLIGHT = 32;

/** Each caller's guesses that an overrun may have shown in the last hour, on any gateway. */
export class Overruns {
  readonly #records: Records<number[]> | undefined;
  /** This gateway's own, which count at once, and also while the store cannot be written. */
  readonly #times = new LRUCache<string, number[]>({
    maxSize: MAX_REMEMBERED_CALLERS,
    sizeCalculation: () => 1,
  });
  readonly #guessCounts = new Map<string, number>();

  constructor(store: RecordStore | undefined, clock: Clock) {
    const room = { maxCount: 1, whenFull: "evict" } as const;
    const kind = { name: "overruns", schema: z.array(z.number()), room };
    this.#records = store && new Records(store, kind, clock);
  }

  /** Resolves once it is stored, or could not be. */
  async add(principal: string, guessCount: number): Promise<void> {
    const nowMs = CALENDAR.nowMs();
    const withThis = (times: readonly number[] = []): number[] =>
      [...recent(times), ...Array(guessCount).fill(nowMs)].slice(-MAX_OVERRUNS_PER_HOUR - 1);
    this.#times.set(principal, withThis(this.#times.get(principal)));
    await this.#records
      ?.update(keyOf(principal), ({ value }) => ({
        value: withThis(value),
        expiresAtMs: nowMs + HOUR_MS,
      }))
      .catch(() => {});
  }

  /**
   * Lets one request of the caller's reuse others' text, until the function returned is called.
   * Nothing if it has met too many overruns, or nobody can say.
   */
  async admit({ principal, policy }: Caller): Promise<(() => void) | undefined> {
    const found = await this.#records?.read(keyOf(principal)).catch(() => ({ isSuspect: true }));
    const stored = found !== undefined && "value" in found ? found.value : undefined;
    const count = Math.max(recent(stored).length, recent(this.#times.get(principal)).length);
    const isOver = count > (policy.padding?.overrunsPerHour ?? DEFAULT_OVERRUNS_PER_HOUR);
    const isBusy = this.#guessCounts.get(principal) === MAX_GUESSES_IN_FLIGHT;
    if (found?.isSuspect || isOver || isBusy) return undefined;
    this.#countGuesses(principal, 1);
    return () => this.#countGuesses(principal, -1);
  }

  #countGuesses(principal: string, change: number): void {
    const count = (this.#guessCounts.get(principal) ?? 0) + change;
    if (count === 0) this.#guessCounts.delete(principal);
    else this.#guessCounts.set(principal, count);
  }
}

function recent(times: readonly number[] = []): number[] {
  const sinceMs = CALENDAR.nowMs() - HOUR_MS;
  return times.filter((atMs) => atMs > sinceMs);
}

function keyOf(principal: string): RecordKey {
  return { owner: digestOf("caller", principal), id: "hour" };
}
