import { CALENDAR } from "../../../core/calendar.ts";
import type { Deployment } from "../../deployment.ts";
import { troublesIn } from "./thread-facts.ts";
import type { Trouble } from "./trouble.ts";

const LOOK_INTERVAL_MS = 1000;

/** When each trouble began. It looks all the time, since the page is opened only afterwards. */
export class Onsets {
  readonly #timer: NodeJS.Timeout;
  #sinceMsByTitle = new Map<string, number>();

  constructor(deployment: Deployment) {
    this.#timer = setInterval(() => this.#note(troublesIn(deployment)), LOOK_INTERVAL_MS).unref();
  }

  sinceMsOf({ title, sinceMs }: Trouble): number {
    return sinceMs ?? this.#sinceMsByTitle.get(title) ?? CALENDAR.nowMs();
  }

  close(): void {
    clearInterval(this.#timer);
  }

  #note(troubles: readonly Trouble[]): void {
    this.#sinceMsByTitle = new Map(troubles.map((each) => [each.title, this.sinceMsOf(each)]));
  }
}
