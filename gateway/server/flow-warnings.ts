import type { Config } from "../../proto/config/config.ts";
import { assignsLabels, type Policy } from "../../proto/config/policies.ts";
import { isPattern } from "../../proto/support/name-pattern.ts";
import { type Label, UNTRACED } from "../guards/labels/label.ts";
import { isAccepted, mayRelease } from "../guards/labels/release-check.ts";

/** No API allows these in a tool's name, so whoever wrote them meant a regular expression. */
const NOT_IN_NAMES = /[^\w*.:/-]|\.\*/;

/** Rules that are well formed, and cannot do what their author must have meant. */
export function* flowWarnings(config: Config): Generator<string> {
  for (const [name, policy] of Object.entries(config.policies)) {
    const problems = [...patternProblems(policy), ...labelProblems(policy, config)];
    if (policy.requireLabels && policy.tools === undefined) {
      problems.push("requires labels but lists no tools, so no call is checked against them");
    }
    if (policy.flowMode === "observe") problems.push("has flowMode observe, so it blocks nothing");
    for (const problem of new Set(problems)) yield `the policy ${name} ${problem}`;
  }
}

function* patternProblems({ tools = {}, patterns }: Policy): Generator<string> {
  for (const [tool, { accepts, steering = {} }] of Object.entries(tools)) {
    if (patterns && NOT_IN_NAMES.test(tool)) {
      yield `lists the tool ${tool}, which no name will match: only * is special in a pattern`;
    }
    const froms = Object.values(steering).flatMap(({ from = [] }) => from);
    for (const text of patterns ? [] : [tool, ...[accepts].flat(), ...froms].filter(isPattern)) {
      yield `takes ${text} as a plain name; set patterns: true if it is a pattern`;
    }
  }
}

function* labelProblems(policy: Policy, { models, policies }: Config): Generator<string> {
  const { tools = {}, userMessages, patterns, requireLabels } = policy;
  const labels: Label[] = Object.values(tools).flatMap(({ returns }) => returns ?? []);
  const sources = [...labels, userMessages].flatMap((label) => label?.sources ?? []);
  const matchesNone = (pattern: string): boolean =>
    pattern !== UNTRACED &&
    !sources.some((source) => isAccepted({ sources: [source] }, [pattern], patterns));
  const recipients = Object.entries(models)
    .filter(([name]) => policy.models?.includes(name) ?? true)
    .map(([name, { recipient = name }]) => recipient);
  const endorsed = Object.values(policies).flatMap(({ reader }) => reader.endorsed ?? []);

  for (const [tool, { accepts, returns, steering = {} }] of Object.entries(tools)) {
    const isSelfLabelled = assignsLabels(policy) && !requireLabels && accepts !== "any";
    for (const source of isSelfLabelled ? accepts.filter(matchesNone) : []) {
      yield `accepts ${source} for ${tool}, but no returns or userMessages gives such a source`;
    }
    for (const [argument, { from = [], reader }] of Object.entries(steering)) {
      for (const source of from.filter(matchesNone)) {
        yield `takes ${argument} of ${tool} from ${source}, but no returns or userMessages gives such a source`;
      }
      const hasField = ({ schema }: (typeof endorsed)[number]): boolean =>
        Object.hasOwn(Object(schema.properties), reader ?? "");
      if (reader && !endorsed.some(hasField)) {
        yield `takes ${argument} of ${tool} from a reader's ${reader}, which no endorsed schema has`;
      }
    }
    const isUnreadable = returns && !recipients.some((each) => mayRelease(returns, [each]));
    if (isUnreadable && recipients.length > 0) {
      yield `lets no model read the results of ${tool}; add a model's recipient to their readers`;
    }
  }
}
