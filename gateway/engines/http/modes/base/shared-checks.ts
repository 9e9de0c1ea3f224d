import { createRequire } from "node:module";
import { LRUCache } from "lru-cache";
import type { z } from "zod";
import { derive } from "../../../../../kvcache/derive.ts";
import { CALENDAR } from "../../../../core/calendar.ts";
import { digestOf } from "../../../../state/records/records.ts";
import type { WorkResult } from "../../../../state/shared-work.ts";
import type { ReplicaContext } from "../../../context.ts";
import type { Adapter } from "../../wire/generation/adapter.ts";
import type { VerificationSchedule } from "../probes/schedule.ts";
import type { Evidence } from "./evidence.ts";

/** Another release may probe for other things. */
const RELEASE: string = createRequire(import.meta.url)("kvfence/package.json").version;
/** A result that is dated further ahead than this comes from a clock that cannot give its age. */
const MAX_SKEW_MS = 2000;
const MAX_REMEMBERED_RESULTS = 256;

export interface Check<Value> {
  /** Says what is done, with all that the result depends on besides the server and its entry. */
  readonly subject: readonly unknown[];
  readonly schema: z.ZodType<Value>;
  /** For how long another gateway may take this result in place of its own. */
  lifetimeMsOf(value: Value): number;
  run(): Promise<Value>;
}

export interface Checked<Value> {
  readonly value: Value;
  /** When it ended, on this gateway's clock. */
  readonly atMs: number;
  readonly isOwn: boolean;
}

interface Verified {
  readonly adapter: Adapter;
  readonly evidence: Evidence;
  readonly context: ReplicaContext;
  readonly schedule: VerificationSchedule;
  /** Different for each run of the server. Absent where the server shows no such thing. */
  readonly runMark: string | undefined;
}

/** Has one gateway probe and warm a replica for all that can tell that they have the same one. */
export class SharedChecks {
  readonly #verified: Verified;
  /** A result counts once, so to ask again is to get a newer one. */
  readonly #spent = new LRUCache<string, true>({ max: MAX_REMEMBERED_RESULTS });
  /** These are on the calendar's clock. */
  #checkedAtMs = 0;
  #outage: { readonly runMark: string | undefined; readonly atMs: number } | undefined;
  #lastRunMark: string | undefined;

  constructor(verified: Verified) {
    this.#verified = verified;
  }

  /** What stands before the same process may have changed meanwhile, so no earlier result counts. */
  noteOutage(): void {
    this.#outage = { runMark: this.#lastRunMark, atMs: CALENDAR.nowMs() };
  }

  async check<Value>(check: Check<Value>, signal: AbortSignal): Promise<Checked<Value>> {
    const checked = await this.#once(check, 0, signal);
    if (checked.isOwn) this.#checkedAtMs = CALENDAR.nowMs();
    if (checked.id) this.#spent.set(checked.id, true);
    return checked;
  }

  /** Another's warm-up will do while it is fresh, unless our own probes may have undone it since. */
  async warm<Value>(check: Check<Value>, signal: AbortSignal): Promise<Checked<Value>> {
    const checked = await this.#once(check, this.#checkedAtMs, signal);
    if (!checked.isOwn) this.#verified.schedule.noteAdoptedWarmup(checked.atMs);
    else if (checked.id) this.#spent.set(checked.id, true);
    return checked;
  }

  async #once<Value>(
    { subject, schema, lifetimeMsOf, run }: Check<Value>,
    notBeforeMs: number,
    signal: AbortSignal,
  ): Promise<Checked<Value> & { readonly id?: string }> {
    const { adapter, context, runMark } = this.#verified;
    const { clock, histories, name, secret, isDoctor } = context;
    if (histories.work === undefined || runMark === undefined || isDoctor) {
      return { value: await run(), atMs: clock.nowMs(), isOwn: true };
    }
    this.#lastRunMark = runMark;
    const outageAtMs = this.#outage?.runMark === runMark ? this.#outage.atMs : 0;
    const accepts = ({ id, startedAtMs, endedAtMs, value }: WorkResult): boolean => {
      if (this.#spent.has(id) || startedAtMs < Math.max(notBeforeMs, outageAtMs)) return false;
      const parsed = schema.safeParse(value);
      const ageMs = CALENDAR.nowMs() - endedAtMs;
      if (!parsed.success || ageMs < -MAX_SKEW_MS) return false;
      return Math.max(0, ageMs) < lifetimeMsOf(parsed.data);
    };

    // Keyed, so that the store learns nothing of a tenant's prompts or of the engine's key.
    const id = derive(secret, "check", [JSON.stringify([this.#tie(runMark), subject])]);
    const key = { owner: digestOf("replica", name), id: id.slice(0, 32) };
    const maxWaitMs = adapter.entry.probeTimeoutMs;
    const result = await histories.work.once({ key, maxWaitMs, accepts, run }, signal);
    const ageMs = result.isOwn ? 0 : Math.max(0, CALENDAR.nowMs() - result.endedAtMs);
    return { ...result, value: schema.parse(result.value), atMs: clock.nowMs() - ageMs };
  }

  /** All that two gateways must have in common for one's finding to be true for the other. */
  #tie(runMark: string): unknown[] {
    const { adapter, evidence, context } = this.#verified;
    const { fingerprint, history } = evidence;
    // Until its ranks are counted, a replica's requests name none, and can reach any of them.
    const { rank } = adapter.client;
    const server = [context.name, context.hostname, rank, runMark, fingerprint?.server];
    return [RELEASE, server, history.record.reopenedAtMs, { ...adapter.entry, urls: undefined }];
  }
}
