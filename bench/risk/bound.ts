import { InputError } from "../../proto/input/input-error.ts";
import { formatNumber, plural } from "../../proto/report/numbers.ts";
import { trialsNeeded, upperBound } from "../stats/binomial.ts";
import { formatRisk } from "./percent.ts";

export interface BoundFlags {
  readonly successes: number;
  readonly episodes?: number;
  readonly target?: number;
  readonly json?: boolean;
}

/** `kvfence risk bound`. */
export function runBound({ successes, episodes, target, json }: BoundFlags): void {
  if (episodes === undefined && target === undefined) {
    throw new InputError("give --episodes, --target or both");
  }
  if (episodes !== undefined && successes > episodes) {
    throw new InputError("--successes cannot be more than --episodes");
  }
  const bound = episodes && upperBound(successes, episodes);
  const needed = target && trialsNeeded(successes, target);
  const furtherClean = needed && Math.max(0, needed - (episodes ?? successes));
  if (json) {
    const figures = { successes, episodes, upperBound: bound, target, episodesNeeded: needed };
    console.log(JSON.stringify({ schemaVersion: 1, ...figures, furtherClean }));
    return;
  }
  if (episodes && bound) {
    const trial = `${formatNumber(successes)} in ${plural(episodes, "episode")}`;
    console.log(`With ${trial}, attack success is at most ${formatRisk(bound)} (95% confidence).`);
  }
  if (target && needed) {
    const rest = furtherClean ? `${formatNumber(furtherClean)} more, all clean` : "no more";
    console.log(`A bound of ${formatRisk(target)} needs ${plural(needed, "episode")}: ${rest}.`);
  }
  console.log(
    "This holds for independent episodes of these attacks, in a number fixed beforehand.",
  );
}
