import type { Config } from "../../proto/config/config.ts";
import { assignsLabels, type Policy } from "../../proto/config/policies.ts";
import { isPattern } from "../../proto/support/name-pattern.ts";
import { type Label, UNTRACED } from "../guards/labels/label.ts";
import { isAccepted, mayRelease } from "../guards/labels/release-check.ts";
import { findTool } from "../guards/labels/rule-lookup.ts";
import { labelsIn } from "../guards/resources/resource-table.ts";

/** No API allows these in a tool's name, so whoever wrote them meant a regular expression. */
const NOT_IN_NAMES = /[^\w*.:/-]|\.\*/;

/** Rules that are well formed, and cannot do what their author must have meant. */
export function* flowWarnings(config: Config): Generator<string> {
  for (const [name, policy] of Object.entries(config.policies)) {
    const problems = [...patternProblems(policy), ...labelProblems(policy, config)];
    if (policy.requireLabels && policy.tools === undefined) {
      problems.push(
        "requires labels but lists no tools, so every call is rejected once a label limits its readers",
      );
    }
    if (policy.flowMode === "observe")
      problems.push("has flowMode observe, so its checks block nothing");
    problems.push(...endorsementProblems(policy, config));
    for (const problem of new Set(problems)) yield `the policy ${name} ${problem}`;
  }
}

function* patternProblems({ tools = {}, patterns }: Policy): Generator<string> {
  for (const [tool, { accepts, recipient, steering = {} }] of Object.entries(tools)) {
    if (patterns && NOT_IN_NAMES.test(tool)) {
      yield `lists the tool ${tool}, which no name will match: only * is special in a pattern`;
    }
    const froms = Object.values(steering).flatMap(({ from = [] }) => from);
    for (const text of patterns ? [] : [tool, ...[accepts].flat(), ...froms].filter(isPattern)) {
      yield `takes ${text} as a plain name; set patterns: true if it is a pattern`;
    }
    const lookup = typeof recipient === "string" ? undefined : recipient;
    const names =
      lookup?.as === "name" ? Object.keys(lookup.table).filter((key) => key !== "*") : [];
    const values = Object.values(steering).flatMap(({ values: listed = [] }) => listed.map(String));
    for (const text of [...(patterns ? names : []), ...values].filter(isPattern)) {
      yield `takes ${text} as plain text for ${tool}: a value cannot be a pattern`;
    }
    const isFlat = lookup && !patterns && lookup.default === undefined;
    for (const path of isFlat
      ? [lookup.argument].flat().filter((each) => each.includes("."))
      : []) {
      yield `takes ${path} as one argument's name; set patterns: true if it is nested`;
    }
  }
}

function* labelProblems(policy: Policy, { models }: Config): Generator<string> {
  const { tools = {}, userMessages, patterns, requireLabels } = policy;
  const labels: Label[] = Object.values(tools).flatMap(({ returns }) => labelsIn(returns));
  const sources = [...labels, userMessages].flatMap((label) => label?.sources ?? []);
  const matchesNone = (pattern: string): boolean =>
    pattern !== UNTRACED &&
    !sources.some((source) => isAccepted({ sources: [source] }, [pattern], patterns));
  const recipients = Object.entries(models)
    .filter(([name]) => policy.models?.includes(name) ?? true)
    .map(([name, { recipient = name }]) => recipient);
  const isUnreadable = (label?: Label): boolean =>
    !!label && recipients.length > 0 && !recipients.some((each) => mayRelease(label, [each]));
  if (isUnreadable(userMessages)) yield "lets no model read user messages";

  for (const [tool, { accepts, returns, handle, steering = {} }] of Object.entries(tools)) {
    const isSelfLabelled = assignsLabels(policy) && !requireLabels && accepts !== "any";
    for (const source of isSelfLabelled ? accepts.filter(matchesNone) : []) {
      yield `accepts ${source} for ${tool}, but no returns or userMessages gives such a source`;
    }
    for (const [argument, { from = [] }] of Object.entries(steering)) {
      for (const source of from.filter(matchesNone)) {
        yield `takes ${argument} of ${tool} from ${source}, but no returns or userMessages gives such a source`;
      }
    }
    if (labelsIn(returns).some(isUnreadable) && handle === undefined) {
      yield `lets no model read the results of ${tool}; add a model's recipient to their readers`;
    }
  }
}

function* endorsementProblems(policy: Policy, { policies }: Config): Generator<string> {
  const all = Object.values(policies);
  const fields = all
    .flatMap(({ reader }) => reader.endorsed ?? [])
    .flatMap(({ schema }) => Object.keys(Object(schema.properties)));
  for (const [tool, rule] of Object.entries(policy.tools ?? {})) {
    if (rule.steering && rule.arguments === undefined) {
      yield `has steering for ${tool} but no arguments, so a call may add one that steers too`;
    }
    for (const [argument, { values, reader }] of Object.entries(rule.steering ?? {})) {
      if (reader && !fields.includes(reader)) {
        yield `takes ${argument} of ${tool} from a reader's ${reader}, which no endorsed schema has`;
      } else if (!values && !reader && !assignsLabels(policy)) {
        yield `assigns no labels, so no text can vouch for ${argument} of ${tool}`;
      }
    }
  }
  for (const tool of policy.reader.endorsed?.flatMap(({ tools }) => tools) ?? []) {
    if (!isPattern(tool) && all.some((other) => findTool(other, tool))) continue;
    yield `endorses answers for ${tool}, which is not the exact name of a tool that a policy lists`;
  }
}
