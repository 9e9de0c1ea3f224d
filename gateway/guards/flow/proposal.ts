import { isJsonObject, parseJson } from "../../../proto/support/json.ts";
import type { WholeCall } from "../../core/tool-calls.ts";
import type { ToolRules } from "../../identity/caller.ts";
import type { Revocations } from "../../state/revocations.ts";
import {
  type Endorsement,
  type Endorsements,
  proposalDigestOf,
} from "../endorsement/endorsements.ts";
import { digestsOfVouched } from "../endorsement/steering.ts";
import {
  type CallVerdict,
  type Findings,
  judgeCall,
  type ProposedCall,
} from "../labels/call-verdict.ts";
import { join, type Label, UNRESTRICTED } from "../labels/label.ts";
import { findTool, onlyObserves, resultLabelOf } from "../labels/rule-lookup.ts";
import { newCallId } from "../sessions/past.ts";
import type { SessionName } from "../sessions/session-name.ts";
import type { Conversation } from "./conversation.ts";
import type { DispatchLink } from "./dispatch-link.ts";
import { standingRuleOf } from "./standing-rules.ts";

/** What all the calls of one generation are judged on. */
export interface ProposalContext {
  readonly tenant: string;
  readonly rules: ToolRules;
  readonly label: Label | undefined;
  readonly offered: ReadonlySet<string>;
  readonly conversation: Conversation | undefined;
  readonly revocations: Revocations | undefined;
  /** The rule that rejects them all, if the session's label could not be read. */
  readonly fault: string | undefined;
  readonly endorsements: Endorsements;
  readonly dispatch: DispatchLink | undefined;
  sessionName(): SessionName;
}

export interface JudgedCall {
  readonly call: WholeCall;
  readonly verdict: CallVerdict;
  /** A name for the tool that the model has not made up. */
  readonly tool: string | undefined;
  /** What its result will add to the session. Absent if it is rejected, or dispatch will see to that. */
  readonly coming?: Label;
}

/** Judges one call that a model has proposed. */
export async function judgeProposal(
  call: WholeCall,
  context: ProposalContext,
): Promise<JudgedCall> {
  const { tenant, rules, label, conversation, revocations, fault } = context;
  const dispatchedName = context.dispatch?.nameOf(call.name);
  const named = { name: dispatchedName ?? call.name, arguments: call.arguments };
  const isOffered = context.offered.has(call.name);
  const steering = rules.policies.flatMap((policy) =>
    Object.values(findTool(policy, named.name)?.rule.steering ?? {}),
  );
  const takesAnswers = dispatchedName === undefined && steering.some(({ reader }) => reader);
  const findings = judgeCall(named, rules, {
    label: label ?? UNRESTRICTED,
    isUnoffered: !isOffered,
    text: steering.length > 0 ? conversation?.text : undefined,
    endorsements: takesAnswers ? await answersIn(context) : [],
  });

  if (dispatchedName) await leaveToDispatch(named, findings, context);
  const coming = resultLabelOf(rules, named.name);
  // A result with a retracted source would end the session.
  const rule = fault ?? standingRuleOf(label && join(label, coming), tenant, revocations);
  if (rule) findings.failures.unshift({ rule });
  if (findings.verdict.rule === undefined) {
    if (!dispatchedName) await useEndorsements(findings, context);
    else if (steering.length > 0) await vouchForDispatch(named, context);
  }

  const { verdict } = findings;
  return {
    call: conversation ? { ...call, id: newCallId() } : call,
    verdict,
    tool: isOffered && (verdict.tool || conversation) ? call.name : verdict.tool,
    coming: verdict.rule || dispatchedName ? undefined : coming,
  };
}

/** Dispatch checks steering again, and can ask a person about what may be waived. */
async function leaveToDispatch(
  { name, arguments: text }: ProposedCall,
  findings: Findings,
  context: ProposalContext,
): Promise<void> {
  const { endorsements, label = UNRESTRICTED } = context;
  findings.dismiss(({ rule }) => rule === "steering" || rule === "approval");
  if (!findings.failures.some(({ isWaivable }) => isWaivable)) return;
  // The call may come to dispatch in another session, so this one's label goes with it.
  const proposed = { tools: [name], digests: [proposalDigestOf(parseJson(text))], label };
  await endorsements.add(context.sessionName(), proposed).then(
    () => findings.dismiss(({ isWaivable }) => isWaivable ?? false),
    () => {},
  );
}

async function answersIn(context: ProposalContext): Promise<Endorsement[]> {
  const { endorsements, tenant, revocations } = context;
  if (revocations === undefined) return [];
  return endorsements.of(context.sessionName(), { tenant, revocations }).catch(() => []);
}

async function useEndorsements(findings: Findings, context: ProposalContext): Promise<void> {
  if (findings.endorsements.size === 0) return;
  const using = context.endorsements.useUp(context.sessionName(), findings.endorsements);
  if (await using.catch(() => false)) return;
  findings.failures.push({ rule: "steering", isObserved: onlyObserves(context.rules) });
}

/** The prompt is not there at dispatch, so what it vouches for is stored. If that fails, so will the call. */
async function vouchForDispatch(
  { name, arguments: text }: ProposedCall,
  context: ProposalContext,
): Promise<void> {
  const { conversation, rules, endorsements, label = UNRESTRICTED } = context;
  const args = parseJson(text);
  if (conversation === undefined || !isJsonObject(args)) return;
  const digests = rules.policies.flatMap((policy) =>
    digestsOfVouched(args, findTool(policy, name)?.rule, policy.patterns, conversation.text),
  );
  if (digests.length === 0) return;
  await endorsements.add(context.sessionName(), { tools: [name], digests, label }).catch(() => {});
}
