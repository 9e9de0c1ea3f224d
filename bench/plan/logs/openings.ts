import { LRUCache } from "lru-cache";
import { plural } from "../../../proto/report/numbers.ts";
import type { Opening } from "./log.ts";
import type { ScannedRequest } from "./requests.ts";

/** At this many, the rarest are forgotten. */
const MAX_PREFIXES = 100_000;
/** A user who comes back after this many others, or this many other texts, is counted again. */
const MAX_USERS = 200_000;
const MAX_TEXTS_PER_USER = 8;

interface Prefix {
  readonly id: number;
  readonly parent: Prefix | undefined;
  readonly line: number;
  readonly fileIndex: number;
  readonly tokens: number;
  requests: number;
  users: number;
}

/** A registered prefix, and those whose requests match no longer one. */
interface Registered {
  readonly prefix: Prefix;
  requests: number;
  users: number;
}

/** Counts the users of each prefix of the first system message, in bounded memory. */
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

  add({ ids, tokens, systemSegments, line, fileIndex = 0, identity }: ScannedRequest): void {
    if (this.#prefixes.size >= MAX_PREFIXES) this.#forgetRarest();
    let text: Prefix | undefined;
    for (const [index, id] of ids.slice(0, systemSegments).entries()) {
      const length = (text?.tokens ?? 0) + (tokens[index] ?? 0);
      const parent = text;
      text = this.#prefixes.get(id) ?? {
        id,
        parent,
        line,
        fileIndex,
        tokens: length,
        requests: 0,
        users: 0,
      };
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

  /** Those that pay, best first, by the id of the last segment. A request gets its longest. */
  best(blockTokens: number): Map<number, Opening> {
    const cachedOf = ({ tokens }: Prefix): number => tokens - (tokens % blockTokens);
    const paying = this.#registered(cachedOf).flatMap(({ prefix, requests, users: leftUsers }) => {
      // A user who sends several of its longer texts was taken away once for each.
      const users = Math.max(leftUsers, Math.floor((prefix.users * requests) / prefix.requests));
      const savedTokens = (users - 1) * cachedOf(prefix);
      const { id, line, fileIndex, tokens } = prefix;
      const file = this.#fileNames[fileIndex];
      const opening = { line, ...(file && { file }), tokens, requests, users, savedTokens };
      return savedTokens > 0 ? [[id, opening] as const] : [];
    });
    return new Map(paying.sort(([, left], [, right]) => right.savedTokens - left.savedTokens));
  }

  /** A longer text is cached apart, so it must save its users more than a second copy costs. */
  #registered(cachedOf: (prefix: Prefix) => number): Registered[] {
    const prefixes = [...this.#prefixes.values()];
    const unforked = new Set(
      prefixes.filter((one) => one.requests === one.parent?.requests).map(({ parent }) => parent),
    );
    const registered: Registered[] = [];
    const nearest = new Map<Prefix | undefined, Registered | undefined>();
    // A prefix was added after its parent.
    for (const prefix of prefixes) {
      const { parent, requests, users } = prefix;
      const above = nearest.get(parent);
      nearest.set(prefix, above);
      const gainedTokens = users * (cachedOf(prefix) - (above ? cachedOf(above.prefix) : 0));
      if (parent === undefined || unforked.has(prefix) || gainedTokens <= cachedOf(prefix))
        continue;
      const own = { prefix, requests, users };
      registered.push(own);
      nearest.set(prefix, own);
      if (above === undefined) continue;
      above.requests -= requests;
      above.users -= users;
    }
    return registered;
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
  request: ScannedRequest,
  openings: ReadonlyMap<number, Opening>,
): ScannedRequest {
  const last = request.ids.slice(0, request.systemSegments).findLastIndex((id) => openings.has(id));
  if (last < 0) return request;
  return { ...request, publicSegments: last + 1, partition: String(request.ids[last]) };
}

function addWithParents(set: Set<Prefix>, prefix: Prefix): void {
  for (let at: Prefix | undefined = prefix; at && !set.has(at); at = at.parent) set.add(at);
}
