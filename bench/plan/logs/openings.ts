import { LRUCache } from "lru-cache";
import { plural } from "../../../proto/report/numbers.ts";
import type { Opening } from "./log.ts";
import type { ScannedRequest } from "./requests.ts";

/** At this many, the rarest are forgotten. */
const MAX_PREFIXES = 100_000;
/** A user who comes back after this many others, or this many other texts, is counted again. */
const MAX_USERS = 200_000;
const MAX_TEXTS_PER_USER = 8;

/** Little beyond this is common to many users, and following it costs time on agents' long histories. */
const MAX_SEGMENTS = 512;
/** After the system text, a few users who send the same words have more likely pasted one document. */
const MIN_USERS_OF_TURNS = 5;
/** Less is only the template's own text, or a greeting. */
const MIN_PINNED_TOKENS = 32;

interface Prefix {
  readonly id: number;
  readonly parent: Prefix | undefined;
  readonly line: number;
  readonly fileIndex: number;
  readonly tokens: number;
  /** Where it ends: in text that the log shows as registered, in system text or tools, or later. */
  readonly place: "public" | "system" | "turns";
  /** The only one that has sent it, while there is only one. */
  tenant: string | undefined;
  requests: number;
  users: number;
}

/** Counts the users of each prefix of a prompt, in bounded memory. */
export class OpeningFinder {
  readonly #prefixes = new Map<number, Prefix>();
  readonly #textsOfUser = new LRUCache<string, Prefix[]>({ max: MAX_USERS });
  readonly #fileNames: readonly string[];

  /** A log that is one file has an empty name. */
  constructor(fileNames: readonly string[]) {
    this.#fileNames = fileNames;
  }

  /** Why the counts may be too high, if they may. */
  get caveat(): string | undefined {
    if (this.#textsOfUser.size < MAX_USERS) return undefined;
    return `Only the latest ${plural(MAX_USERS, "user")} are remembered, so an opening's users and saving may be overstated.`;
  }

  add(request: ScannedRequest): void {
    if (this.#prefixes.size >= MAX_PREFIXES) this.#forgetRarest();
    const text = this.#count(request);
    if (text === undefined) return;

    // A request that names no user has a domain to itself.
    const { identity } = request;
    const user = identity.user && JSON.stringify([identity.tenant, identity.user, identity.role]);
    const earlier = (user && this.#textsOfUser.get(user)) || [];
    if (earlier.includes(text)) return;
    const seen = new Set<Prefix>();
    for (const other of earlier) addWithParents(seen, other);
    let known: Prefix | undefined = text;
    for (; known && !seen.has(known); known = known.parent) known.users++;
    // A conversation's next turn stands for the one before it.
    const texts = [text, ...earlier.filter((other) => other !== known)];
    if (user) this.#textsOfUser.set(user, texts.slice(0, MAX_TEXTS_PER_USER));
  }

  /** Those that pay, best first, by the id of the last segment. Each builds on the shorter ones. */
  best(blockTokens: number): Map<number, Opening> {
    const prefixes = [...this.#prefixes.values()];
    const unforked = new Set(prefixes.filter(continuesParent).map(({ parent }) => parent));
    const registeredTokens = new Map<Prefix | undefined, number>();
    const openings: [number, Opening][] = [];
    // A prefix was added after its parent.
    for (const prefix of prefixes) {
      const { id, line, fileIndex, tokens, requests, users, place } = prefix;
      const cachedTokens = tokens - (tokens % blockTokens);
      const shorterTokens = registeredTokens.get(prefix.parent) ?? 0;
      const pinnedTokens = cachedTokens - shorterTokens;
      const pays = !unforked.has(prefix) && isWorthRegistering(prefix, pinnedTokens);
      registeredTokens.set(prefix, pays || place === "public" ? cachedTokens : shorterTokens);
      if (!pays) continue;
      const file = this.#fileNames[fileIndex];
      const registrant = prefix.tenant === undefined ? "operator" : "application";
      const savedTokens = (users - 1) * pinnedTokens;
      const figures = { tokens, requests, users, savedTokens, pinnedTokens, registrant } as const;
      openings.push([id, { line, ...(file && { file }), ...figures }]);
    }
    return new Map(openings.sort(([, left], [, right]) => right.savedTokens - left.savedTokens));
  }

  /** Returns the longest of the request's prefixes. */
  #count(request: ScannedRequest): Prefix | undefined {
    const { ids, tokens, line, fileIndex = 0, identity } = request;
    let text: Prefix | undefined;
    for (const [index, id] of ids.slice(0, sharableSegmentsOf(request)).entries()) {
      const parent = text;
      text = this.#prefixes.get(id) ?? {
        id,
        parent,
        line,
        fileIndex,
        tokens: (parent?.tokens ?? 0) + (tokens[index] ?? 0),
        place: placeOf(request, index),
        tenant: identity.tenant,
        requests: 0,
        users: 0,
      };
      if (text.tenant !== identity.tenant) text.tenant = undefined;
      if (text.requests++ === 0) this.#prefixes.set(id, text);
    }
    return text;
  }

  /** A prefix has no more requests than its parent, so no survivor loses its parent. */
  #forgetRarest(): void {
    for (let rare = 1; this.#prefixes.size > MAX_PREFIXES / 2; rare *= 2) {
      for (const { id, requests } of this.#prefixes.values()) {
        if (requests <= rare) this.#prefixes.delete(id);
      }
    }
    for (const texts of this.#textsOfUser.values()) {
      const kept = texts.flatMap((text) => this.#keptPartOf(text) ?? []);
      texts.splice(0, texts.length, ...new Set(kept));
    }
  }

  #keptPartOf(text: Prefix): Prefix | undefined {
    let kept: Prefix | undefined = text;
    while (kept && !this.#prefixes.has(kept.id)) kept = kept.parent;
    return kept;
  }
}

/** The request as it would be if `openings` were registered. They nest, so one partition holds them all. */
export function withRegistered(
  request: ScannedRequest,
  openings: ReadonlyMap<number, Opening>,
): ScannedRequest {
  const sharable = request.ids.slice(0, sharableSegmentsOf(request));
  const last = sharable.findLastIndex((id) => openings.has(id));
  if (last < 0) return request;
  return { ...request, publicSegments: last + 1, partition: "registered" };
}

function sharableSegmentsOf(request: ScannedRequest): number {
  const turnSegments = request.showsTurns ? Math.min(request.promptSegments, MAX_SEGMENTS) : 0;
  return Math.max(request.systemSegments, turnSegments);
}

function placeOf(request: ScannedRequest, segmentIndex: number): Prefix["place"] {
  if (segmentIndex < request.publicSegments) return "public";
  return segmentIndex < request.systemSegments ? "system" : "turns";
}

/** Every request that has its parent goes on with it, so the parent need not be registered apart. */
function continuesParent({ parent, requests, place }: Prefix): boolean {
  return requests === parent?.requests && place === parent.place;
}

function isWorthRegistering({ place, users }: Prefix, pinnedTokens: number): boolean {
  if (place === "public" || pinnedTokens < MIN_PINNED_TOKENS) return false;
  return users >= (place === "turns" ? MIN_USERS_OF_TURNS : 2);
}

function addWithParents(set: Set<Prefix>, prefix: Prefix): void {
  for (let at: Prefix | undefined = prefix; at && !set.has(at); at = at.parent) set.add(at);
}
