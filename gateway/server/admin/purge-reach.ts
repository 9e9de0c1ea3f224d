import { z } from "zod";
import type { DomainPattern } from "../../../kvcache/purge.ts";
import { name } from "../../../proto/config/fields.ts";
import { GatewayError } from "../../core/errors.ts";
import type { Caller } from "../../identity/caller.ts";
import { ANY } from "../../identity/roster.ts";

const callersName = z.string().min(1).max(1024).optional();

/** Strict, since a misspelt or null field would widen a purge to the whole tenant. */
export const purgeTargetSchema = z.strictObject(
  { tenant: name, user: name.optional(), endUser: callersName, session: callersName },
  "expected tenant, and any of user, endUser and session",
);

export type PurgeTarget = z.output<typeof purgeTargetSchema>;

/** The callers who could have sent the target's requests. */
export function writersOf({ tenant, user }: PurgeTarget, roster: readonly Caller[]): Caller[] {
  return roster.filter(
    ({ identity }) =>
      mayBe(identity.tenant, tenant) && (user === undefined || mayBe(identity.user, user)),
  );
}

/** Every domain of its tenant that the target could have written to. */
export function reachOf(target: PurgeTarget, writers: readonly Caller[]): DomainPattern[] {
  if (writers.some(({ policy }) => policy.scope === "shared")) {
    throw new GatewayError(
      "purge_refused",
      "The target can write under scope shared, where its state cannot be told from anyone else's.",
    );
  }
  const { user, endUser, session } = target;
  if ((user ?? endUser ?? session) === undefined) return [{}];

  const patterns: DomainPattern[] = [{ user, endUser, session }];
  // A caller whose key is gone may have had any scope.
  if (writers.length === 0) patterns.push({ scope: "tenant" }, { user, endUser });
  if (writers.length === 0 && user !== undefined && endUser !== undefined) patterns.push({ user });
  for (const { identity, policy } of writers) {
    // A session that a key or token names enters the domain only under scope session.
    const isBound = session !== undefined && mayBe(identity.session, session);
    const own = { user: user ?? (identity.user || undefined), endUser };
    // The end user that its requests name is then no part of their domain.
    const isBlind = policy.endUsers === "ignore" && endUser !== undefined;
    if (isBlind) own.endUser = undefined;
    if (policy.scope === "tenant") {
      patterns.push({ scope: "tenant", session: isBound ? undefined : session });
      // A padded caller gets the scope user wherever a reply's numbers would show a hit.
      if (policy.padding === undefined) continue;
    }
    if (policy.scope !== "session" && policy.scope !== "request" && isBound) {
      patterns.push({ scope: "user", ...own });
    } else if (isBlind) {
      patterns.push({ ...own, session });
    }
  }
  return [...new Map(patterns.map((pattern) => [JSON.stringify(pattern), pattern])).values()];
}

function mayBe(listed: string | undefined, wanted: string): boolean {
  return listed === wanted || listed === ANY;
}
