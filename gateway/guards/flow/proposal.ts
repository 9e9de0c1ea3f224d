import { isJsonObject, parseJson } from "../../../proto/support/json.ts";
import { GatewayError } from "../../core/errors.ts";
import type { WholeCall } from "../../core/tool-calls.ts";
import type { ToolRules } from "../../identity/caller.ts";
import type { Revocations } from "../../state/revocations.ts";
import {
  type Endorsement,
  type Endorsements,
  holdersOfProposals,
  proposalDigestOf,
} from "../endorsement/endorsements.ts";
import type { VouchingText } from "../endorsement/labelled-text.ts";
import { digestsOfVouched } from "../endorsement/steering.ts";
import {
  type CallVerdict,
  type Failure,
  type Findings,
  judgeCall,
  type ProposedCall,
} from "../labels/call-verdict.ts";
import { filledAtDispatch } from "../labels/confinement.ts";
import { join, type Label, UNRESTRICTED } from "../labels/label.ts";
import { findTool, onlyObserves, resultLabeller } from "../labels/rule-lookup.ts";
import { queriesFor } from "../release/queries.ts";
import type { StoreFlow } from "../resources/store-flow.ts";
import type { Attempts } from "../sessions/attempts.ts";
import { newCallId } from "../sessions/past.ts";
import type { SessionName } from "../sessions/session-name.ts";
import type { DispatchLink } from "./dispatch-link.ts";
import { standingRuleOf } from "./standing-rules.ts";

/** What all the calls of one generation are judged on. */
export interface ProposalContext {
  readonly tenant: string;
  readonly rules: ToolRules;
  readonly label: Label | undefined;
  readonly offered: ReadonlySet<string>;
  /** The rules that label the calls' results, where the gateway does so. */
  readonly labelling: ToolRules | undefined;
  /** What becomes of every call, where the label limits its readers and no policy lists any tool. */
  readonly unlisted: Failure | undefined;
  readonly revocations: Revocations | undefined;
  /** The rule that rejects them all, if the session's label could not be read. */
  readonly fault: string | undefined;
  /** The same, where the policy only observes. */
  readonly observedFault: string | undefined;
  readonly endorsements: Endorsements;
  readonly dispatch: DispatchLink | undefined;
  readonly attempts: Attempts | undefined;
  readonly stores: StoreFlow | undefined;
  sessionName(): SessionName;
  vouchingText(): Promise<VouchingText | undefined>;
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
  const { tenant, rules, label, labelling, unlisted, revocations, stores } = context;
  const dispatchedName = context.dispatch?.nameOf(call.name);
  const named = { name: dispatchedName ?? call.name, arguments: call.arguments };
  const isOffered = context.offered.has(call.name);
  const steering = rules.policies.flatMap((policy) =>
    Object.values(findTool(policy, named.name)?.rule.steering ?? {}),
  );
  const takesAnswers = dispatchedName === undefined && steering.some(({ reader }) => reader);
  const text = steering.length > 0 ? await context.vouchingText() : undefined;
  const findings = judgeCall(named, rules, {
    label: label ?? UNRESTRICTED,
    isUnoffered: !isOffered,
    queries: dispatchedName ? queriesFor(named, rules) : undefined,
    text,
    endorsements: takesAnswers ? await answersIn(context) : [],
  });

  if (unlisted) findings.failures.push(unlisted);
  if (dispatchedName) await leaveToDispatch(named, findings, context);
  const access = stores?.accessOf(named);
  const returned = resultLabeller(labelling ?? rules, named.name)(named.arguments);
  // Other policies' readers rely on a write's label, so a policy that only observes is held to it too.
  const isObserved = onlyObserves(rules) && !access?.isWrite;
  const written = await access?.read().catch(failing(findings, isObserved));
  const coming = written ? join(returned, written) : returned;
  const fault = context.fault ?? (access?.isWrite ? context.observedFault : undefined);
  // A result with a retracted source would end the session.
  const rule = fault ?? standingRuleOf(label && join(label, coming), tenant, revocations);
  if (rule) findings.failures.unshift({ rule });
  else await context.attempts?.settle(findings, () => true);
  if (findings.verdict.rule === undefined) {
    if (!dispatchedName) await useEndorsements(findings, context);
    else if (text) await vouchForDispatch(named, text, context);
  }
  const id = labelling && newCallId();
  if (access && id && findings.verdict.rule === undefined) {
    await access.write(join(label ?? UNRESTRICTED, coming)).catch(failing(findings, isObserved));
    const opening = dispatchedName ? undefined : access.open(context.sessionName(), id);
    await opening?.catch(failing(findings, isObserved));
  }

  const { verdict } = findings;
  return {
    call: id ? { ...call, id } : call,
    verdict,
    tool: isOffered && (verdict.tool || labelling) ? call.name : verdict.tool,
    coming: verdict.rule || dispatchedName ? undefined : coming,
  };
}

/** Text has already left, so a failure of the store rejects the call and not the reply. */
function failing(findings: Findings, isObserved: boolean): (error: unknown) => undefined {
  return (error) => {
    if (!(error instanceof GatewayError)) throw error;
    findings.failures.unshift({ rule: error.rule ?? error.code, isObserved });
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
  const filled = filledAtDispatch(context.rules, name);
  findings.dismiss(
    ({ rule, argument = "" }) =>
      (rule === "confine" || rule === "token_confine") && filled.includes(argument),
  );
  if (!findings.failures.some(({ isWaivable }) => isWaivable)) return;
  // The call may come to dispatch in another session, so this one's label goes with it.
  const proposed = { tools: [name], digests: [proposalDigestOf(parseJson(text))], label };
  // It may come with no end user's name, too.
  const holders = holdersOfProposals(context.sessionName());
  await Promise.all(holders.map((holder) => endorsements.add(holder, proposed))).then(
    () => findings.dismiss(({ isWaivable }) => isWaivable ?? false),
    () => context.attempts?.noteFault(),
  );
}

async function answersIn(context: ProposalContext): Promise<Endorsement[]> {
  const { endorsements, tenant, revocations } = context;
  if (revocations === undefined) return [];
  return endorsements.of(context.sessionName(), { tenant, revocations }).catch(() => {
    context.attempts?.noteFault();
    return [];
  });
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
  vouching: VouchingText,
  context: ProposalContext,
): Promise<void> {
  const { rules, endorsements, label = UNRESTRICTED } = context;
  const args = parseJson(text);
  if (!isJsonObject(args)) return;
  const digests = rules.policies.flatMap((policy) =>
    digestsOfVouched(args, findTool(policy, name)?.rule, policy.patterns, vouching),
  );
  if (digests.length === 0) return;
  await endorsements.add(context.sessionName(), { tools: [name], digests, label }).catch(() => {});
}
