import type { RequestHeaders } from "../../core/headers.ts";
import { type InferenceRequest, type Message, textOf } from "../../core/request.ts";
import type { ToolRules } from "../../identity/caller.ts";
import { LabelledText } from "../endorsement/labelled-text.ts";
import { type Passage, traceResults } from "../labels/history.ts";
import { join, type Label } from "../labels/label.ts";
import { resultLabelOf, userLabelOf } from "../labels/rule-lookup.ts";
import { isSummary, type Past, pastOf } from "../sessions/past.ts";
import { isFromSubAgent } from "../sessions/session-name.ts";
import type { DispatchLink } from "./dispatch-link.ts";

/** One request's messages, as a policy that assigns labels sees them. */
export class Conversation {
  readonly label: Label;
  readonly past: Past;
  readonly #messages: readonly Message[];
  readonly #results: readonly Passage[];
  readonly #userLabel: Label | undefined;
  #text: LabelledText | undefined;

  constructor(
    { input }: InferenceRequest,
    headers: RequestHeaders,
    rules: ToolRules,
    dispatch?: DispatchLink,
  ) {
    const isSubAgent = isFromSubAgent(headers);
    const userLabel = userLabelOf(rules);
    this.#messages = input.kind === "chat" ? input.messages : [];
    this.#results = resultsIn(this.#messages, rules, dispatch);
    // A sub-agent's "user" is the model that started it.
    this.#userLabel = isSubAgent ? undefined : userLabel;
    const labels = new Set(this.#results.map(({ label }) => label));
    this.label = join(...labels, ...(userLabel ? [userLabel] : []));
    this.past = pastOf(this.#messages, isSubAgent);
  }

  get text(): LabelledText {
    this.#text ??= new LabelledText([...this.#results, ...this.#usersOwnWords()]);
    return this.#text;
  }

  #usersOwnWords(): Passage[] {
    const label = this.#userLabel;
    if (label === undefined) return [];
    return this.#messages
      .filter((message) => message.role === "user" && !message.relayedFrom && !isSummary(message))
      .map((message) => ({ message, calls: [], label }));
  }
}

/** A handle, or word that a call was not sent, is the gateway's own text and has no label. */
function resultsIn(
  messages: readonly Message[],
  rules: ToolRules,
  dispatch?: DispatchLink,
): Passage[] {
  const results = traceResults(messages, (name) =>
    resultLabelOf(rules, dispatch?.nameOf(name) ?? name),
  );
  if (dispatch === undefined) return results;
  return results.filter(({ message, calls }) => {
    const isDispatched = calls.length > 0 && calls.every(({ name }) => dispatch.nameOf(name));
    return !(isDispatched && dispatch.isNotice(textOf(message)));
  });
}
