import { isWithin, type Judgement, type Observable, type Verdict } from "./judge.ts";
import { isFromServer } from "./observables.ts";
import type { Header } from "./samples.ts";

/** A hit that is known to be there: visible, not visible, not required, or not in the samples. */
export type ControlStatus = "passed" | "failed" | "waived" | "absent";

export interface ControlResult {
  /** Of timing and counters together: either is enough. */
  readonly status: ControlStatus;
  readonly isHitVisible: boolean;
  readonly timing: ControlStatus;
  readonly counters: ControlStatus;
  readonly observables: readonly Observable[];
}

/** A boundary's verdict on each way to see a hit, by that way's own control. */
export interface Conclusions {
  readonly timing: Verdict;
  /** `silent`: the server's numbers do not show even the victim's own hit. */
  readonly counters: Verdict | "silent";
}

export function controlOf(
  judgement: Judgement | undefined,
  { expectsPadding: isWaived, expectsDelay }: Pick<Header, "expectsPadding" | "expectsDelay">,
): ControlResult {
  const observables = judgement?.observables ?? [];
  const leaks = observables.filter(({ isLeak }) => isLeak);
  // A cache shows as a faster reply or in the server's own numbers, not as just any difference.
  const isFaster = leaks.some(({ name, auc }) => name.startsWith("time_to") && auc > 0.5);
  const isCounted = leaks.some(({ name }) => isFromServer(name));
  const statusOf = (isVisible: boolean): ControlStatus => {
    if (isWaived) return "waived";
    if (judgement === undefined) return "absent";
    return isVisible ? "passed" : "failed";
  };
  return {
    status: statusOf(isFaster || isCounted),
    isHitVisible: isFaster || isCounted,
    // A schedule may hide the speed of a hit that the counters prove.
    timing: expectsDelay && isCounted && !isFaster ? "waived" : statusOf(isFaster),
    counters: statusOf(isCounted),
    observables,
  };
}

/** `hasDoubts`: something other than the intervals stands against `bounded`. */
export function conclusionsOf(
  { observables, margin }: Judgement,
  control: ControlResult,
  hasDoubts: boolean,
): Conclusions {
  const areWithin = (own: readonly Observable[]): boolean =>
    own.every((one) => isWithin(margin, one));
  const verdictOf = (own: readonly Observable[], status: ControlStatus): Verdict => {
    if (own.some(({ isLeak }) => isLeak)) return "leak";
    const isControlled = status === "passed" || status === "waived";
    return own.length > 0 && areWithin(own) && isControlled && !hasDoubts
      ? "bounded"
      : "inconclusive";
  };
  const times = observables.filter(({ name }) => !isFromServer(name));
  const numbers = observables.filter(({ name }) => isFromServer(name));
  const counters = verdictOf(numbers, control.counters);
  // A number outside the margin leaves the boundary unsettled, whatever the control made of it.
  const isSilent =
    numbers.length === 0 ||
    (counters !== "leak" && control.counters === "failed" && areWithin(numbers));
  return { timing: verdictOf(times, control.timing), counters: isSilent ? "silent" : counters };
}
