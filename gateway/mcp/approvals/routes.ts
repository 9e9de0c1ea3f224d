import { z } from "zod";
import { derive } from "../../../kvcache/derive.ts";
import { carriesToken } from "../../../proto/support/bearer-token.ts";
import { parseFields } from "../../apis/fields.ts";
import { GatewayError } from "../../core/errors.ts";
import type { RequestHeaders } from "../../core/headers.ts";
import type { Caller } from "../../identity/caller.ts";
import type { Exchange } from "../../pipeline/context.ts";
import type { Endpoint } from "../../pipeline/lifecycle.ts";
import type { View } from "../../pipeline/pages/layout.ts";
import { foreignForm, Site, type Visit } from "../../pipeline/pages/site.ts";
import { type BrokerParts, revocationsOf } from "../parts.ts";
import type { Approval } from "./approvals.ts";
import { credentialIdOf, isApprover, mayDecide } from "./authority.ts";
import { heldCallOf } from "./held-call.ts";
import { outcomePage } from "./outcome-page.ts";
import { approvalsPage } from "./page.ts";

const decisionSchema = z.object({
  id: z.string().regex(/^[0-9a-f]{16}$/, "expected 16 hexadecimal digits"),
  decision: z.enum(["approve", "deny"]),
});

type ApprovalParts = Pick<
  BrokerParts,
  "approvals" | "latest" | "state" | "secret" | "decisions" | "catalog" | "records" | "clock"
>;
type Decision = z.output<typeof decisionSchema>;

/** On the admin listener, but each person signs in with a key or token of their own. */
export function approvalRoutes(parts: ApprovalParts): Endpoint[] {
  const { approvals, latest, state, secret, decisions, catalog } = parts;

  async function withBearer(headers: RequestHeaders): Promise<Caller> {
    const caller = await latest.keyring.authenticate({ authorization: headers.authorization });
    if (isApprover(caller, latest.config.policies)) return caller;
    throw new GatewayError("invalid_api_key", "This is not a person whose policy has approves.");
  }

  async function decidable(approver: Caller): Promise<Approval[]> {
    const all = await approvals.pending(approver.identity.tenant, await revocationsOf(state));
    return all.filter(({ action }) => mayDecide(approver, action, latest.config.policies));
  }

  /** False if no such call is waiting for this person. */
  async function decide(
    { id, decision }: Decision,
    caller: Caller,
    { note }: Visit,
  ): Promise<boolean> {
    const { tenant, issuer, user = "" } = caller.identity;
    const approval = (await decidable(caller)).find((each) => each.id === id);
    note({ target: { id, decision, tenant, issuer, approver: user, tool: approval?.action.tool } });
    const approver = { user, issuer, credential: credentialIdOf(caller) };
    const decided = decision === "approve" ? "approved" : "denied";
    return approval !== undefined && approvals.decide(approval, decided, approver);
  }

  const formTokenOf = (approver: Caller, { id, decision }: Decision): string =>
    derive(secret, "approval form", [credentialIdOf(approver), id, decision]);

  async function home(caller: Caller): Promise<View> {
    const calls = (await decidable(caller)).map(heldCallOf);
    return approvalsPage(caller.identity, calls, ({ id }, decision) => {
      const token = formTokenOf(caller, { id, decision });
      return `/approvals/decide?${new URLSearchParams({ id, decision, token })}`;
    });
  }

  /** A browser sends its credential whichever page asks it to, so the form must prove to be ours. */
  async function takeForm(caller: Caller, visit: Visit): Promise<string> {
    const decision = parseFields(decisionSchema, visit.url.query());
    const token = `Bearer ${visit.url.query("token")}`;
    if (!carriesToken(token, formTokenOf(caller, decision))) throw foreignForm();
    const path = `/approvals/outcome?id=${decision.id}`;
    if (await decide(decision, caller, visit)) return path;
    visit.note({ failure: notWaiting() });
    return `${path}&late`;
  }

  async function showOutcome(caller: Caller, { url }: Visit): Promise<View> {
    const { id } = parseFields(decisionSchema.pick({ id: true }), url.query());
    const found = await approvals.fateOf(caller.identity.tenant, id, await revocationsOf(state));
    const fate =
      found && mayDecide(caller, found.action, latest.config.policies) ? found : undefined;
    const [outage] = fate?.state === "approved" ? await catalog.outages(fate.action.origin) : [];
    const call = fate && { ...fate, tool: fate.action.tool };
    return outcomePage({
      id,
      call,
      wasLate: url.query("late") !== undefined,
      outage: outage?.reason,
    });
  }

  async function list({ reply, caller }: Exchange): Promise<void> {
    const calls = (await decidable(caller)).map(heldCallOf);
    reply.send(200, JSON.stringify({ schemaVersion: 1, calls }));
  }

  async function takeJson(exchange: Exchange): Promise<void> {
    const decision = parseFields(decisionSchema, (await exchange.readBody()).body);
    if (!(await decide(decision, exchange.caller, exchange))) throw notWaiting();
    exchange.reply.send(200, JSON.stringify({ schemaVersion: 1, ...decision }));
  }

  const site = new Site(
    {
      name: "approvals",
      keyLabel: "an approver's own key or token",
      authenticate: (credential) => withBearer({ authorization: `Bearer ${credential}` }),
      holderOf: credentialIdOf,
      home,
    },
    parts,
  );
  const forCommand = { name: "decide", authenticate: withBearer };
  const record: Endpoint["record"] = (finished) => decisions.admin(finished);
  const commandRoutes: Endpoint<Caller>[] = [
    { ...forCommand, method: "GET", path: "/admin/approvals", answer: list },
    { ...forCommand, method: "POST", path: "/admin/approvals/decide", answer: takeJson, record },
  ];
  return [
    ...site.routes,
    { ...site.route("POST", "/decide", takeForm), name: "decide", record },
    site.route("GET", "/outcome", showOutcome),
    ...commandRoutes,
  ];
}

function notWaiting(): GatewayError {
  return new GatewayError(
    "approval_refused",
    "No such call is waiting for you: it has expired, changed or been decided, or is beyond your authority.",
  );
}
