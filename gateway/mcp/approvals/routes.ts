import { z } from "zod";
import { derive } from "../../../kvcache/derive.ts";
import { carriesToken, passwordOf } from "../../../proto/support/bearer-token.ts";
import { parseFields } from "../../apis/fields.ts";
import { errorBody } from "../../apis/openai/reply.ts";
import { GatewayError } from "../../core/errors.ts";
import type { RequestHeaders } from "../../core/headers.ts";
import type { Caller } from "../../identity/caller.ts";
import type { Endpoint, Exchange, HttpRoute } from "../../pipeline/lifecycle.ts";
import type { BrokerParts } from "../parts.ts";
import { revocationsOf } from "../parts.ts";
import type { Approval } from "./approvals.ts";
import { credentialIdOf, isApprover, mayDecide } from "./authority.ts";
import { heldCallOf } from "./held-call.ts";
import { approvalsPage } from "./page.ts";

const CHALLENGE = 'Basic realm="kvfence approvals", charset="UTF-8"';
const PAGE_HEADERS = {
  "content-type": "text/html; charset=utf-8",
  "content-security-policy": "frame-ancestors 'none'; form-action 'self'",
};

const decisionSchema = z.object({
  id: z.string().regex(/^[0-9a-f]{16}$/, "expected 16 hexadecimal digits"),
  decision: z.enum(["approve", "deny"]),
});

type Decision = z.output<typeof decisionSchema>;

/** On the admin listener, but each person signs in with a key or token of their own. */
export function approvalRoutes(parts: BrokerParts): HttpRoute[] {
  const { approvals, host } = parts;

  async function withBearer(headers: RequestHeaders): Promise<Caller> {
    const caller = await host.keyring.authenticate({ authorization: headers.authorization });
    if (isApprover(caller, host.config.policies)) return caller;
    throw new GatewayError("invalid_api_key", "This is not a person whose policy has approves.");
  }

  function withPassword({ authorization }: RequestHeaders): Promise<Caller> {
    const password = passwordOf(authorization?.toString()) ?? "";
    return withBearer({ authorization: `Bearer ${password}` }).catch(() => {
      const advice = "Give an approver's own key or token as the password, with any name.";
      throw new GatewayError("invalid_api_key", advice, { challenge: CHALLENGE });
    });
  }

  async function decidable(approver: Caller): Promise<Approval[]> {
    const all = await approvals.pending(approver.identity.tenant, await revocationsOf(parts));
    return all.filter(({ action }) => mayDecide(approver, action, host.config.policies));
  }

  async function decide(
    { id, decision }: Decision,
    { caller, record }: Exchange<Caller>,
  ): Promise<void> {
    const { tenant, issuer, user = "" } = caller.identity;
    const approval = (await decidable(caller)).find((each) => each.id === id);
    record.target = { id, decision, tenant, issuer, approver: user, tool: approval?.action.tool };
    const approver = { user, issuer, credential: credentialIdOf(caller) };
    const state = decision === "approve" ? "approved" : "denied";
    if (approval && (await approvals.decide(approval, state, approver))) return;
    throw new GatewayError(
      "approval_refused",
      "No such call is waiting for you: it has expired, changed or been decided, or is beyond your authority.",
    );
  }

  const formTokenOf = (approver: Caller, { id, decision }: Decision): string =>
    derive(host.secret, "approval form", [credentialIdOf(approver), id, decision]);

  async function showPage({ call, caller }: Exchange<Caller>): Promise<void> {
    const calls = (await decidable(caller)).map(heldCallOf);
    const text = approvalsPage(caller.identity, calls, ({ id }, decision) => {
      const token = formTokenOf(caller, { id, decision });
      return `/approvals/decide?${new URLSearchParams({ id, decision, token })}`;
    });
    call.reply.send(200, text, PAGE_HEADERS);
  }

  /** A browser sends the password whichever page asks it to, so the form must prove to be ours. */
  async function takeForm(exchange: Exchange<Caller>): Promise<void> {
    const { call, caller } = exchange;
    const query = new URLSearchParams(call.url.split("?")[1]);
    const decision = parseFields(decisionSchema, Object.fromEntries(query));
    const hasToken = carriesToken(`Bearer ${query.get("token")}`, formTokenOf(caller, decision));
    if (!hasToken || !isSameOrigin(call.headers)) {
      throw new GatewayError("origin_refused", "Only the approvals page itself can post this.");
    }
    await decide(decision, exchange);
    call.reply.send(303, "", { location: "/approvals" });
  }

  async function list({ call, caller }: Exchange<Caller>): Promise<void> {
    const calls = (await decidable(caller)).map(heldCallOf);
    call.reply.send(200, JSON.stringify({ schemaVersion: 1, calls }));
  }

  async function takeJson(exchange: Exchange<Caller>): Promise<void> {
    const { call, permit } = exchange;
    const decision = parseFields(decisionSchema, (await call.readBody(permit)).body);
    await decide(decision, exchange);
    call.reply.send(200, JSON.stringify({ schemaVersion: 1, ...decision }));
  }

  function route(
    method: HttpRoute["method"],
    path: string,
    authenticate: Endpoint<Caller>["authenticate"],
    answer: Endpoint<Caller>["answer"],
  ): HttpRoute {
    const record: Endpoint["record"] = (finished) => host.decisions.admin(finished);
    const endpoint: Endpoint<Caller> = { name: "decide", authenticate, answer, errorBody };
    return { method, path, endpoint: method === "POST" ? { ...endpoint, record } : endpoint };
  }
  return [
    route("GET", "/approvals", withPassword, showPage),
    route("POST", "/approvals/decide", withPassword, takeForm),
    route("GET", "/admin/approvals", withBearer, list),
    route("POST", "/admin/approvals/decide", withBearer, takeJson),
  ];
}

/** Browsers send the first header only to secure and local sites. It holds behind a proxy too. */
function isSameOrigin({ "sec-fetch-site": site, origin, host }: RequestHeaders): boolean {
  if (site !== undefined) return site === "same-origin";
  return URL.parse(String(origin))?.host === host;
}
