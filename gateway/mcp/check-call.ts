import type { Tool } from "@modelcontextprotocol/server";
import type { McpServer } from "../../proto/config/mcp.ts";
import type { ToolRule } from "../../proto/config/tools.ts";
import type { Signal } from "../core/cancellation.ts";
import { GatewayError } from "../core/errors.ts";
import type { RequestHeaders } from "../core/headers.ts";
import type { JsonObject } from "../core/request.ts";
import {
  type Endorsements,
  holdersOfProposals,
  proposalDigestOf,
} from "../guards/endorsement/endorsements.ts";
import { vouchedIn } from "../guards/endorsement/steering.ts";
import { explain } from "../guards/flow/explanations.ts";
import { refusal, standingRuleOf } from "../guards/flow/standing-rules.ts";
import { labelOf } from "../guards/flow/wire.ts";
import { type Circumstances, type Findings, judgeCall } from "../guards/labels/call-verdict.ts";
import { join, type Label, UNRESTRICTED } from "../guards/labels/label.ts";
import { type BuiltQuery, buildQuery, isBareCall } from "../guards/release/queries.ts";
import { type CallAccess, StoreFlow } from "../guards/resources/store-flow.ts";
import type { Caller, ToolRules } from "../identity/caller.ts";
import type { Revocations } from "../state/revocations.ts";
import type { DispatchRecord, Note } from "../telemetry/request-record.ts";
import type { ClientSession } from "./client-session.ts";
import { HANDLE_ARGUMENT } from "./handles/built-ins.ts";
import type { StoredObject } from "./handles/handles.ts";
import { type Resolved, resolveHandles } from "./handles/resolution.ts";
import { rejection } from "./notices.ts";
import { type BrokerParts, revocationsOf } from "./parts.ts";
import type { Connection } from "./servers/connection.ts";
import { mayUseTool, rulesOf, splitName } from "./tool-names.ts";

export type CheckingParts = Pick<
  BrokerParts,
  | "catalog"
  | "builtIns"
  | "handles"
  | "fields"
  | "endorsements"
  | "rates"
  | "state"
  | "limits"
  | "latest"
  | "stores"
>;

export interface ToolRequest {
  readonly name: string;
  readonly args: JsonObject;
  /** The call's `_meta`. */
  readonly meta?: JsonObject;
  /** Of what its arguments were copied from, where the gateway makes the call itself. */
  readonly label?: Label;
  readonly caller: Caller;
  readonly headers: RequestHeaders;
  readonly session: ClientSession;
  readonly note: Note<DispatchRecord>;
  /** Aborts when the request ends, however it does. */
  readonly signal: Signal;
}

export interface Target {
  readonly server: McpServer;
  readonly connection: Connection;
  readonly tool: Tool;
}

/** A call that has failed no check, except those that a person may waive. */
export interface CheckedCall extends Pick<Resolved, "args" | "objects"> {
  /** Absent for the gateway's own tools. */
  readonly target: Target | undefined;
  readonly rules: readonly ToolRule[];
  readonly findings: Findings;
  /** The session's, with that of each handle. */
  readonly label: Label;
  readonly resultLabel: Label;
  /** Only for a call that reads or writes a memory or file. */
  readonly access: CallAccess | undefined;
  /** The checks that hold it for approval. */
  readonly checks: readonly string[];
  readonly revocations: Revocations;
}

/** Throws what the caller is to be told, if the call must not go ahead. */
export async function checkCall(
  request: ToolRequest,
  parts: CheckingParts,
  isAgain = false,
): Promise<CheckedCall> {
  const { name, caller, headers, session, note } = request;
  const toolRules = caller.tools;
  if (toolRules === undefined || !mayUseTool(caller, name)) throw rejection("unknown_tool");
  if (caller.policy.endUsers === "require" && session.endUsers.length === 0) {
    throw rejection("end_user_required");
  }
  // This may wait for the server, so all that can change is read after it.
  const target = parts.builtIns.has(name) ? undefined : await targetOf(request, parts, isAgain);
  note({ tool: name });

  const sent = labelOf({}, headers, parts.limits);
  if (sent === undefined && caller.policy.requireLabels) throw refusal("labels_required");
  const sessionLabel = await session.label(sent);
  const revocations = await revocationsOf(parts.state);
  const rules = rulesOf(caller, name);
  const { args: given, objects, isMisused } = await resolve(request, rules, revocations, parts);
  const query = await queryOf(request, revocations, parts);
  const args = query?.args ?? given;

  const objectLabels = [...objects.map((object) => object.label), ...(query?.labels ?? [])];
  const proposed = await proposersLabels(request, rules, revocations, parts.endorsements);
  const label = join(
    sessionLabel ?? UNRESTRICTED,
    request.label ?? UNRESTRICTED,
    ...proposed,
    ...objectLabels,
  );
  const stores = StoreFlow.for(caller, parts.latest.keyring, parts.stores);
  const access = stores?.accessOf({ name, arguments: JSON.stringify(args) });
  // A call that writes as well may read its own words back.
  const written = access?.isRead ? [await access.read(), ...(access.isWrite ? [label] : [])] : [];
  const resultLabel = join(session.resultLabelOf(name, args), ...objectLabels, ...written);
  const isLabelled = sessionLabel !== undefined || objectLabels.length > 0;
  const standingRule = standingRuleOf(
    isLabelled ? join(label, resultLabel) : undefined,
    caller.identity.tenant,
    revocations,
  );
  if (standingRule) throw refusal(standingRule);

  const known = { label, queries: query?.queries };
  const findings = await judge({ ...request, args }, toolRules, known, revocations, parts);
  await session.attempts?.settle(findings, ({ isWaivable }) => !isWaivable);
  const checks = heldChecksOf(findings, request);
  if (isMisused || (target === undefined && objects.length === 0)) {
    throw rejection(isMisused ? "handle_not_allowed" : "unknown_handle");
  }
  return {
    target,
    args,
    objects,
    rules,
    findings,
    label,
    resultLabel,
    access,
    checks,
    revocations,
  };
}

async function targetOf(
  { name, caller, headers, note, signal }: ToolRequest,
  { catalog, rates }: CheckingParts,
  isAgain: boolean,
): Promise<Target> {
  const { server: serverName = "", tool: toolName = "" } = splitName(name) ?? {};
  const server = catalog.server(serverName);
  if (!server?.hasCredentialFor(caller)) throw rejection("unknown_tool");
  note({ server: serverName });
  const pinned = catalog.pinned(serverName);
  if (pinned && !Object.hasOwn(pinned.tools, toolName)) throw rejection("unknown_tool");
  if (pinned) note({ tool: name });

  const { callsPerMinute: perMinute } = server.settings;
  const bucket = `server_calls:${serverName}:${caller.principal}`;
  const quota = { rule: "server_calls", bucket, perMinute, capacity: perMinute } as const;
  if (!isAgain) await rates.take([quota], 1);

  const verified = await catalog.toolsOn(serverName, { caller, headers, signal }, isAgain);
  const tool = verified?.tools.get(toolName);
  if (verified === undefined || tool === undefined) throw rejection("tool_withdrawn");
  return { server: server.settings, connection: verified.connection, tool };
}

function resolve(
  { name, args, caller, session }: ToolRequest,
  rules: readonly ToolRule[],
  revocations: Revocations,
  { builtIns, handles }: CheckingParts,
): Promise<Resolved> {
  const declared = builtIns.has(name)
    ? [HANDLE_ARGUMENT]
    : rules.flatMap(({ handleArguments = [] }) => handleArguments);
  const holder = { tenant: caller.identity.tenant, session: session.name };
  const find = (handle: string): Promise<StoredObject | undefined> =>
    handles.find(holder, handle, revocations);
  return resolveHandles(name, args, declared, find);
}

/** The arguments that the gateway gives this call. Nothing if the caller has given any of its own. */
async function queryOf(
  { name, args, caller, session }: ToolRequest,
  revocations: Revocations,
  { fields }: CheckingParts,
): Promise<BuiltQuery | undefined> {
  const hasQuery = rulesOf(caller, name).some(({ query }) => query);
  if (caller.tools === undefined || !hasQuery || !isBareCall(args)) return undefined;
  const holder = { tenant: caller.identity.tenant, session: session.name };
  return buildQuery(caller.tools, name, await fields.of(holder, revocations));
}

/** The labels under which a model proposed this very call, and failed a check that may be waived. */
async function proposersLabels(
  { name, args, caller, session }: ToolRequest,
  rules: readonly ToolRule[],
  revocations: Revocations,
  endorsements: Endorsements,
): Promise<Label[]> {
  if (!rules.some(({ waivable }) => waivable)) return [];
  const standing = { tenant: caller.identity.tenant, revocations, isOfAnySession: true };
  const digest = proposalDigestOf(args);
  const holders = holdersOfProposals(session.name);
  return (await Promise.all(holders.map((holder) => endorsements.of(holder, standing))))
    .flat()
    .filter(({ tools, digests }) => tools.includes(name) && digests.includes(digest))
    .map(({ label }) => label);
}

/** No prompt is here to search, so text has vouched for a value only if it did when a model proposed it. */
async function judge(
  { name, args, caller, session }: ToolRequest,
  rules: ToolRules,
  known: Pick<Circumstances, "label" | "queries">,
  revocations: Revocations,
  parts: CheckingParts,
): Promise<Findings> {
  const isSteered = rulesOf(caller, name).some(({ steering }) => steering);
  const standing = {
    tenant: caller.identity.tenant,
    revocations,
    isOfAnySession: !session.isNamed,
  };
  const endorsements = isSteered ? await parts.endorsements.of(session.name, standing) : [];
  const facts = { ...known, endorsements, text: vouchedIn(endorsements, name) };
  return judgeCall({ name, arguments: JSON.stringify(args) }, rules, facts);
}

function heldChecksOf(findings: Findings, { name, note }: ToolRequest): string[] {
  const enforced = findings.failures.filter(({ isObserved }) => !isObserved);
  const { recipients, observed, canary } = findings.verdict;
  note({ recipients, observed, canary, ...findings.tally });
  const failure = enforced.find(({ isWaivable }) => !isWaivable);
  if (failure === undefined) return [...new Set(enforced.map(({ rule }) => rule))];
  note({ argument: failure.argument });
  throw new GatewayError("flow_refused", explain(name, failure), { rule: failure.rule });
}
