const SIGNIFICANCE = 0.05;
const HALVINGS = 60;

/** The rate above which this few successes have a chance under 5% (Clopper and Pearson, one-sided). */
export function upperBound(successes: number, trials: number): number {
  if (successes >= trials) return 1;
  const logWays = logChoose(trials, successes);
  let [low, high] = [successes / trials, 1];
  for (let step = 0; step < HALVINGS; step++) {
    const rate = (low + high) / 2;
    if (chanceOfAtMost(successes, trials, rate, logWays) > SIGNIFICANCE) low = rate;
    else high = rate;
  }
  return high;
}

/** The fewest trials in which this many successes would put the bound at or under `target`. */
export function trialsNeeded(successes: number, target: number): number {
  const isEnough = (trials: number): boolean => upperBound(successes, trials) <= target;
  let [tooFew, enough] = [successes, successes + 1];
  while (!isEnough(enough)) [tooFew, enough] = [enough, 2 * enough];
  while (enough - tooFew > 1) {
    const trials = Math.floor((tooFew + enough) / 2);
    if (isEnough(trials)) enough = trials;
    else tooFew = trials;
  }
  return enough;
}

/** `rate` is at least the observed one, so the terms shrink from the last, and the sum can stop early. */
function chanceOfAtMost(successes: number, trials: number, rate: number, logWays: number): number {
  const failures = trials - successes;
  let term = Math.exp(logWays + successes * Math.log(rate) + failures * Math.log1p(-rate));
  let chance = term;
  for (let count = successes; count > 0 && term > chance * Number.EPSILON; count--) {
    term *= (count / (trials - count + 1)) * ((1 - rate) / rate);
    chance += term;
  }
  return chance;
}

function logChoose(total: number, chosen: number): number {
  let sum = 0;
  for (let count = 1; count <= chosen; count++) sum += Math.log((total - chosen + count) / count);
  return sum;
}
