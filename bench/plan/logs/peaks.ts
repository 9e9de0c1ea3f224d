export const MINUTE_MS = 60_000;

/** Longest first. */
const WINDOW_MINUTES = [60, 15, 5, 1];
/** Requests come in runs, so a smaller count may be a few callers' doing. */
export const MIN_SOUND_COUNT = 50;

export interface BusiestWindow {
  readonly minutes: number;
  readonly requestCount: number;
}

/** Takes arrivals in time order. Each window starts with the first arrival after the last one. */
export class Peaks {
  readonly #windows = WINDOW_MINUTES.map((minutes) => ({
    minutes,
    requestCount: 0,
    startMs: Number.NEGATIVE_INFINITY,
    currentCount: 0,
  }));

  get busiestMinuteCount(): number {
    return this.#windows.at(-1)?.requestCount ?? 0;
  }

  add(atMs: number): void {
    for (const window of this.#windows) {
      if (atMs - window.startMs >= window.minutes * MINUTE_MS) {
        window.startMs = atMs;
        window.currentCount = 0;
      }
      window.currentCount++;
      window.requestCount = Math.max(window.requestCount, window.currentCount);
    }
  }

  /** The shortest window whose rush would grow with the traffic. One that chance made would not. */
  soundWindow(durationSeconds: number): BusiestWindow {
    const logMinutes = durationSeconds / 60;
    return this.#windows
      .map(({ minutes, requestCount }) => ({
        minutes: Math.min(minutes, logMinutes),
        requestCount,
      }))
      .reduce((longer, shorter) => {
        const usualCount = (longer.requestCount * shorter.minutes) / longer.minutes;
        // The largest of n Poisson counts is seldom over sqrt(2 ln n) + 1 deviations from the mean.
        const deviations = Math.sqrt(2 * Math.log(logMinutes / shorter.minutes)) + 1;
        const byChance = usualCount + deviations * Math.sqrt(usualCount);
        return shorter.requestCount >= Math.max(MIN_SOUND_COUNT, byChance) ? shorter : longer;
      });
  }
}
