import { type Dispatcher, request } from "undici";
import { CALENDAR } from "../../core/calendar.ts";
import { failureOf } from "./guarded-fetch.ts";
import { ServerFailure } from "./server-failure.ts";

const CHECK_TIMEOUT_MS = 3000;
/** With no traffic, nothing else would show that the server lists its tools again. */
const REMEMBERED_MS = 5 * 60_000;
/** What a proxy answers for a server that is gone. */
const GONE_STATUSES = [502, 503, 504];
const GONE_REASONS = /^it cannot be reached|^the connection broke|status 50[234]$/;

export interface Outage {
  readonly reason: string;
  /** When it was first noticed, on the calendar's clock. */
  readonly sinceMs: number;
}

/** Whether a tool server is down. A call can fail by its own nature, so only listings count. */
export class Availability {
  readonly #url: string;
  readonly #agent: Dispatcher;
  #outage: (Outage & { readonly seenAtMs: number; readonly isGone: boolean }) | undefined;
  #checking: Promise<Outage | undefined> | undefined;

  constructor(url: string, agent: Dispatcher) {
    this.#url = url;
    this.#agent = agent;
  }

  /** Notes how a caller's listing of the tools ends. */
  async following<Listing>(listing: Promise<Listing>): Promise<Listing> {
    try {
      const listed = await listing;
      this.#outage = undefined;
      return listed;
    } catch (error) {
      if (error instanceof ServerFailure)
        this.#note(error.message, GONE_REASONS.test(error.message));
      throw error;
    }
  }

  /** Also asks the server whether it is there, with no credential. Pages that load together ask once. */
  check(): Promise<Outage | undefined> {
    this.#checking ??= this.#absenceReason().then((reason) => {
      this.#checking = undefined;
      const isOld = CALENDAR.nowMs() - (this.#outage?.seenAtMs ?? 0) > REMEMBERED_MS;
      if (reason !== undefined) this.#note(reason, true);
      else if (this.#outage?.isGone || isOld) this.#outage = undefined;
      return this.#outage;
    });
    return this.#checking;
  }

  async #absenceReason(): Promise<string | undefined> {
    const signal = AbortSignal.timeout(CHECK_TIMEOUT_MS);
    try {
      const options = { method: "OPTIONS", dispatcher: this.#agent, signal };
      const { statusCode, body } = await request(this.#url, options);
      void body.dump().catch(() => {});
      return GONE_STATUSES.includes(statusCode)
        ? `it answered with status ${statusCode}`
        : undefined;
    } catch (error) {
      return signal.aborted ? `no answer came in ${CHECK_TIMEOUT_MS} ms` : failureOf(error).message;
    }
  }

  #note(reason: string, isGone: boolean): void {
    const seenAtMs = CALENDAR.nowMs();
    this.#outage = { reason, isGone, seenAtMs, sinceMs: this.#outage?.sinceMs ?? seenAtMs };
  }
}
