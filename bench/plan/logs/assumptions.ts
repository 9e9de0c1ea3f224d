import { formatNumber, formatPercent, plural } from "../../../proto/report/numbers.ts";
import type { LogOptions } from "./flags.ts";
import { kvfence } from "./formats/kvfence.ts";
import type { Guess } from "./length-evidence.ts";
import { standInFor } from "./requests.ts";
import type { Scan } from "./scan.ts";
import { USUAL_CHARACTERS_PER_TOKEN } from "./segments/token-rates.ts";

type Sentence = string | false | undefined;

/** What the plan's reader must know about how the log was understood. */
export function assumptionsOf(
  scan: Scan,
  options: LogOptions,
  openingCount: number,
  guess: Guess,
): string[] {
  const { leftOut, timeScale } = scan;
  const sentences = [
    timeScale.assumption,
    ...[...leftOut].map(([reason, count]) => `Left out: ${plural(count, "request")} ${reason}.`),
    ...aboutLengths(scan, options, guess),
    ...aboutText(scan, openingCount),
    ...aboutHashes(scan, options),
    ...aboutIdentities(scan),
  ];
  return sentences.filter((sentence) => typeof sentence === "string");
}

function aboutLengths(scan: Scan, { assumePublicTokens }: LogOptions, guess: Guess): Sentence[] {
  const { lengthsAlone, session, requests } = scan.counts;
  const { elsewhere } = guess.repeatShare;
  if (lengthsAlone === 0) return [];
  return [
    assumePublicTokens !== undefined &&
      `Only lengths are known for ${plural(lengthsAlone, "request")}. Each is assumed to open with the same ${plural(assumePublicTokens, "public token")}, if it is that long.`,
    session > 0 &&
      "A prompt of unknown text is assumed to repeat the last of its session if it is longer, and that one's reply if it fits.",
    session < requests &&
      (elsewhere > 0
        ? `Where no session is named, users' prompts grow as conversations do. Of those that could repeat an earlier turn, ${formatPercent(elsewhere)} are assumed to.`
        : "Where no session is named, no prompt of unknown text is assumed to repeat an earlier turn."),
    "Lengths cannot show text that changes near the start of every prompt, such as the time. That would need the fleet of the design none.",
    assumePublicTokens !== undefined &&
      standInFor(scan) === "prompt" &&
      "Assumed for the user designs: each request of unknown text is a different user's.",
  ];
}

function aboutText(scan: Scan, openingCount: number): Sentence[] {
  const { format, counts, rates } = scan;
  if (format === kvfence) {
    return [
      counts.partition === 0 &&
        "No traced request matched a public prompt or a prefix, so the +public designs gain nothing here.",
    ];
  }
  if (counts.text === 0) return [];
  return [
    counts.promptTokens === 0
      ? `The log has no token counts, so a token is assumed to be ${USUAL_CHARACTERS_PER_TOKEN} characters.`
      : `Text is measured at ${formatNumber(1 / rates.perCharacter)} characters a token, fitted to the log's counts.`,
    counts.shortenedText > 0 &&
      `The logger shortened messages in ${plural(counts.shortenedText, "request")}. Those with the same ends and length are assumed equal.`,
    openingCount === 0
      ? "No opening is common to several users, so the +public designs gain nothing from the text."
      : `The +public designs assume ${plural(openingCount, "common opening")} registered as public.`,
    standInFor(scan) === "prompt" &&
      "The log names no users, so each conversation, known by its first message, is assumed to be a different user's.",
  ];
}

function aboutHashes(scan: Scan, { assumePublicBlocks }: LogOptions): Sentence[] {
  const { hashIds, tenant, opening } = scan.counts;
  if (hashIds === 0) return [];
  if (opening > 0 && assumePublicBlocks === undefined) {
    return [
      scan.format.hasLocalIds === true &&
        "Where ids are local to a session, tools and system prompts of equal length are assumed to be the same text.",
      "The +public designs register the openings that several sessions send.",
    ];
  }
  const needsStandIn = standInFor(scan) === "prompt";
  if (assumePublicBlocks === undefined) {
    return [
      needsStandIn && tenant === 0
        ? "The trace has no identities, so it gives only shared and none. See --assume-public-blocks."
        : "The trace does not say which text is public, so it gives no +public design. See --assume-public-blocks.",
    ];
  }
  const words = `each prompt's first ${plural(assumePublicBlocks, "block")} is public`;
  return [
    needsStandIn
      ? `Assumed for the user designs: ${words}, and each distinct next block is one user.`
      : `Assumed for the +public designs: ${words}.`,
  ];
}

function aboutIdentities(scan: Scan): Sentence[] {
  const { format, counts } = scan;
  const lacking = (field: "tenant" | "user" | "session" | "outputTokens"): string =>
    plural(counts.requests - counts[field], "request");
  const isPartial = (field: "tenant" | "user" | "session"): boolean =>
    counts[field] < counts.requests && (counts[field] > 0 || format === kvfence);
  return [
    standInFor(scan) === "session" &&
      "The log names sessions but no users, so each session is assumed to be a different user's. Users who come back would reuse more.",
    isPartial("tenant") && `No tenant is named in ${lacking("tenant")}. They count as one tenant.`,
    ...(["user", "session"] as const).map(
      (field) =>
        isPartial(field) &&
        `No ${field} is named in ${lacking(field)}. They are assumed to get no private reuse where a design needs one.`,
    ),
    counts.outputTokens < counts.requests &&
      `No output count is given for ${lacking("outputTokens")}. It is taken from the reply's text, or as 0 where there is none. See --output-tokens.`,
  ];
}
