import { API_NAMES } from "../client-apis.ts";
import type { Comparison, Header } from "./samples.ts";
import { hasStreams, LOCATION_WORDS, OWN_ROUTES, SECRET_LOCATIONS } from "./secret-locations.ts";

const CHANNELS: Partial<Record<Comparison["kind"], string>> = {
  "eviction-remove": "Whether callers can evict each other's prompts (--experiment eviction).",
  contention: "Whether a prober's other requests feel its hit (--experiment contention).",
  prefix: "How short a right guess shows (--experiment prefix).",
  bystander: "What a running stream feels of another caller's requests (--experiment bystander).",
  order: "The order in which queued guesses finish (--experiment order).",
  frames: "What the sizes of encrypted frames show (--experiment frames).",
  loaded: "Whether a guess's timing tells more under the prober's own load (--experiment loaded).",
  content: "Whether what a reply says shows a hit (--experiment content).",
};

const EITHER = new Intl.ListFormat("en-GB", { type: "disjunction" });

/** What a reader might take the verdict to cover, and it does not. */
export function untestedOf(header: Header): string[] {
  const { record, comparisons, isStreamed, hasPublicPrompt, promptTokens, replicas } = header;
  const channels = Object.entries(CHANNELS).flatMap(([channel, words]) =>
    comparisons.some(({ kind }) => kind === channel) ? [] : words,
  );
  // Another tool's samples say nothing of how they were made.
  if (promptTokens === undefined) return channels;

  const { api = "chat", secretIn = replicas > 1 ? "system" : "user" } = header;
  const locations = SECRET_LOCATIONS.filter((one) => one !== secretIn).map(
    (one) => LOCATION_WORDS[one],
  );
  const ownRoute = OWN_ROUTES[secretIn];
  const otherApis = `The APIs ${API_NAMES.filter((one) => one !== api).join(" and ")} (--api).`;
  const otherReplies = isStreamed
    ? "Replies that are not streamed (--no-stream)."
    : "Streamed replies.";
  return [
    ...(record?.untested ?? []),
    ...(record?.configSha256 ? [] : ["Any boundary but those listed (--config)."]),
    ...channels,
    ...(ownRoute ? [] : [otherApis]),
    `A secret in ${EITHER.format(locations)} (--secret-in), or one longer than ${promptTokens} tokens.`,
    ...(hasStreams(secretIn) ? [otherReplies] : []),
    ...(hasPublicPrompt ? [] : ["Secrets that follow a public prompt (--public-prompt)."]),
    "Any other load, or a client closer to the server.",
  ];
}
