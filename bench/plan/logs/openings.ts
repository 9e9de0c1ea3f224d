import { LRUCache } from "lru-cache";
import { plural } from "../../../proto/report/numbers.ts";
import type { Opening } from "./log.ts";
import type { SurveyedRequest } from "./requests.ts";

const MAX_OPENINGS = 10;
/** At this many, the rarest are forgotten. */
const MAX_PREFIXES = 100_000;
/** A user who comes back after this many others, or this many other texts, is counted again. */
const MAX_USERS = 200_000;
const MAX_TEXTS_PER_USER = 8;

interface Prefix {
  readonly id: number;
  readonly parent: Prefix | undefined;
  readonly line: number;
  readonly tokens: number;
  requests: number;
  users: number;
}

/** Counts the users of each prefix of the first system message, in bounded memory. */
export class OpeningFinder {
  readonly #prefixes = new Map<number, Prefix>();
  readonly #textsOfUser = new LRUCache<string, Prefix[]>({ max: MAX_USERS });

  /** Why the counts may be too high, if they may. */
  get caveat(): string | undefined {
    if (this.#textsOfUser.size < MAX_USERS) return undefined;
    return `Only the latest ${plural(MAX_USERS, "user")} are remembered, so an opening's users and saving may be overstated.`;
  }

  add({ ids, tokens, systemSegments, line, identity }: SurveyedRequest): void {
    if (this.#prefixes.size >= MAX_PREFIXES) this.#forgetRarest();
    let text: Prefix | undefined;
    for (const [index, id] of ids.slice(0, systemSegments).entries()) {
      const length = (text?.tokens ?? 0) + (tokens[index] ?? 0);
      const parent = text;
      text = this.#prefixes.get(id) ?? { id, parent, line, tokens: length, requests: 0, users: 0 };
      if (text.requests++ === 0) this.#prefixes.set(id, text);
    }
    if (text === undefined) return;

    // A request that names no user has a domain to itself.
    const user = identity.user && JSON.stringify([identity.tenant, identity.user, identity.role]);
    const earlier = (user && this.#textsOfUser.get(user)) || [];
    if (earlier.includes(text)) return;
    const seen = new Set<Prefix>();
    for (const other of earlier) addWithParents(seen, other);
    for (let at: Prefix | undefined = text; at && !seen.has(at); at = at.parent) at.users++;
    if (user) this.#textsOfUser.set(user, [text, ...earlier].slice(0, MAX_TEXTS_PER_USER));
  }

  /** By the id of each one's last segment, best first. None begins another, so savings add up. */
  best(blockTokens: number): Map<number, Opening> {
    const savingOf = ({ tokens, users }: Prefix): number =>
      (users - 1) * (tokens - (tokens % blockTokens));
    const candidates = [...this.#prefixes.values()]
      .filter((prefix) => prefix.parent !== undefined && savingOf(prefix) > 0)
      .sort((a, b) => savingOf(b) - savingOf(a) || b.tokens - a.tokens);

    const openings = new Map<number, Opening>();
    const covered = new Set<Prefix>();
    const rejected = new Set<Prefix>();
    for (const prefix of candidates) {
      if (openings.size === MAX_OPENINGS) break;
      if (covered.has(prefix)) continue;
      let above = prefix.parent;
      while (above && !openings.has(above.id) && !rejected.has(above)) above = above.parent;
      if (above) {
        rejected.add(prefix);
        continue;
      }
      addWithParents(covered, prefix);
      const { line, tokens, requests, users } = prefix;
      openings.set(prefix.id, { line, tokens, requests, users, savedTokens: savingOf(prefix) });
    }
    return openings;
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

/** The request as it would be if `openings` were registered as public prompts. */
export function withRegistered(
  request: SurveyedRequest,
  openings: ReadonlyMap<number, Opening>,
): SurveyedRequest {
  const last = request.ids.slice(0, request.systemSegments).findIndex((id) => openings.has(id));
  if (last < 0) return request;
  return { ...request, publicSegments: last + 1, partition: String(request.ids[last]) };
}

function addWithParents(set: Set<Prefix>, prefix: Prefix): void {
  for (let at: Prefix | undefined = prefix; at && !set.has(at); at = at.parent) set.add(at);
}
