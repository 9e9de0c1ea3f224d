import type { RequestHeaders } from "../../core/headers.ts";
import { type InferenceRequest, type Message, textOf } from "../../core/request.ts";
import type { ToolRules } from "../../identity/caller.ts";
import type { Authors, NewTurns } from "../endorsement/authorship.ts";
import { LabelledText } from "../endorsement/labelled-text.ts";
import { listsAccepting } from "../endorsement/steering.ts";
import { type Passage, traceResults } from "../labels/history.ts";
import { join, type Label, UNRESTRICTED } from "../labels/label.ts";
import { assignsAnyLabels, resultLabeller, userLabelOf } from "../labels/rule-lookup.ts";
import type { StoreFlow } from "../resources/store-flow.ts";
import { isSummary, type Past, pastOf } from "../sessions/past.ts";
import { isFromSubAgent } from "../sessions/session-name.ts";
import type { DispatchLink } from "./dispatch-link.ts";

export interface Labelling {
  /** The caller's own. */
  readonly rules: ToolRules;
  /** Those of all its user's keys. They label the results of a caller that assigns no labels itself. */
  readonly userRules: ToolRules;
  /** As its runtime has sent it. */
  readonly sent: Label | undefined;
}

/** One request's messages, as a policy that assigns labels sees them. */
export class Conversation {
  readonly past: Past;
  readonly #messages: readonly Message[];
  #results: readonly Passage[];
  readonly #userLabel: Label | undefined;
  readonly #labelling: Labelling;
  readonly #dispatch: DispatchLink | undefined;

  constructor(
    { input }: InferenceRequest,
    headers: RequestHeaders,
    labelling: Labelling,
    dispatch?: DispatchLink,
  ) {
    const { rules, userRules } = labelling;
    const isSubAgent = isFromSubAgent(headers);
    const userLabel = userLabelOf(rules);
    this.#messages = input.kind === "chat" ? input.messages : [];
    this.#results = resultsIn(
      this.#messages,
      assignsAnyLabels(rules) ? rules : userRules,
      dispatch,
    );
    this.#labelling = labelling;
    this.#dispatch = dispatch;
    // A sub-agent's "user" is the model that started it.
    this.#userLabel = isSubAgent ? undefined : userLabel;
    this.past = pastOf(this.#messages, isSubAgent);
  }

  get label(): Label {
    const labels = new Set(this.#results.map(({ label }) => label));
    return join(...labels, userLabelOf(this.#labelling.rules) ?? UNRESTRICTED);
  }

  /** Gives each result that came from a memory or file the label of what was written there. */
  async followWrites(stores: StoreFlow): Promise<void> {
    const nameOf = (name: string): string => this.#dispatch?.nameOf(name) ?? name;
    this.#results = await stores.relabel(this.#results, nameOf);
  }

  get hasUserLabel(): boolean {
    return this.#userLabel !== undefined;
  }

  /** Nothing if the runtime has labelled them with a source that some steering rule would not take. */
  get newTurns(): NewTurns | undefined {
    const { userRules, sent = UNRESTRICTED } = this.#labelling;
    const label = this.#userLabel;
    if (!label || !listsAccepting(label, userRules).every((accepts) => accepts(sent))) {
      return undefined;
    }
    const turns = this.#userTurns().filter(({ isNew }) => isNew);
    const texts = turns.map(({ message }) => message.ownText ?? textOf(message));
    return { voice: voiceOf(label), texts };
  }

  /** What can vouch for a value. The runtime's labels do not say which turn they are for. */
  textBy(authors: Authors): LabelledText {
    const userLabel = this.#userLabel;
    if (userLabel === undefined || userLabel.sources.length === 0) {
      return new LabelledText(this.#results, this.#dispatch);
    }
    const label = join(userLabel, this.#labelling.sent ?? UNRESTRICTED);
    const turns = this.#userTurns().map(
      ({ message, isNew }): Passage => ({
        message,
        calls: [],
        label,
        isPersons: (value) => authors.isPersons(value, voiceOf(userLabel), isNew),
      }),
    );
    return new LabelledText([...this.#results, ...turns], this.#dispatch);
  }

  /** A turn is new until a gateway has answered it. By then, what was a person's in it is on record. */
  #userTurns(): { message: Message; isNew: boolean }[] {
    const lastReplyAt =
      this.past === "imported"
        ? -1
        : this.#messages.slice(0, -1).findLastIndex(({ role }) => role === "assistant");
    return this.#messages
      .map((message, index) => ({ message, isNew: index > lastReplyAt }))
      .filter(
        ({ message }) => message.role === "user" && !message.relayedFrom && !isSummary(message),
      );
  }
}

function voiceOf({ sources }: Label): string {
  return JSON.stringify(sources.map(({ id }) => id));
}

/** A handle, or word that a call was not sent, is the gateway's own text and has no label. */
function resultsIn(
  messages: readonly Message[],
  rules: ToolRules,
  dispatch?: DispatchLink,
): Passage[] {
  const results = traceResults(messages, (name) =>
    resultLabeller(rules, dispatch?.nameOf(name) ?? name),
  );
  if (dispatch === undefined) return results;
  return results.filter(({ message, calls }) => {
    const isDispatched = calls.length > 0 && calls.every(({ name }) => dispatch.nameOf(name));
    return !(isDispatched && dispatch.isNotice(textOf(message)));
  });
}
