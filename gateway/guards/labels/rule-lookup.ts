import type { ToolRule } from "../../../proto/config/tools.ts";
import { matchesPattern } from "../../../proto/support/name-pattern.ts";
import type { ToolPolicy, ToolRules } from "../../identity/caller.ts";
import { argumentsIn, resourceIn } from "../resources/resource-name.ts";
import { labelsIn, ResourceTable } from "../resources/resource-table.ts";
import { join, type Label, UNTRACED_LABEL } from "./label.ts";

export interface ListedTool {
  /** Its name in the policy, which may be a pattern. */
  readonly key: string;
  readonly rule: ToolRule;
}

/** The exact name wins, then the pattern that spells out most, then the first. */
export function findTool(
  { tools = {}, patterns }: Pick<ToolPolicy, "tools" | "patterns">,
  name: string,
): ListedTool | undefined {
  const [key] = Object.hasOwn(tools, name)
    ? [name]
    : Object.keys(patterns ? tools : {})
        .filter((pattern) => matchesPattern(pattern, name))
        .sort((left, right) => right.replaceAll("*", "").length - left.replaceAll("*", "").length);
  const rule = key === undefined ? undefined : tools[key];
  return key && rule ? { key, rule } : undefined;
}

export function assignsAnyLabels(rules: ToolRules | undefined): boolean {
  return rules?.policies.some(({ assignsLabels }) => assignsLabels) ?? false;
}

export function onlyObserves({ policies }: ToolRules): boolean {
  return policies.length > 0 && policies.every(({ flowMode }) => flowMode === "observe");
}

/** Gives the label of a result of the tool `name`, from the JSON of its call's arguments. */
export function resultLabeller({ policies }: ToolRules, name: string): (args: string) => Label {
  const rules = policies
    .filter(({ assignsLabels }) => assignsLabels)
    .map((policy) => findTool(policy, name)?.rule);
  const readsArguments = rules.some((rule) => rule?.returns && "table" in rule.returns);
  const labelFor = (args: unknown): Label => {
    const labels = [...new Set(rules.map((rule) => returnedBy(rule, args)))];
    return labels.length === 1 && labels[0] ? labels[0] : join(...labels);
  };
  if (readsArguments) return (args) => labelFor(argumentsIn(args));
  const label = labelFor(undefined);
  return () => label;
}

function returnedBy(rule: ToolRule | undefined, args: unknown): Label {
  if (rule?.returns === undefined) return UNTRACED_LABEL;
  if (!("table" in rule.returns)) return rule.returns;
  return ResourceTable.of(rule.returns).labelOf(resourceIn(args, rule.returns, rule));
}

/** Nothing unless a policy says what a user's messages are. */
export function userLabelOf({ policies }: ToolRules): Label | undefined {
  const labels = policies.flatMap(({ userMessages }) => userMessages ?? []);
  return labels.length > 0 ? join(...labels) : undefined;
}

/** The label of a session that has seen everything that these rules can label. */
export function worstLabelOf({ policies }: Pick<ToolRules, "policies">): Label {
  const labels = policies.flatMap(({ tools = {}, userMessages = [] }) => [
    ...Object.values(tools).flatMap(({ returns }) => labelsIn(returns)),
    ...[userMessages].flat(),
  ]);
  return join(UNTRACED_LABEL, ...labels);
}
