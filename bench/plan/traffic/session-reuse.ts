import type { Design } from "../../design.ts";
import { type Caches, type CurvePoint, type Hits, noReuse, type Reuse } from "./traffic.ts";

/** A description with its defaults filled in. */
export interface Sessions {
  readonly sessions: number;
  readonly contextTokens: number;
  readonly publicTokens: number;
  readonly tenants: number;
  readonly tenantTokens: number;
  readonly documents: number;
  readonly documentTokens: number;
  readonly turns: number;
  readonly turnTokens: number;
  readonly outputTokens?: number;
  readonly peakRequestsPerSecond?: number;
  readonly idleTtlSeconds: number;
}

/** A stretch of the first prompt that sessions share, of which a cache could hold `copies`. */
interface Prefix {
  readonly tokens: number;
  readonly copies: number;
  readonly isRegistered: boolean;
}

/** The chance that a cache has each prefix, and a session's own history. */
interface Chances {
  prefix(prefix: Prefix): number;
  readonly history: number;
}

const CURVE_SHARES = [0.001, 0.01, 0.1, 0.25, 0.5, 0.75, 1];
/** Retention is found on a logarithmic scale, between these powers of two of the idle time. */
const RETENTION_POWERS = [-64, 64] as const;
const BISECTION_STEPS = 50;

/** A turn's prompt is the one before, its reply, and the new text. */
export function promptTokensPerSession(sessions: Sessions): number {
  const { contextTokens, turns, turnTokens, outputTokens = 0 } = sessions;
  return turns * contextTokens + ((turns * (turns - 1)) / 2) * (turnTokens + outputTokens);
}

export function sessionReuse(sessions: Sessions, design: Design): Reuse {
  return design.scope === "request" ? noReuse("assumed") : new SessionReuse(sessions, design);
}

/**
 * Che's approximation: an LRU cache acts as if it kept everything for the same time, which is the
 * time in which enough distinct tokens arrive to fill it.
 */
class SessionReuse implements Reuse {
  readonly basis = "assumed";
  readonly sharedTokens: number;
  readonly #sessions: Sessions;
  readonly #prefixes: readonly Prefix[];
  /** What one session adds to a cache by its end. */
  readonly #ownTokens: number;
  /** What a session's later turns save by finding that. */
  readonly #historyTokens: number;
  readonly #sessionsPerSecond: number;

  constructor(sessions: Sessions, design: Design) {
    const { contextTokens, turns, turnTokens, outputTokens = 0, peakRequestsPerSecond } = sessions;
    this.#sessions = sessions;
    this.#prefixes = prefixesOf(sessions, design);
    this.sharedTokens = this.#sum(({ tokens, copies }) => (copies === 1 ? tokens : 0));
    const prefixTokens = this.#sum(({ tokens }) => tokens);
    const newTokens = contextTokens - prefixTokens + (turns - 1) * turnTokens;
    this.#ownTokens = newTokens + turns * outputTokens;
    this.#historyTokens = promptTokensPerSession(sessions) - newTokens - turns * prefixTokens;
    // With no arrival rate, nothing says that any session has ended.
    this.#sessionsPerSecond = peakRequestsPerSecond
      ? peakRequestsPerSecond / turns
      : sessions.sessions / sessions.idleTtlSeconds;
  }

  inLru(caches: Caches): Hits {
    const seconds = this.#retentionSeconds(caches);
    // Running requests keep the prefix that all of them share.
    const resident = Math.min(1, caches.capacityTokens / (this.sharedTokens || 1));
    const { sessions, idleTtlSeconds } = this.#sessions;
    return this.#hitsOf(caches, {
      prefix: (prefix) =>
        prefix.copies === 1 ? resident : this.#chanceOfUse(prefix, caches.count, seconds),
      history: Math.min(1, seconds / Math.min(idleTtlSeconds, sessions / this.#sessionsPerSecond)),
    });
  }

  inKeptShare(caches: Caches): Hits {
    const { count, capacityTokens, hostTokens } = caches;
    const seconds = this.#sessions.idleTtlSeconds;
    const usedChance = (prefix: Prefix): number => this.#chanceOfUse(prefix, count, seconds);
    const registered = this.#sum((one) => (one.isRegistered ? one.tokens * one.copies : 0));
    const others =
      this.#sum((one) => (one.isRegistered ? 0 : one.tokens * one.copies * usedChance(one))) +
      this.#sessionTokensIn(seconds) / count;
    const roomTokens = hostTokens ?? Math.max(0, capacityTokens - registered);
    const admitted = Math.min(1, roomTokens / (others || 1));
    return this.#hitsOf(
      { count, capacityTokens: hostTokens ?? capacityTokens },
      {
        prefix: (prefix) =>
          prefix.isRegistered
            ? Math.min(1, capacityTokens / registered)
            : admitted * usedChance(prefix),
        history: admitted,
      },
    );
  }

  curve(): CurvePoint[] {
    const prefixes = this.#prefixTokens();
    const own = this.#sessionTokensIn(this.#sessions.idleTtlSeconds);
    const sizes = [prefixes / 2, prefixes, ...CURVE_SHARES.map((share) => prefixes + share * own)];
    return [...new Set(sizes.map(Math.ceil))]
      .filter((tokens) => tokens > 0)
      .map((capacityTokens) => ({
        capacityTokens,
        blockHitRatio: this.inLru({ count: 1, capacityTokens }).blockHitRatio,
      }));
  }

  #hitsOf({ count, capacityTokens }: Caches, chances: Chances): Hits {
    const { sessions, turns, idleTtlSeconds } = this.#sessions;
    // A session whose history is cached has its prefixes too.
    const prefixHits = this.#sum((prefix) => {
      const chance = chances.prefix(prefix);
      return prefix.tokens * (chance + (turns - 1) * Math.max(chance, chances.history));
    });
    const saved = prefixHits + chances.history * this.#historyTokens;
    const wantedTokens = count * this.#prefixTokens() + this.#sessionTokensIn(idleTtlSeconds);
    return {
      blockHitRatio: saved / promptTokensPerSession(this.#sessions),
      savedTokens: sessions * saved,
      heldTokens: Math.min(wantedTokens, count * capacityTokens),
    };
  }

  #retentionSeconds({ count, capacityTokens }: Caches): number {
    const tokensIn = (seconds: number): number =>
      this.#sum(
        (one) =>
          one.tokens * (one.copies === 1 ? 1 : one.copies * this.#chanceOfUse(one, count, seconds)),
      ) +
      this.#sessionTokensIn(seconds) / count;
    if (tokensIn(Number.POSITIVE_INFINITY) <= capacityTokens) return Number.POSITIVE_INFINITY;

    const secondsAt = (power: number): number => this.#sessions.idleTtlSeconds * 2 ** power;
    let [fits, overflows]: readonly [number, number] = RETENTION_POWERS;
    for (let step = 0; step < BISECTION_STEPS; step++) {
      const middle = (fits + overflows) / 2;
      if (tokensIn(secondsAt(middle)) <= capacityTokens) fits = middle;
      else overflows = middle;
    }
    return secondsAt(fits);
  }

  /** That some session began with one copy of the prefix, on one cache, in so long a time. */
  #chanceOfUse({ copies }: Prefix, cacheCount: number, seconds: number): number {
    return -Math.expm1((-this.#sessionsPerSecond * seconds) / cacheCount / copies);
  }

  #sessionTokensIn(seconds: number): number {
    return this.#ownTokens * Math.min(this.#sessions.sessions, this.#sessionsPerSecond * seconds);
  }

  #prefixTokens(): number {
    return this.#sum(({ tokens, copies }) => tokens * copies);
  }

  #sum(termOf: (prefix: Prefix) => number): number {
    return this.#prefixes.reduce((sum, prefix) => sum + termOf(prefix), 0);
  }
}

function prefixesOf(sessions: Sessions, { scope, hasPublicPartition }: Design): Prefix[] {
  const { tenants, publicTokens, tenantTokens, documentTokens, documents } = sessions;
  const sharesInTenant = scope === "shared" || scope === "tenant";
  // A prompt that is registered for one tenant is cached apart, with the public text that opens it.
  const hasOnePublicCopy = scope === "shared" || (hasPublicPartition && tenantTokens === 0);
  const systemPrompt = [
    { tokens: publicTokens, copies: hasOnePublicCopy ? 1 : tenants },
    { tokens: tenantTokens, copies: tenants },
  ].map((prefix) => ({ ...prefix, isRegistered: hasPublicPartition }));
  const document = { tokens: documentTokens, copies: tenants * documents, isRegistered: false };
  const shared = [
    ...(sharesInTenant || hasPublicPartition ? systemPrompt : []),
    ...(sharesInTenant ? [document] : []),
  ];

  // An engine always computes a prompt's last token.
  let tokensLeft = sessions.contextTokens - 1;
  return shared.flatMap((prefix) => {
    const tokens = Math.min(prefix.tokens, tokensLeft);
    tokensLeft -= tokens;
    return tokens > 0 ? [{ ...prefix, tokens }] : [];
  });
}
