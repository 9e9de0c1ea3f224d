import type { ToolRule } from "../../../proto/config/tools.ts";
import { matchesPattern } from "../../../proto/support/name-pattern.ts";
import type { ToolPolicy, ToolRules } from "../../identity/caller.ts";
import { join, type Label, UNTRACED } from "./label.ts";

export const UNTRACED_LABEL: Label = { sources: [{ id: UNTRACED }] };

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

export function resultLabelOf({ policies }: ToolRules, name: string): Label {
  const labelling = policies.filter(({ assignsLabels }) => assignsLabels);
  return join(...labelling.map((policy) => findTool(policy, name)?.rule.returns ?? UNTRACED_LABEL));
}

/** Nothing unless a policy says what a user's messages are. */
export function userLabelOf({ policies }: ToolRules): Label | undefined {
  const labels = policies.flatMap(({ userMessages }) => userMessages ?? []);
  return labels.length > 0 ? join(...labels) : undefined;
}

/** The label of a session that has seen everything that these rules can label. */
export function worstLabelOf({ policies }: ToolRules): Label {
  const labels = policies.flatMap(({ tools = {}, userMessages = [] }) => [
    ...Object.values(tools).flatMap(({ returns }) => returns ?? []),
    ...[userMessages].flat(),
  ]);
  return join(UNTRACED_LABEL, ...labels);
}
