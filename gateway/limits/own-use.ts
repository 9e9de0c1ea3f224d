import type { Caller } from "../identity/caller.ts";

/** What sets a caller's domain apart from the rest of its user's, by the word of its key or token. */
export function partOf({ identity, service, policy }: Caller): string {
  const session = policy.scope === "session" ? identity.session : undefined;
  const { role } = identity;
  return (service ?? role ?? session) === undefined ? "" : JSON.stringify([service, role, session]);
}

/** A count that others add to would tell it the length of their prompts, and a cost their hits. */
export function isAloneInTenant(caller: Caller): boolean {
  return !caller.neighbours.hasOtherUsers && partOf(caller) === "";
}

/** All of a user's tokens draw on one rate, whichever service or session each is for. */
export function isAloneOnKey(caller: Caller): boolean {
  return caller.identity.issuer === undefined || partOf(caller) === "";
}
