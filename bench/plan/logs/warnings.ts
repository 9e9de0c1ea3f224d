import { plural } from "../../../proto/report/numbers.ts";
import type { LogOptions } from "./flags.ts";
import type { Scan } from "./scan.ts";

/** What in a log could change the whole plan, and so stands beside the answer. */
export function warningsOf(scan: Scan, options: LogOptions): string[] {
  const { counts, models, timeScale, hasOneUser, throwawayIds } = scan;
  const warnings = [
    timeScale.warning,
    models.length > 1 &&
      options.model === undefined &&
      `The log names several models (${models.join(", ")}), which are planned as one. See --model.`,
    counts.lengthsAlone > 0 &&
      options.assumePublicTokens === undefined &&
      `Only lengths are known for ${plural(counts.lengthsAlone, "request")}, so they are assumed to share no opening, and isolation looks free. Give the system prompt's length as --assume-public-tokens.`,
    throwawayIds &&
      `In ${plural(counts.requests - counts.session, "request")}, no other has the same session id, as when a proxy makes one up for each. Those ids are ignored.`,
    hasOneUser &&
      "Every request is the same user's, so isolating users looks free. If that is a service or a shared key, plan from a log that names end users; see --columns.",
  ];
  return warnings.filter((text) => typeof text === "string");
}

/** Whether the log could not show callers sharing a prompt even if they did. */
export function hidesSharing({ counts, hasOneUser }: Scan, options: LogOptions): boolean {
  const hasOnlyLengths = counts.lengthsAlone === counts.requests;
  return hasOneUser || (hasOnlyLengths && options.assumePublicTokens === undefined);
}
