import { derive } from "../../../kvcache/derive.ts";
import { partyFields } from "../../../kvcache/domain.ts";
import { nameFields, namesIn, withHeaderNames } from "../../apis/caller-names.ts";
import { parseFields } from "../../apis/fields.ts";
import type { RequestHeaders } from "../../core/headers.ts";
import type { JsonObject } from "../../core/request.ts";
import { sessionOf } from "../../guards/sessions/session-name.ts";
import { type Caller, domainSpecOf } from "../../identity/caller.ts";
import { narrowingOf } from "../../pipeline/policy.ts";
import { epochOf, type Revocations } from "../../state/revocations.ts";
import type { Shelf } from "../../state/stored-items.ts";

/**
 * Where a request's stored turns are: in its domain, narrowed to its own user, since a scope that
 * shares a cache does not share conversations. A purge of either domain loses them.
 */
export function shelfOf(
  { caller, headers, body }: { caller: Caller; headers: RequestHeaders; body: JsonObject },
  revocations: Revocations,
  gatewaySecret: string,
): Shelf {
  const asked = withHeaderNames({ narrowing: namesIn(parseFields(nameFields, body)) }, headers);
  const { salt, endUsers } = narrowingOf(asked.narrowing, caller);
  const session = sessionOf(headers);
  const spec = domainSpecOf(caller, { session, salt, endUsers });
  const narrowest = { ...spec, scope: "session" } as const;
  const epochs = JSON.stringify([spec, narrowest].map((each) => epochOf(revocations, each)));
  const fields = [caller.principal, ...partyFields(narrowest), session, salt, epochs];
  return { tenant: caller.identity.tenant, secret: derive(gatewaySecret, "responses", fields) };
}
