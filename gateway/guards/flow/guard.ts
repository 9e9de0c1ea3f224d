import { isJsonObject, parseJson } from "../../../proto/support/json.ts";
import { GatewayError, unsupported } from "../../core/errors.ts";
import type { EventStream } from "../../core/events.ts";
import type { RequestHeaders } from "../../core/headers.ts";
import type { InferenceRequest } from "../../core/request.ts";
import type { WholeCall } from "../../core/tool-calls.ts";
import { type Caller, isReader, type ToolRules } from "../../identity/caller.ts";
import type { LeasedState } from "../../state/leased-state.ts";
import type { Revocations } from "../../state/revocations.ts";
import { UNKNOWN_AUTHORS } from "../endorsement/authorship.ts";
import { digestsOfAnswer, type Endorsements } from "../endorsement/endorsements.ts";
import type { VouchingText } from "../endorsement/labelled-text.ts";
import { notedEvents } from "../endorsement/noted-reply.ts";
import { letsUserTurnsVouch } from "../endorsement/steering.ts";
import type { CallVerdict, Failure } from "../labels/call-verdict.ts";
import { covers, join, type Label, UNRESTRICTED } from "../labels/label.ts";
import { mayRelease } from "../labels/release-check.ts";
import { assignsAnyLabels, onlyObserves } from "../labels/rule-lookup.ts";
import { InertReply } from "../links/inert-reply.ts";
import { linkRulesOf } from "../links/link-rules.ts";
import type { Contract } from "../reader/contract.ts";
import { StoreFlow, type StoreParts } from "../resources/store-flow.ts";
import { Attempts } from "../sessions/attempts.ts";
import { type Past, pastOf } from "../sessions/past.ts";
import type { Session } from "../sessions/session-labels.ts";
import { isFromSubAgent, type SessionName, sessionNameOf } from "../sessions/session-name.ts";
import { type KnownCallers, worstSessionLabel } from "../sessions/worst-label.ts";
import { Conversation } from "./conversation.ts";
import { GuardedSession, type SessionParts } from "./guarded-session.ts";
import { type JudgedCall, judgeProposal, type ProposalContext } from "./proposal.ts";
import { type Refusal, refusal, standingRuleOf } from "./standing-rules.ts";
import type { ReplyLabel } from "./wire.ts";

const NO_TOOL_RULES: ToolRules = { policies: [], granted: undefined };

export interface FlowParts extends SessionParts {
  readonly state: Pick<LeasedState, "current">;
  readonly stores: StoreParts;
  readonly endorsements: Endorsements;
  /** A reload replaces it. */
  readonly keyring: KnownCallers;
}

export interface GuardedRequest {
  readonly request: InferenceRequest;
  readonly caller: Caller;
  /** As its runtime has sent it. */
  readonly label: Label | undefined;
  /** Its runtime says so. That counts only if the session has no record. */
  readonly isNewSession?: boolean;
  /** Of the stored turns that it refers to. */
  readonly recalled?: Label;
  readonly headers: RequestHeaders;
  /** Its tokens are only to be counted. */
  readonly isCount?: boolean;
  readonly isStreamed?: boolean;
}

/** Checks where one request's data may go: first its prompt, then each call and link in the reply. */
export class FlowGuard {
  // These three and `session` are for the decision log.
  readonly verdicts: CallVerdict[] = [];
  /** The rule that would have refused the request, had its policy been enforced. */
  observed: string | undefined;
  retries = 0;

  readonly caller: Caller;
  readonly #given: GuardedRequest;
  readonly #rules: ToolRules;
  /** Those of all its user's keys, if any of them uses labels. */
  readonly #userRules: ToolRules | undefined;
  readonly #parts: FlowParts;
  /** Only where a session's label binds the request. */
  readonly #session: GuardedSession | undefined;
  /** The rules that label its tools' results, and what they make of its messages. */
  readonly #labelling: ToolRules | undefined;
  readonly #conversation: Conversation | undefined;
  readonly #stores: StoreFlow | undefined;
  #label: Label | undefined;
  /** The rule of a fault that was only observed, and may have left the label too loose. */
  #observedFault: string | undefined;
  #inertReply: InertReply | undefined;

  /** Nothing for a request that has no labels, and that no policy of its user's bears on. */
  static for(given: GuardedRequest, parts: FlowParts): FlowGuard | undefined {
    const { tools, policy } = given.caller;
    const userRules = parts.keyring.userRules.of(given.caller);
    if (given.label || given.recalled || tools || policy.requireLabels || policy.reader.endorsed) {
      return new FlowGuard(given, userRules, parts);
    }
    if (userRules === undefined) return undefined;
    const guard = new FlowGuard(given, userRules, parts);
    return guard.#session || letsUserTurnsVouch(userRules) ? guard : undefined;
  }

  private constructor(given: GuardedRequest, userRules: ToolRules | undefined, parts: FlowParts) {
    const { request, caller, label, headers } = given;
    const rules = caller.tools ?? NO_TOOL_RULES;
    this.caller = caller;
    this.#given = given;
    this.#rules = rules;
    this.#userRules = userRules;
    this.#parts = parts;
    this.#label = label;
    if (given.recalled) this.#joinLabel(given.recalled);
    if (userRules === undefined) return;

    // With no name, a session is all that one key does, and no other key can be in it.
    const name = this.#name;
    if (name.from === "key" && !assignsAnyLabels(rules)) return;
    this.#labelling = [rules, userRules].find(assignsAnyLabels);
    const isLabelled = this.#labelling !== undefined;
    const worstLabel = (): Label => worstSessionLabel(caller, parts.keyring);
    this.#session = new GuardedSession({ name, isLabelled, worstLabel }, parts);
    if (!isLabelled) return;
    const labelling = { rules, userRules, sent: label };
    this.#conversation = new Conversation(request, headers, labelling, parts.broker);
    this.#stores = StoreFlow.for(caller, parts.keyring, parts.stores);
    if (this.#labelling === rules) this.#label ??= UNRESTRICTED;
    this.#joinLabel(this.#conversation.label);
  }

  get label(): ReplyLabel | undefined {
    const label = this.#label;
    return label && isReader(this.caller) ? { ...label, kind: "document_claim" } : label;
  }

  get session(): Session | undefined {
    return this.#session?.stored;
  }

  get links(): InertReply["count"] {
    return this.#inertReply?.count;
  }

  /** Rejects unless the prompt may go to `recipient`. */
  async checkPrompt(recipient: string, revocations: Revocations | undefined): Promise<void> {
    const { label: sent, request, isCount } = this.#given;
    const { requireLabels, flowMode } = this.caller.policy;
    const isObserved = flowMode === "observe";
    if (sent === undefined && requireLabels) this.#refuse("labels_required", isObserved);
    if (sent && !mayRelease(sent, [recipient])) this.#refuse("release", isObserved);

    if (this.#stores) await this.#orObserved(this.#followWrites(this.#stores));
    this.#joinLabel(await this.#tighten(this.#label ?? UNRESTRICTED, this.#past, isCount));
    if (this.#label && !mayRelease(this.#label, [recipient])) {
      this.#refuse("release", this.#onlyObserves);
    }
    this.#refuseIfRetracted(revocations);
    const { input, topLogprobs } = request;
    const mayCall = input.kind === "chat" && input.tools.length > 0;
    const checksCalls = this.#label !== undefined || this.caller.tools !== undefined;
    if (topLogprobs !== undefined && mayCall && checksCalls && !isObserved) {
      throw unsupported("logprobs", "would spell out tool calls before they are checked");
    }
  }

  /** Whether links in the reply will be made inert. Its tokens would spell them out. */
  get changesLinks(): boolean {
    return this.#label?.readers !== undefined && !this.#onlyObserves;
  }

  /** Resolves once the session has the label of every result that the admitted calls will bring. */
  async judge(calls: readonly WholeCall[]): Promise<JudgedCall[]> {
    if (calls.length === 0) return [];
    const judged: JudgedCall[] = [];
    // Another request of the session may have tightened it meanwhile.
    const stored = await this.#tighten(UNRESTRICTED, "some").catch(ruleOf);
    if (typeof stored !== "string") this.#joinLabel(stored);
    let vouching: Promise<VouchingText | undefined> | undefined;
    const { input } = this.#given.request;
    const session = this.#session;
    const attempts =
      session && Attempts.for(this.#rules, (name, added) => session.count(name, added));
    const context: ProposalContext = {
      tenant: this.caller.identity.tenant,
      rules: this.#rules,
      label: this.#label,
      offered: new Set(input.kind === "chat" ? input.tools.map(({ name }) => name) : []),
      labelling: this.#labelling,
      unlisted: this.#unlistedFailure(),
      revocations: await this.#parts.state.current(),
      fault: typeof stored === "string" ? stored : undefined,
      observedFault: this.#observedFault,
      endorsements: this.#parts.endorsements,
      dispatch: this.#parts.broker,
      stores: this.#stores,
      attempts,
      sessionName: () => this.#name,
      vouchingText: () => {
        vouching ??= this.#vouchingText(attempts);
        return vouching;
      },
    };
    for (const call of calls) judged.push(await judgeProposal(call, context));

    // A result may reach the model inside a summary, where no request shows it as one.
    const coming = judged.flatMap((each) => each.coming ?? []);
    const next =
      this.#labelling &&
      coming.length > 0 &&
      (await this.#tighten(join(...coming), "some").catch(ruleOf));
    const final = judged.map((each) =>
      typeof next === "string"
        ? { ...each, verdict: { ...each.verdict, rule: each.verdict.rule ?? next } }
        : each,
    );
    for (const { verdict } of final) this.verdicts.push(verdict);
    return final;
  }

  /** A reader's one tool is its schema, and is sent nowhere. Its object has been held, like a call. */
  readerEvents(events: EventStream, contract: Contract): EventStream {
    return this.noted(this.withInertLinks(this.#endorsed(events, contract)));
  }

  async *#endorsed(events: EventStream, { endorsedTools }: Contract): EventStream {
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

  /** For each generation, before its calls are held, so that no text waits for them. */
  withInertLinks(events: EventStream): EventStream {
    const label = this.#label;
    if (label?.readers === undefined) return events;
    this.#inertReply ??= new InertReply({
      rules: linkRulesOf(label, this.#rules, this.#userRules),
      input: this.#given.request.input,
      isReader: isReader(this.caller),
      isObserved: !this.changesLinks,
    });
    return this.#inertReply.events(events);
  }

  /** The last step of any reply. What one of a user's keys is told may come back in another's user turn. */
  noted(events: EventStream): EventStream {
    const { request, isStreamed = false } = this.#given;
    const userRules = this.#userRules;
    if (request.pooling || userRules === undefined || !letsUserTurnsVouch(userRules)) return events;
    let turns = this.#conversation?.newTurns;
    return notedEvents(events, isStreamed, async (pieces) => {
      await this.#orObserved(this.#parts.endorsements.authorship.note(this.#name, turns, pieces));
      turns = undefined;
    });
  }

  async #followWrites(stores: StoreFlow): Promise<void> {
    await this.#conversation?.followWrites(stores);
    this.#joinLabel(this.#conversation?.label ?? UNRESTRICTED);
    this.#joinLabel(await stores.settleOpen(this.#name));
  }

  async #vouchingText(attempts: Attempts | undefined): Promise<VouchingText | undefined> {
    const conversation = this.#conversation;
    if (conversation === undefined || this.#labelling !== this.#rules) return undefined;
    if (!conversation.hasUserLabel) return conversation.textBy(UNKNOWN_AUTHORS);
    const authors = this.#parts.endorsements.authorship.authorsFor(this.#name);
    return conversation.textBy(
      (await authors.catch(() => attempts?.noteFault())) ?? UNKNOWN_AUTHORS,
    );
  }

  /** With no table of tools, nothing says whom a call would reach. */
  #unlistedFailure(): Failure | undefined {
    const isBound = this.#session !== undefined || this.caller.policy.requireLabels;
    const hasTable = this.#rules.policies.some(({ tools }) => tools);
    if (!isBound || hasTable || this.#label?.readers === undefined) return undefined;
    return { rule: "unresolved_recipient", isObserved: this.#onlyObserves };
  }

  get #past(): Past {
    // Labels that only a runtime sends cannot be made good after a loss, so its past is not asked.
    if (this.#conversation === undefined) return "imported";
    const { request, headers, isNewSession } = this.#given;
    if (!isNewSession || request.input.kind !== "chat") return this.#conversation.past;
    return pastOf(request.input.messages, isFromSubAgent(headers), true);
  }

  get #name(): SessionName {
    const { request, headers } = this.#given;
    return this.#session?.name ?? sessionNameOf(this.caller, headers, request.narrowing.endUsers);
  }

  /** A key with no rules of its own is not held to those that its user's other keys only try out. */
  get #onlyObserves(): boolean {
    const { tools, policy } = this.caller;
    const { label, recalled } = this.#given;
    const hasOwnRules = tools !== undefined || policy.requireLabels || label || recalled;
    const rules = hasOwnRules ? this.#rules : (this.#userRules ?? NO_TOOL_RULES);
    return policy.flowMode === "observe" || onlyObserves(rules);
  }

  /** A request that has seen nothing labelled stays unlabelled. */
  #joinLabel(label: Label): void {
    if (this.#label === undefined && covers(UNRESTRICTED, label)) return;
    this.#label = join(this.#label ?? UNRESTRICTED, label);
  }

  /** Resolves with the session's label, once `label` is joined to it. */
  async #tighten(label: Label, past: Past, isCount = false): Promise<Label> {
    const stored = this.#session?.tighten(label, past, isCount);
    return (stored && (await this.#orObserved(stored))) ?? UNRESTRICTED;
  }

  /** A policy that only observes stops no request for a fault of the store. */
  async #orObserved<Result>(work: Promise<Result>): Promise<Result | undefined> {
    try {
      return await work;
    } catch (error) {
      if (!(error instanceof GatewayError && this.#onlyObserves)) throw error;
      this.observed ??= error.rule;
      this.#observedFault ??= ruleOf(error);
      return undefined;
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
