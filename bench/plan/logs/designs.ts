import { DESIGNS, type Design } from "../../design.ts";
import type { LogOptions } from "./flags.ts";
import { kvfence } from "./formats/kvfence.ts";
import type { Log } from "./log.ts";
import type { Scan } from "./scan.ts";

/** Which designs a log can tell apart, and which of those it can only estimate. */
export function designsOf(
  { format, counts }: Scan,
  options: LogOptions,
  guessesOpenings = false,
): Pick<Log, "designs" | "assumedDesigns"> {
  const isOwnTrace = format === kvfence;
  const hasPublicText =
    guessesOpenings ||
    counts.text + counts.opening > 0 ||
    (options.assumePublicBlocks ?? options.assumePublicTokens) !== undefined;
  const hasIdentities = counts.tenant + counts.user + counts.session > 0;

  const isShown = ({ scope, hasPublicPartition, isPadded }: Design): boolean => {
    if (isOwnTrace) return true;
    if (hasPublicPartition && !hasPublicText) return false;
    if (isPadded) return hasIdentities;
    if (scope === "tenant") return counts.tenant > 0;
    if (scope === "user") return counts.user + counts.session > 0 || hasPublicText;
    return scope !== "session" || counts.session > 0;
  };
  const isAssumed = ({ scope, hasPublicPartition }: Design): boolean => {
    if (scope === "request") return false;
    if (counts.lengthsAlone > 0 || counts.promptTokens < counts.requests) return true;
    if (hasPublicPartition && !isOwnTrace) return true;
    if (format.hasLocalIds && counts.opening > 0 && scope === "shared") return true;
    const lacksUsers = counts.user < counts.requests;
    if (scope === "session")
      return counts.session < counts.requests || (lacksUsers && (isOwnTrace || counts.user > 0));
    return scope === "tenant" ? counts.tenant < counts.requests : scope === "user" && lacksUsers;
  };

  const shown = DESIGNS.filter(isShown);
  return {
    designs: shown.map(({ name }) => name),
    assumedDesigns: shown.filter(isAssumed).map(({ name }) => name),
  };
}
