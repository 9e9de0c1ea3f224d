import type { Confine } from "../../../proto/config/confine.ts";
import type { Query } from "../../../proto/config/release.ts";
import type { ToolRule } from "../../../proto/config/tools.ts";
import { findCanary } from "../../../proto/support/canaries.ts";
import { isJsonObject } from "../../../proto/support/json.ts";
import { parseStrictly } from "../../core/strict-json.ts";
import type { ToolPolicy, ToolRules } from "../../identity/caller.ts";
import type { Endorsement } from "../endorsement/endorsements.ts";
import { checkSteering, type Endorsers, type ParsedCall } from "../endorsement/steering.ts";
import { hasOnly, leavesOf } from "./argument-paths.ts";
import { grantedConfines, strayArgument } from "./confinement.ts";
import type { Label } from "./label.ts";
import { recipientsOf } from "./recipients.ts";
import { isAccepted, mayRelease } from "./release-check.ts";
import { findTool, onlyObserves } from "./rule-lookup.ts";

export interface ProposedCall {
  readonly name: string;
  readonly arguments: string;
}

/** What a call is judged on, besides itself and the rules. */
export interface Circumstances extends Endorsers {
  readonly label: Label;
  readonly isUnoffered?: boolean;
  /** Those by which the gateway has built the arguments, or will at dispatch. */
  readonly queries?: readonly Query[];
}

export interface Failure {
  readonly rule: string;
  /** A steering or confined argument, or a canary, by its name in the config. */
  readonly argument?: string;
  readonly canary?: string;
  /** Its policy only observes. */
  readonly isObserved?: boolean;
  /** A person may let the call through all the same. */
  readonly isWaivable?: boolean;
}

/** What the decision log and the alert are told of a rejection that counts towards a limit. */
export interface Tally {
  /** The session's, with this one. */
  readonly rejections?: number;
  /** This is the one that has cost the session its outward tools. */
  readonly hasReachedLimit?: boolean;
}

/** It holds only names from the config, and so may be logged. */
export interface CallVerdict extends Pick<Failure, "argument" | "canary">, Tally {
  readonly tool?: string;
  readonly recipients?: readonly string[];
  /** Absent if the call is admitted. */
  readonly rule?: string;
  /** The rule that would have rejected it, had its policy been enforced. */
  readonly observed?: string;
}

/** Every check that a call fails, in the order that they are reported. */
export class Findings {
  tool: string | undefined;
  recipients: string[] | undefined;
  failures: Failure[] = [];
  tally: Tally | undefined;
  /** Those that the call uses up, if it goes ahead. */
  readonly endorsements = new Set<Endorsement>();
  /** For each policy whose release check it passes only as a query, how many such calls may be made. */
  readonly allowances: { uses: number; isObserved: boolean }[] = [];

  get verdict(): CallVerdict {
    const { tool, recipients, failures } = this;
    const enforced = failures.find(({ isObserved }) => !isObserved);
    const [first] = failures;
    return {
      tool,
      recipients,
      rule: enforced?.rule,
      observed: enforced ? undefined : first?.rule,
      argument: (enforced ?? first)?.argument,
      canary: failures.find(({ canary }) => canary)?.canary,
      ...this.tally,
    };
  }

  dismiss(isDismissed: (failure: Failure) => boolean): void {
    this.failures = this.failures.filter((failure) => !isDismissed(failure));
  }

  fail({ flowMode }: ToolPolicy, failure: Failure): void {
    this.failures.push({ ...failure, isObserved: flowMode === "observe" });
  }
}

export function judgeCall(call: ProposedCall, rules: ToolRules, facts: Circumstances): Findings {
  const { policies, granted } = rules;
  const findings = new Findings();
  const { value: args, fault } = parseStrictly(call.arguments);

  const listed: [ToolPolicy, ToolRule][] = [];
  for (const policy of policies) {
    const canary = policy.canaries && findCanary(policy.canaries, textsOf(call, args));
    if (canary) findings.fail(policy, { rule: "canary", canary });
    const entry = findTool(policy, call.name);
    if (entry) listed.push([policy, entry.rule]);
    else if (policy.tools) findings.fail(policy, { rule: "unregistered_tool" });
    findings.tool ??= entry?.key;
    if (facts.isUnoffered && policy.unofferedTools === "reject") {
      findings.fail(policy, { rule: "tool_not_offered" });
    }
  }
  const isObserved = onlyObserves(rules);
  if (call.name === "") findings.failures.push({ rule: "unregistered_tool", isObserved });
  if (granted?.includes(call.name) === false) findings.failures.push({ rule: "tool_not_granted" });

  const confines = grantedConfines(rules, call.name);
  if (fault === "repeated_key" || !isJsonObject(args)) {
    const rule = fault === "repeated_key" ? fault : "invalid_arguments";
    findings.failures.push({ rule, isObserved: isObserved && confines.length === 0 });
    return findings;
  }
  checkConfines(call, confines, listed, findings);
  const parsed = { name: call.name, args, isExact: fault === undefined };
  findings.recipients = [];
  for (const [policy, rule] of listed) checkRule(parsed, policy, rule, facts, findings);
  return findings;
}

/** A token's confinement is never merely observed, and is waivable only if every rule says so. */
function checkConfines(
  call: ProposedCall,
  granted: readonly Confine[],
  listed: readonly [ToolPolicy, ToolRule][],
  findings: Findings,
): void {
  const ungranted = strayArgument(call.arguments, granted);
  if (ungranted !== undefined) {
    const isWaivable =
      listed.length > 0 && listed.every(([, rule]) => rule.waivable?.includes("token_confine"));
    findings.failures.push({ rule: "token_confine", argument: ungranted, isWaivable });
  }
  for (const [policy, { confine, waivable }] of listed) {
    const argument = confine && strayArgument(call.arguments, [confine]);
    if (argument === undefined) continue;
    findings.fail(policy, { rule: "confine", argument, isWaivable: waivable?.includes("confine") });
  }
}

function checkRule(
  call: ParsedCall,
  policy: ToolPolicy,
  rule: ToolRule,
  facts: Circumstances,
  findings: Findings,
): void {
  const fail = (name: string, argument?: string): void =>
    findings.fail(policy, {
      rule: name,
      argument,
      isWaivable: rule.waivable?.some((each) => each === name),
    });
  if (rule.arguments && !hasOnly(call.args, declaredIn(rule))) fail("undeclared_argument");

  const recipients = recipientsOf(rule, call.args, policy.patterns);
  const query = facts.queries?.find((each) => each === rule.query);
  if (rule.query && !query) fail("query");
  if (recipients === undefined) fail("unresolved_recipient");
  else if (!mayRelease(facts.label, recipients)) {
    const isObserved = policy.flowMode === "observe";
    if (query) findings.allowances.push({ uses: query.uses, isObserved });
    else fail("release");
  }
  findings.recipients = [...new Set([...(findings.recipients ?? []), ...(recipients ?? [])])];

  const steered = checkSteering(call, rule, policy.patterns, facts);
  if (steered === undefined) {
    if (!isAccepted(facts.label, rule.accepts, policy.patterns)) fail("evidence");
  } else if (steered.unendorsed !== undefined) {
    fail("steering", steered.unendorsed);
  } else if (steered.endorsement) {
    if (!mayRelease(steered.endorsement.label, recipients ?? [])) fail("release");
    findings.endorsements.add(steered.endorsement);
  }
  if (rule.approval) findings.failures.push({ rule: "approval", isWaivable: true });
}

function declaredIn(rule: ToolRule): string[] {
  const { arguments: listed = [], recipient, steering = {}, handleArguments = [] } = rule;
  const addressing = typeof recipient === "string" ? [] : [recipient.argument].flat();
  const built = Object.keys(rule.query?.arguments ?? {});
  const naming = [rule.returns, rule.reads, rule.writes].flatMap(
    (part) => (part && "argument" in part && part.argument) || [],
  );
  if (rule.operationArgument) naming.push(rule.operationArgument);
  return [
    ...listed,
    ...addressing,
    ...naming,
    ...built,
    ...Object.keys({ ...steering, ...rule.confine }),
    ...handleArguments,
  ];
}

/** As written, without JSON's escapes, and with the values run together in case it was split. */
function textsOf({ name, arguments: text }: ProposedCall, args: unknown): string[] {
  return [name, text, JSON.stringify(args ?? ""), leavesOf(args).join("")];
}
