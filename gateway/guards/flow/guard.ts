import { isJsonObject, parseJson } from "../../../proto/support/json.ts";
import { GatewayError, unsupported } from "../../core/errors.ts";
import type { EventStream } from "../../core/events.ts";
import type { RequestHeaders } from "../../core/headers.ts";
import type { InferenceRequest } from "../../core/request.ts";
import type { WholeCall } from "../../core/tool-calls.ts";
import { type Caller, isReader, type ToolRules } from "../../identity/caller.ts";
import type { LeasedState } from "../../state/leased-state.ts";
import type { Revocations } from "../../state/revocations.ts";
import { digestsOfAnswer, type Endorsements } from "../endorsement/endorsements.ts";
import type { CallVerdict } from "../labels/call-verdict.ts";
import { join, type Label, UNRESTRICTED } from "../labels/label.ts";
import { mayRelease } from "../labels/release-check.ts";
import { assignsAnyLabels, onlyObserves, worstLabelOf } from "../labels/rule-lookup.ts";
import type { Contract } from "../reader/contract.ts";
import type { Past } from "../sessions/past.ts";
import type { Session, SessionLabels } from "../sessions/session-labels.ts";
import { type SessionName, sessionNameOf } from "../sessions/session-name.ts";
import { Conversation } from "./conversation.ts";
import type { DispatchLink } from "./dispatch-link.ts";
import { type JudgedCall, judgeProposal, type ProposalContext } from "./proposal.ts";
import { type Refusal, refusal, standingRuleOf } from "./standing-rules.ts";
import type { ReplyLabel } from "./wire.ts";

const NO_TOOL_RULES: ToolRules = { policies: [], granted: undefined };

export interface FlowParts {
  readonly state: Pick<LeasedState, "current">;
  readonly sessions: SessionLabels;
  readonly endorsements: Endorsements;
  readonly dispatch: DispatchLink | undefined;
}

export interface GuardedRequest {
  readonly request: InferenceRequest;
  readonly caller: Caller;
  /** As its runtime has sent it. */
  readonly label: Label | undefined;
  readonly headers: RequestHeaders;
  /** Its tokens are only to be counted. */
  readonly isCount?: boolean;
}

/** Checks where one request's data may go: first its prompt, then each call that the model proposes. */
export class FlowGuard {
  // These four are for the decision log.
  readonly verdicts: CallVerdict[] = [];
  session: Session | undefined;
  /** The rule that would have refused the request, had its policy been enforced. */
  observed: string | undefined;
  retries = 0;

  readonly caller: Caller;
  readonly #given: GuardedRequest;
  readonly #rules: ToolRules;
  readonly #parts: FlowParts;
  /** Only where the policy assigns labels. */
  readonly #conversation: Conversation | undefined;
  #label: Label | undefined;

  /** Nothing for a request that has no labels, under a policy that says nothing of them. */
  static for(given: GuardedRequest, parts: FlowParts): FlowGuard | undefined {
    const { tools, policy } = given.caller;
    const isNeeded = given.label || tools || policy.requireLabels || policy.reader.endorsed;
    return isNeeded ? new FlowGuard(given, parts) : undefined;
  }

  private constructor(given: GuardedRequest, parts: FlowParts) {
    const { request, caller, label, headers } = given;
    this.caller = caller;
    this.#given = given;
    this.#rules = caller.tools ?? NO_TOOL_RULES;
    this.#parts = parts;
    this.#label = label;
    if (!assignsAnyLabels(this.#rules)) return;
    this.#conversation = new Conversation(request, headers, this.#rules, parts.dispatch);
    this.#label = join(label ?? UNRESTRICTED, this.#conversation.label);
  }

  get label(): ReplyLabel | undefined {
    const label = this.#label;
    return label && isReader(this.caller) ? { ...label, kind: "document_claim" } : label;
  }

  /** Rejects unless the prompt may go to `recipient`. */
  async checkPrompt(recipient: string, revocations: Revocations | undefined): Promise<void> {
    const { label: sent, request, isCount } = this.#given;
    const { requireLabels, flowMode } = this.caller.policy;
    const isObserved = flowMode === "observe";
    if (sent === undefined && requireLabels) this.#refuse("labels_required", isObserved);
    if (sent && !mayRelease(sent, [recipient])) this.#refuse("release", isObserved);

    if (this.#conversation && this.#label) {
      const stored = isCount
        ? await this.#parts.sessions.peek(this.#name)
        : await this.#tighten(this.#label, this.#conversation.past);
      this.#label = join(this.#label, stored);
    }
    if (this.#label && !mayRelease(this.#label, [recipient])) {
      this.#refuse("release", isObserved || onlyObserves(this.#rules));
    }
    this.#refuseIfRetracted(revocations);
    const { input, topLogprobs } = request;
    const mayCall = input.kind === "chat" && input.tools.length > 0;
    if (topLogprobs !== undefined && mayCall && !isObserved) {
      throw unsupported("logprobs", "would spell out tool calls before they are checked");
    }
  }

  /** Resolves once the session has the label of every result that the admitted calls will bring. */
  async judge(calls: readonly WholeCall[]): Promise<JudgedCall[]> {
    if (calls.length === 0) return [];
    const judged: JudgedCall[] = [];
    // Another request of the session may have tightened it meanwhile.
    const stored = await this.#tighten(UNRESTRICTED, "some").catch(ruleOf);
    if (typeof stored !== "string") this.#label &&= join(this.#label, stored);
    const { input } = this.#given.request;
    const context: ProposalContext = {
      tenant: this.caller.identity.tenant,
      rules: this.#rules,
      label: this.#label,
      offered: new Set(input.kind === "chat" ? input.tools.map(({ name }) => name) : []),
      conversation: this.#conversation,
      revocations: await this.#parts.state.current(),
      fault: typeof stored === "string" ? stored : undefined,
      endorsements: this.#parts.endorsements,
      dispatch: this.#parts.dispatch,
      sessionName: () => this.#name,
    };
    for (const call of calls) judged.push(await judgeProposal(call, context));

    // A result may reach the model inside a summary, where no request shows it as one.
    const coming = judged.flatMap((each) => each.coming ?? []);
    const next = coming.length > 0 && (await this.#tighten(join(...coming), "some").catch(ruleOf));
    const final = judged.map((each) =>
      typeof next === "string"
        ? { ...each, verdict: { ...each.verdict, rule: each.verdict.rule ?? next } }
        : each,
    );
    for (const { verdict } of final) this.verdicts.push(verdict);
    return final;
  }

  /** A reader's one tool is its schema, and is sent nowhere. Its object has been held, like a call. */
  async *readerEvents(events: EventStream, { endorsedTools }: Contract): EventStream {
    for await (const event of events) {
      if (event.kind === "finish") {
        yield { ...event, flow: { label: this.label, rejected: [] } };
        continue;
      }
      this.#refuseIfRetracted(await this.#parts.state.current());
      const answer = endorsedTools.length > 0 && parseJson(event.text);
      if (isJsonObject(answer)) {
        const label = this.#label ?? UNRESTRICTED;
        await this.#parts.endorsements.add(this.#name, {
          tools: endorsedTools,
          digests: digestsOfAnswer(answer),
          label,
        });
      }
      yield event;
    }
  }

  get #name(): SessionName {
    return this.session ?? sessionNameOf(this.caller, this.#given.headers);
  }

  /** Resolves with the session's label, once that has taken in `label`. */
  async #tighten(label: Label, past: Past): Promise<Label> {
    if (this.#conversation === undefined) return UNRESTRICTED;
    const step = { label, past, worstLabel: () => worstLabelOf(this.#rules) };
    try {
      this.session = await this.#parts.sessions.tighten(this.#name, step);
      await this.#parts.dispatch?.noteSession(this.session);
      return this.session.label;
    } catch (error) {
      if (!(error instanceof GatewayError && onlyObserves(this.#rules))) throw error;
      this.observed ??= error.rule;
      return UNRESTRICTED;
    }
  }

  #refuse(rule: Refusal, isObserved: boolean): void {
    if (!isObserved) throw refusal(rule);
    this.observed ??= rule;
  }

  #refuseIfRetracted(revocations: Revocations | undefined): void {
    const rule = standingRuleOf(this.#label, this.caller.identity.tenant, revocations);
    if (rule !== undefined) throw refusal(rule);
  }
}

/** Text has already left, so a failure of the store rejects the calls and not the reply. */
function ruleOf(error: unknown): string {
  if (error instanceof GatewayError) return error.rule ?? error.code;
  throw error;
}
