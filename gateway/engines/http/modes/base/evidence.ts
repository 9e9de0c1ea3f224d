import type { HttpModel } from "../../../../../proto/config/models.ts";
import type { Clock } from "../../../../core/clock.ts";
import type { Mechanism, ServerHistory } from "../../../../isolation/server-history.ts";
import { NO_RULES, type TemplateRules } from "../../wire/request/template-rules.ts";
import type { Fingerprint } from "../../wire/server/fingerprint.ts";
import type { ServerSettings } from "../../wire/server/server-settings.ts";
import { Trust } from "./trust.ts";

/** What has been shown about one replica, for all of its modes to read. */
export class Evidence {
  readonly history: ServerHistory;
  trust: Trust;
  rules: TemplateRules = NO_RULES;
  /** Absent until they have been read, in this run of the engine. */
  settings: ServerSettings | undefined;
  /** As of the last health check that it passed. */
  fingerprint: Fingerprint | undefined;
  /** Its URL has been checked, and showed no sign of leading to several servers. */
  isOneServer = false;
  /** What sets this run of the server apart, if it said so in the last round. */
  startMark: string | undefined;
  /** Why its URL seems to lead to several servers, if it does. */
  severalServersReason: string | undefined;
  readonly #entry: HttpModel;
  readonly #clock: Clock;

  constructor(entry: HttpModel, history: ServerHistory, clock: Clock) {
    this.#entry = entry;
    this.#clock = clock;
    this.history = history;
    this.trust = new Trust(entry, history);
  }

  /** Private state crosses domains, by a probe's verdict or by the server's own settings. */
  get leaks(): boolean {
    return this.trust.leaks || this.settings?.openCache !== undefined;
  }

  holds(mechanism: Mechanism): boolean {
    return this.trust.holds(mechanism, this.#clock.nowMs());
  }

  forget(): void {
    this.trust = new Trust(this.#entry, this.history);
    this.rules = NO_RULES;
    this.settings = undefined;
    this.isOneServer = false;
    this.startMark = undefined;
  }
}
