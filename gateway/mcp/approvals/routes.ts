import { z } from "zod";
import { derive } from "../../../kvcache/derive.ts";
import { carriesToken, passwordOf } from "../../../proto/support/bearer-token.ts";
import { parseFields } from "../../apis/fields.ts";
import { GatewayError } from "../../core/errors.ts";
import type { RequestHeaders } from "../../core/headers.ts";
import type { Caller } from "../../identity/caller.ts";
import type { Exchange } from "../../pipeline/context.ts";
import type { Endpoint } from "../../pipeline/lifecycle.ts";
import { type BrokerParts, revocationsOf } from "../parts.ts";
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

type ApprovalParts = Pick<BrokerParts, "approvals" | "latest" | "state" | "secret" | "decisions">;
type Decision = z.output<typeof decisionSchema>;

/** On the admin listener, but each person signs in with a key or token of their own. */
export function approvalRoutes(parts: ApprovalParts): Endpoint<Caller>[] {
  const { approvals, latest, state, secret, decisions } = parts;

  async function withBearer(headers: RequestHeaders): Promise<Caller> {
    const caller = await latest.keyring.authenticate({ authorization: headers.authorization });
    if (isApprover(caller, latest.config.policies)) return caller;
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
    const all = await approvals.pending(approver.identity.tenant, await revocationsOf(state));
    return all.filter(({ action }) => mayDecide(approver, action, latest.config.policies));
  }

  async function decide({ id, decision }: Decision, { caller, note }: Exchange): Promise<void> {
    const { tenant, issuer, user = "" } = caller.identity;
    const approval = (await decidable(caller)).find((each) => each.id === id);
    note({ target: { id, decision, tenant, issuer, approver: user, tool: approval?.action.tool } });
    const approver = { user, issuer, credential: credentialIdOf(caller) };
    const decided = decision === "approve" ? "approved" : "denied";
    if (approval && (await approvals.decide(approval, decided, approver))) return;
    throw new GatewayError(
      "approval_refused",
      "No such call is waiting for you: it has expired, changed or been decided, or is beyond your authority.",
    );
  }

  const formTokenOf = (approver: Caller, { id, decision }: Decision): string =>
    derive(secret, "approval form", [credentialIdOf(approver), id, decision]);

  async function showPage({ reply, caller }: Exchange): Promise<void> {
    const calls = (await decidable(caller)).map(heldCallOf);
    const text = approvalsPage(caller.identity, calls, ({ id }, decision) => {
      const token = formTokenOf(caller, { id, decision });
      return `/approvals/decide?${new URLSearchParams({ id, decision, token })}`;
    });
    reply.send(200, text, PAGE_HEADERS);
  }

  /** A browser sends the password whichever page asks it to, so the form must prove to be ours. */
  async function takeForm(exchange: Exchange): Promise<void> {
    const { url, headers, reply, caller } = exchange;
    const decision = parseFields(decisionSchema, url.query());
    const hasToken = carriesToken(`Bearer ${url.query("token")}`, formTokenOf(caller, decision));
    if (!hasToken || !isSameOrigin(headers)) {
      throw new GatewayError("origin_refused", "Only the approvals page itself can post this.");
    }
    await decide(decision, exchange);
    reply.send(303, "", { location: "/approvals" });
  }

  async function list({ reply, caller }: Exchange): Promise<void> {
    const calls = (await decidable(caller)).map(heldCallOf);
    reply.send(200, JSON.stringify({ schemaVersion: 1, calls }));
  }

  async function takeJson(exchange: Exchange): Promise<void> {
    const decision = parseFields(decisionSchema, (await exchange.readBody()).body);
    await decide(decision, exchange);
    exchange.reply.send(200, JSON.stringify({ schemaVersion: 1, ...decision }));
  }

  const forPage = { name: "decide", authenticate: withPassword };
  const forCommand = { name: "decide", authenticate: withBearer };
  const record: Endpoint["record"] = (finished) => decisions.admin(finished);
  return [
    { ...forPage, method: "GET", path: "/approvals", answer: showPage },
    { ...forPage, method: "POST", path: "/approvals/decide", answer: takeForm, record },
    { ...forCommand, method: "GET", path: "/admin/approvals", answer: list },
    { ...forCommand, method: "POST", path: "/admin/approvals/decide", answer: takeJson, record },
  ];
}

/** Browsers send the first header only to secure and local sites. It holds behind a proxy too. */
function isSameOrigin({ "sec-fetch-site": site, origin, host }: RequestHeaders): boolean {
  if (site !== undefined) return site === "same-origin";
  return URL.parse(String(origin))?.host === host;
}
