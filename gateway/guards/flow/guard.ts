import { GatewayError, unsupported } from "../../core/errors.ts";
import {
  type EventStream,
  type FinishEvent,
  type GenerationEvent,
  isCutOff,
} from "../../core/events.ts";
import type { InferenceRequest } from "../../core/request.ts";
import { CallAssembler, type WholeCall } from "../../core/tool-calls.ts";
import { type Caller, isReader } from "../../identity/caller.ts";
import type { HeldReply } from "../../limits/held-reply.ts";
import type { LeasedState } from "../../state/leased-state.ts";
import { isRetracted } from "../../state/retractions.ts";
import type { Revocations } from "../../state/revocations.ts";
import { type CallVerdict, judgeCall } from "../labels/call-verdict.ts";
import { type Label, UNRESTRICTED } from "../labels/label.ts";
import { failedCheck } from "../labels/release-check.ts";
import type { ReplyLabel } from "./wire.ts";

const NO_TOOL_RULES = { tables: [], granted: undefined };
const REJECTED = "rejected_before_dispatch";

const REFUSALS = {
  labels_required: "This policy needs labels, in kvfence.labels or the Kvfence-Labels header.",
  release: "This model is not among the readers of everything in the request.",
  retracted: "A source of this request has been retracted.",
  retractions_unreadable: "Retractions cannot be read now, so labelled requests are refused.",
  retractions_in_doubt:
    "Retractions may have been lost, so labelled requests are refused until the operator has run " +
    "kvfence retract --acknowledge.",
} as const;

type Refusal = keyof typeof REFUSALS;

/** Checks where one request's data may go: first its prompt, then each call that the model proposes. */
export class FlowGuard {
  /** For the decision log. */
  readonly verdicts: CallVerdict[] = [];
  readonly label: ReplyLabel | undefined;
  readonly #caller: Caller;
  readonly #state: Pick<LeasedState, "current">;

  /** Nothing for a request that has no labels, under a policy that says nothing of them. */
  static for(
    label: Label | undefined,
    caller: Caller,
    state: Pick<LeasedState, "current">,
  ): FlowGuard | undefined {
    const isNeeded =
      label !== undefined || caller.tools !== undefined || caller.policy.requireLabels;
    return isNeeded ? new FlowGuard(label, caller, state) : undefined;
  }

  private constructor(
    label: Label | undefined,
    caller: Caller,
    state: Pick<LeasedState, "current">,
  ) {
    this.label = label && isReader(caller) ? { ...label, kind: "document_claim" } : label;
    this.#caller = caller;
    this.#state = state;
  }

  /** Throws unless the prompt may go to `recipient`. */
  checkPrompt(
    request: InferenceRequest,
    recipient: string,
    revocations: Revocations | undefined,
  ): void {
    const { label } = this;
    if (label === undefined && this.#caller.policy.requireLabels) throw refusal("labels_required");
    if (label && failedCheck(label, { recipients: [recipient], accepts: "any" })) {
      throw refusal("release");
    }
    this.#refuseIfRetracted(revocations);
    const { input, topLogprobs } = request;
    if (topLogprobs !== undefined && input.kind === "chat" && input.tools.length > 0) {
      throw unsupported("logprobs", "would spell out tool calls before they are checked");
    }
  }

  /** Text passes at once. An engine may add to any call until the reply ends, so calls wait for that. */
  async *plannerEvents(events: EventStream, size: HeldReply): EventStream {
    const held = new CallAssembler();
    for await (const event of events) {
      if (event.kind === "toolCall") {
        size.count(event);
        held.add(event);
      } else if (event.kind === "finish") {
        yield* await this.#ending(held.wholeAt(event), event);
      } else {
        yield event;
      }
    }
  }

  /** A reader's one tool is its schema, and is sent nowhere. Its object has been held, like a call. */
  async *readerEvents(events: EventStream): EventStream {
    for await (const event of events) {
      if (event.kind !== "finish") this.#refuseIfRetracted(await this.#state.current());
      yield event.kind === "finish"
        ? { ...event, flow: { label: this.label, rejected: [] } }
        : event;
    }
  }

  async #ending(calls: readonly WholeCall[], finish: FinishEvent): Promise<GenerationEvent[]> {
    const standingRule = calls.length > 0 ? this.#ruleFrom(await this.#state.current()) : undefined;
    const events: GenerationEvent[] = [];
    const rejected: object[] = [];
    let index = 0;
    for (const call of calls) {
      const own = judgeCall(call, this.label ?? UNRESTRICTED, this.#caller.tools ?? NO_TOOL_RULES);
      const rule = standingRule ?? own.rule;
      this.verdicts.push({ ...own, rule });
      if (rule === undefined) {
        const { id, name, arguments: text } = call;
        events.push({ kind: "toolCall", index: index++, id, name, text });
      } else {
        events.push({ kind: "refusal", text: JSON.stringify({ status: REJECTED, rule }) });
        rejected.push({ status: REJECTED, rule, tool: own.tool });
      }
    }
    // With no call left, a plain `stop` would look like an answer.
    const isRefused = rejected.length > 0 && index === 0 && !isCutOff(finish);
    const reason = isRefused ? "content_filter" : finish.reason;
    return [...events, { ...finish, reason, flow: { label: this.label, rejected } }];
  }

  #refuseIfRetracted(revocations: Revocations | undefined): void {
    const rule = this.#ruleFrom(revocations);
    if (rule !== undefined) throw refusal(rule);
  }

  #ruleFrom(revocations: Revocations | undefined): Refusal | undefined {
    if (this.label === undefined) return undefined;
    if (revocations === undefined) return "retractions_unreadable";
    const { tenant } = this.#caller.identity;
    if (this.label.sources.some((source) => isRetracted(revocations, tenant, source))) {
      return "retracted";
    }
    return revocations.isInDoubt ? "retractions_in_doubt" : undefined;
  }
}

function refusal(rule: Refusal): GatewayError {
  const code = rule.startsWith("retractions_") ? "retractions_unknown" : "flow_refused";
  return new GatewayError(code, `${REFUSALS[rule]} (rule: ${rule})`, { rule });
}
