import { z } from "zod";
import { MAX_NAME_LENGTH } from "../apis/caller-names.ts";
import { parseFields } from "../apis/fields.ts";
import { GatewayError } from "../core/errors.ts";
import { join, type Label, UNRESTRICTED } from "../guards/labels/label.ts";
import { StoreFlow } from "../guards/resources/store-flow.ts";
import { endUsersOf, type SessionName, sessionNamed } from "../guards/sessions/session-name.ts";
import { worstSessionLabel } from "../guards/sessions/worst-label.ts";
import type { Caller } from "../identity/caller.ts";
import type { Exchange } from "../pipeline/context.ts";
import type { Endpoint } from "../pipeline/lifecycle.ts";
import type { Deployment } from "./deployment.ts";

const PATH = "/v1/sessions";
const RATE = { rule: "session_calls", perMinute: 600, capacity: 100 } as const;

const nameSchema = z.strictObject({ name: z.string().min(1).max(MAX_NAME_LENGTH) });

/** What both routes know before they begin. */
interface Asked {
  readonly name: string;
  readonly session: SessionName;
  readonly stores: StoreFlow | undefined;
  worstLabel(): Label;
}

/** `/v1/sessions`, where a runtime reads and forks those of its own user. */
export function sessionRoutes(deployment: Deployment): Endpoint[] {
  const { sessions, decisions } = deployment;
  const route = (
    method: Endpoint["method"],
    path: string,
    bodyFor: (asked: Asked, exchange: Exchange) => Promise<object>,
  ): Endpoint<Caller> => ({
    method,
    path,
    name: PATH,
    isLimited: true,
    authenticate: (headers) => deployment.keyring.authenticate(headers),
    answer: async (exchange) => {
      const body = await bodyFor(await admit(exchange, deployment), exchange);
      exchange.reply.send(200, JSON.stringify(body));
    },
    record: (record) => decisions.request(record),
  });

  // Open reads go first in both, since one is closed only once the session has its label.
  async function describe({ name, session, stores, worstLabel }: Asked): Promise<object> {
    const coming = (await stores?.settleOpen(session)) ?? UNRESTRICTED;
    const { label, isLost } = await sessions.read(session, worstLabel);
    return { object: "session", name, label: join(label, coming), isSessionLost: isLost };
  }

  async function fork(parent: Asked, exchange: Exchange): Promise<object> {
    const { name } = parseFields(nameSchema, (await exchange.readBody()).body);
    const session = ownSession(name, exchange);
    await parent.stores?.handOnOpen(parent.session, session);
    await sessions.fork(parent.session, session, parent.worstLabel);
    return describe({ ...parent, name, session });
  }

  return [route("GET", `${PATH}/:name`, describe), route("POST", `${PATH}/:name/fork`, fork)];
}

async function admit(exchange: Exchange, deployment: Deployment): Promise<Asked> {
  const { caller, url } = exchange;
  const { keyring, resources, stores } = deployment;
  if (keyring.userRules.of(caller) === undefined) {
    throw new GatewayError("not_found", "No policy of this user's keeps labels for sessions.");
  }
  await resources.rates.take([{ ...RATE, bucket: `${RATE.rule}:${caller.principal}` }], 1);
  const { name } = parseFields(nameSchema, { name: url.param("name") });
  return {
    name,
    session: ownSession(name, exchange),
    stores: StoreFlow.for(caller, keyring, stores),
    worstLabel: () => worstSessionLabel(caller, keyring),
  };
}

function ownSession(name: string, { caller, headers }: Exchange): SessionName {
  const { identity, policy } = caller;
  if (identity.session && identity.session !== name) {
    throw new GatewayError("caller_refused", "This credential is bound to one session.");
  }
  const endUsers = endUsersOf(caller, headers);
  if (policy.endUsers === "require" && endUsers.length === 0) {
    throw new GatewayError("end_user_required", "Name the end user in Kvfence-End-User.");
  }
  return sessionNamed(caller, name, endUsers);
}
