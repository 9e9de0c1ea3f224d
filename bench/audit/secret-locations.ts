import type { RouteName } from "../client-apis.ts";

export const SECRET_LOCATIONS = [
  "user",
  "system",
  "tool",
  "schema",
  "completion",
  "embedding",
  "embedding-batch",
  "prefix",
  "warm-up",
] as const;
export type SecretLocation = (typeof SECRET_LOCATIONS)[number];

export const LOCATION_WORDS: Readonly<Record<SecretLocation, string>> = {
  user: "a user turn",
  system: "the system text",
  tool: "a tool definition",
  schema: "a reply's schema",
  completion: "a text completion",
  embedding: "a text embedded alone",
  "embedding-batch": "a batch of embeddings",
  prefix: "a registered prefix",
  "warm-up": "a prefix's warm-up",
};

/** The locations that are no part of a conversation, so that `--api` has no bearing on them. */
export const OWN_ROUTES: Readonly<Partial<Record<SecretLocation, RouteName>>> = {
  completion: "completions",
  embedding: "embeddings",
  "embedding-batch": "embeddings",
  "warm-up": "prefixes",
};

/** The victim registers its secret. For `prefix` a guess is then a request, and for `warm-up` a registration. */
export function isRegistered(location: SecretLocation): boolean {
  return location === "prefix" || location === "warm-up";
}

export function hasStreams(location: SecretLocation): boolean {
  const route = OWN_ROUTES[location];
  return route !== "embeddings" && route !== "prefixes";
}
