import { deriveOften, type Field } from "../../../kvcache/derive.ts";
import { type DomainSpec, isPerUser, partyFields } from "../../../kvcache/domain.ts";
import { tagOf } from "../../../kvcache/purge.ts";
import { type Caller, domainSpecOf } from "../../identity/caller.ts";
import { keyNameOf } from "../../identity/successors.ts";
import { digestOf } from "../../state/records/records.ts";
import { epochOf, type Revocations } from "../../state/revocations.ts";
import type { Audience } from "./prefix.ts";

const WHOLE_TENANT = tagOf({});

/** Whose names for prefixes a caller sees. It takes no secret, so that it outlasts a rotation. */
export function holderOf(caller: Caller): string {
  const { issuer, tenant, user, role } = caller.identity;
  const names = [issuer, tenant, user, keyNameOf(caller), role];
  return digestOf(...names, caller.service, boundSessionOf(caller));
}

/** What tells a caller's domains from those of its holder's other keys. */
export function confinesOf(caller: Caller): string {
  const { scope, padding } = domainSpecOf(caller);
  return digestOf(scope, padding);
}

/** The purges that take a caller's prefixes: of its tenant, its user, or the session that binds it. */
export function purgeTagsOf(caller: Caller): string[] {
  const [{ user }, session] = [caller.identity, boundSessionOf(caller)];
  return [
    ...new Set([WHOLE_TENANT, tagOf({ user }), tagOf({ session }), tagOf({ user, session })]),
  ];
}

/** Those whose domains a caller could already name: its own end users, sessions and salts. */
export function keyAudience(secret: string, caller: Caller, revocations: Revocations): Audience {
  const { tenant } = caller.identity;
  const fields = [holderOf(caller), ...partyFields(domainSpecOf(caller))];
  const epoch = epochFields(
    revocations,
    tenant,
    revocations.purges.has(tenant) ? purgeTagsOf(caller) : [],
  );
  return { id: deriveOften(secret, "key audience", [...epoch, ...fields]), kind: "key", tenant };
}

/** `wideRevision` is that of the last purge that took one of its prefixes. */
export function tenantAudience(
  secret: string,
  tenant: string,
  wideRevision: number,
  revocations: Revocations,
): Audience {
  const epoch = epochFields(revocations, tenant, [WHOLE_TENANT], wideRevision);
  return { id: deriveOften(secret, "tenant audience", [...epoch, tenant]), kind: "tenant", tenant };
}

/** Whose accounts hold a caller's prefixes. The widest and narrowest scopes have none in a tenant. */
export function registrantSpecOf(caller: Caller, revocations: Revocations): DomainSpec {
  const own = domainSpecOf(caller);
  const usual = own.scope === "shared" || own.scope === "request" ? "user" : own.scope;
  const scope = isPerUser(usual) && own.identity.user === undefined ? "tenant" : usual;
  const spec = { ...own, scope } as const;
  return { ...spec, epoch: epochOf(revocations, spec) };
}

/** A session that a key or token names enters its domains only under scope `session`. */
function boundSessionOf({ identity, policy }: Caller): string | undefined {
  return policy.scope === "session" ? identity.session : undefined;
}

function epochFields(
  { generation, purges }: Revocations,
  tenant: string,
  tags: readonly string[],
  leastRevision = 0,
): Field[] {
  const revisions = tags.map((tag) => purges.get(tenant)?.get(tag) ?? 0);
  return [generation, String(Math.max(leastRevision, ...revisions))];
}
