import type { Observable } from "./judge.ts";
import type { Trial, Values } from "./samples.ts";
import { valueIn } from "./series.ts";

/** Below this gap between the arms, one reply cannot be called a hit or a miss. */
const MIN_SEPARATION = 0.7;
/** There are at least three requests for each replica, so most of them must be hits. */
const MAX_COLD_SHARE = 0.5;

/**
 * How many replicas the victim's varied requests reach. Each replica computes a secret once, so that
 * is the number of cold replies among them. The control's own arms say what a cold reply looks like.
 */
export function replicasReached(
  controlTrials: readonly Trial[],
  observables: readonly Observable[],
): number | undefined {
  // A counter is the surer sign, since these requests also pay for a new connection.
  const [best] = observables
    .filter(({ isLeak }) => isLeak)
    .toSorted(
      (left, right) =>
        right.ksDistance - left.ksDistance ||
        Number(right.name.includes("cach")) - Number(left.name.includes("cach")),
    );
  const spreads = controlTrials.flatMap(({ spread }) => (spread ? [spread] : []));
  if (best === undefined || spreads.length === 0) return undefined;

  const { name, hitMedian, missMedian } = best;
  const coldShare = (replies: readonly Values[]): number => {
    const values = replies.map((reply) => valueIn(reply, name) ?? hitMedian);
    return (
      values.filter((value) => Math.abs(value - missMedian) < Math.abs(value - hitMedian)).length /
      values.length
    );
  };
  const shareIn = (arm: string): number =>
    coldShare(
      controlTrials.flatMap((trial) => (trial.arm === arm && trial.values ? [trial.values] : [])),
    );
  const [falseRate, trueRate] = [shareIn("hit"), shareIn("miss")];
  const replies = spreads.flat();
  // If every reply looks cold, slow connections are being taken for misses.
  if (trueRate - falseRate < MIN_SEPARATION || coldShare(replies) > MAX_COLD_SHARE)
    return undefined;
  return (
    (((coldShare(replies) - falseRate) / (trueRate - falseRate)) * replies.length) / spreads.length
  );
}
