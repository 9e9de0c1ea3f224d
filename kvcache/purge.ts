import { hash } from "node:crypto";
import { LRUCache } from "lru-cache";
import { derive, encodeFields } from "./derive.ts";
import { type DomainSpec, endUsersOf, isPerUser, type Scope } from "./domain.ts";

/** Picks out some of one tenant's domains. A field that is absent matches any. */
export interface DomainPattern {
  readonly scope?: Scope;
  readonly user?: string;
  readonly endUser?: string;
  readonly session?: string;
}

/** Stands for a pattern without its names. It takes no secret, so that it outlasts a rotation. */
export function tagOf({ scope, user, endUser, session }: DomainPattern): string {
  return hash("sha256", encodeFields([scope, user, endUser, session]), "base64url").slice(0, 22);
}

/** The tag of every pattern that a spec's domain matches. All specs of a domain have the same. */
export function tagsOf(spec: DomainSpec): string[] {
  const { scope, identity, narrowing } = spec;
  if (scope === "shared" || scope === "request") return [];
  const anyOr = <Value>(...values: Value[]): Set<Value | undefined> =>
    new Set([undefined, ...values]);
  const sessions = anyOr(narrowing.session, scope === "session" ? identity.session : undefined);

  const tags: string[] = [];
  for (const user of anyOr(isPerUser(scope) ? identity.user : undefined)) {
    for (const endUser of anyOr(...endUsersOf(spec))) {
      for (const session of sessions) {
        tags.push(tagOf({ user, endUser, session }), tagOf({ scope, user, endUser, session }));
      }
    }
  }
  return tags;
}

/** In vLLM's plugin, all of a deployment's blocks have this tag, so that a benchmark can free its own. */
export function deploymentTagOf(secret: string): string {
  return derive(secret, "purge", []).slice(0, 32);
}

/** What a purge finds a domain's blocks by. */
export interface Origin {
  readonly tags: readonly string[];
  /** A purge with a higher revision came after this domain began. */
  readonly revision: number;
}

const MAX_REMEMBERED_TAGS = 65_536;

/** Recent purges, remembered so that a request that began before one cannot put blocks back. */
export class PurgeList {
  #revisions: LRUCache<string, number> | undefined;

  add(tags: readonly string[], revision: number): void {
    this.#revisions ??= new LRUCache({ max: MAX_REMEMBERED_TAGS });
    for (const tag of tags) {
      this.#revisions.set(tag, Math.max(revision, this.#revisions.get(tag) ?? 0));
    }
  }

  covers(origin: Origin | undefined): boolean {
    const revisions = this.#revisions;
    if (origin === undefined || revisions === undefined) return false;
    return origin.tags.some((tag) => (revisions.peek(tag) ?? 0) > origin.revision);
  }
}
