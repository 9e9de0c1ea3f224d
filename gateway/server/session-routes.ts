import { z } from "zod";
import { MAX_NAME_LENGTH } from "../apis/caller-names.ts";
import { parseFields } from "../apis/fields.ts";
import { GatewayError } from "../core/errors.ts";
import { join, type Label } from "../guards/labels/label.ts";
import { worstLabelOf } from "../guards/labels/rule-lookup.ts";
import { endUsersOf, type SessionName, sessionNamed } from "../guards/sessions/session-name.ts";
import type { Caller } from "../identity/caller.ts";
import type { Exchange } from "../pipeline/context.ts";
import type { Endpoint } from "../pipeline/lifecycle.ts";
import type { Deployment } from "./deployment.ts";

const PATH = "/v1/sessions";
const RATE = { rule: "session_calls", perMinute: 600, capacity: 100 } as const;

const nameSchema = z.strictObject({ name: z.string().min(1).max(MAX_NAME_LENGTH) });

type Action = (
  session: SessionName,
  worstLabel: () => Label,
  exchange: Exchange,
) => Promise<{ name?: string; label: Label; isLost?: boolean }>;

/** `/v1/sessions`, where a runtime reads and forks those of its own user. */
export function sessionRoutes(deployment: Deployment): Endpoint[] {
  const { sessions, resources, decisions } = deployment;
  const route = (method: Endpoint["method"], path: string, act: Action): Endpoint<Caller> => ({
    method,
    path,
    name: PATH,
    isLimited: true,
    authenticate: (headers) => deployment.keyring.authenticate(headers),
    answer: async (exchange) => {
      const { caller, reply } = exchange;
      const userRules = deployment.keyring.userRules.of(caller);
      if (userRules === undefined) {
        throw new GatewayError("not_found", "No policy of this user's keeps labels for sessions.");
      }
      await resources.rates.take([{ ...RATE, bucket: `${RATE.rule}:${caller.principal}` }], 1);
      const worstLabel = (): Label =>
        join(worstLabelOf(userRules), worstLabelOf(caller.tools ?? userRules));
      const inPath = parseFields(nameSchema, { name: exchange.url.param("name") }).name;
      const session = await act(ownSession(inPath, exchange), worstLabel, exchange);
      const { name = inPath, label, isLost = false } = session;
      reply.send(200, JSON.stringify({ object: "session", name, label, isSessionLost: isLost }));
    },
    record: (record) => decisions.request(record),
  });

  return [
    route("GET", `${PATH}/:name`, (session, worstLabel) => sessions.read(session, worstLabel)),
    route("POST", `${PATH}/:name/fork`, async (parent, worstLabel, exchange) => {
      const { name } = parseFields(nameSchema, (await exchange.readBody()).body);
      return { ...(await sessions.fork(parent, ownSession(name, exchange), worstLabel)), name };
    }),
  ];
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
