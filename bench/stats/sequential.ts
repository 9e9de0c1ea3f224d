/** The shares of its wealth that each gambler stakes. Large ones find a clear difference soon. */
const STAKES = [0.98, 0.6, 0.3, 0.15, 0.07, 0.03, 0.015].flatMap((stake) => [stake, -stake]);
const MAX_WEALTH = 1e300;

/**
 * A p-value for paired differences that stays valid however often it is looked at.
 *
 * Gamblers bet on each difference's sign. If a coin decided which trial of a pair got which arm, and
 * the arms are alike, every bet is fair, whatever the drift. By Ville's inequality, their mean wealth
 * then ever reaches 1 / p with a chance of at most p.
 */
export function sequentialP(differences: readonly number[]): number {
  const wealths = new Float64Array(STAKES.length).fill(1);
  let highest = 1;
  let logSizeSum = 0;
  let betCount = 0;
  for (const difference of differences) {
    if (difference === 0) continue;
    // A small difference pays less. The geometric mean is a scale that outliers hardly move.
    logSizeSum += Math.log(Math.abs(difference));
    const scale = Math.exp(logSizeSum / ++betCount);
    const payoff = Math.max(-1, Math.min(1, difference / scale));
    let total = 0;
    for (let gambler = 0; gambler < STAKES.length; gambler++) {
      const wealth = (wealths[gambler] ?? 0) * (1 + (STAKES[gambler] ?? 0) * payoff);
      wealths[gambler] = wealth;
      total += wealth;
    }
    highest = Math.max(highest, total / STAKES.length);
    if (highest > MAX_WEALTH) break;
  }
  return 1 / highest;
}
