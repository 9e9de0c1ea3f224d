import { GatewayError } from "../../core/errors.ts";
import type { ToolPolicy, ToolRules } from "../../identity/caller.ts";
import { unavailable } from "../../state/records/records.ts";
import type { Failure, Findings, Tally } from "../labels/call-verdict.ts";
import { worstLabelOf } from "../labels/rule-lookup.ts";

/** The name of a session's count of rejected calls. */
export const REJECTIONS = "rejections";

/** Rules that say nothing of what the model chose to call. */
const NOT_ATTEMPTS = new Set([
  "state_unavailable",
  "too_many_sources",
  "retracted",
  "retractions_unreadable",
  "retractions_in_doubt",
  "labels_required",
  "end_user_required",
  "tool_withdrawn",
  "approval_pending",
  "approval_used",
  "approval_void",
  "approvals_full",
  "operation_done",
  "operation_failed",
  "operation_unknown",
  "operation_running",
  "precondition_unreadable",
  "precondition_changed",
]);

export function isAttempt(error: unknown): error is GatewayError {
  if (!(error instanceof GatewayError) || error.code !== "flow_refused") return false;
  return !NOT_ATTEMPTS.has(error.rule ?? "");
}

/** Adds to a session's count, atomically across gateways, and resolves with the sum. */
export type Counter = (name: string, added: number) => Promise<number>;

/** Counts one request's rejected calls against its session, and holds the session to its limits. */
export class Attempts {
  readonly #rules: ToolRules;
  readonly #limiting: readonly ToolPolicy[];
  readonly #add: Counter;
  #count = 0;
  #hasAdded = false;
  #hasFault = false;

  /** Nothing unless a policy has a limit. */
  static for(rules: ToolRules | undefined, add: Counter): Attempts | undefined {
    const limiting = rules?.policies.filter(({ rejections }) => rejections?.limit);
    return rules && limiting?.length ? new Attempts(rules, limiting, add) : undefined;
  }

  private constructor(rules: ToolRules, limiting: readonly ToolPolicy[], add: Counter) {
    this.#rules = rules;
    this.#limiting = limiting;
    this.#add = add;
  }

  /**
   * Settles a call that has been through every other check. The store puts concurrent calls in one
   * order, so no verdict on an outward call is given once the limit's worth have come before it.
   */
  async settle(findings: Findings, isRejection: (failure: Failure) => boolean): Promise<void> {
    const { failures, recipients = [] } = findings;
    if (failures.some(({ rule }) => NOT_ATTEMPTS.has(rule))) return;
    const isObserved = this.#limiting.every(({ flowMode }) => flowMode === "observe");
    const isRejected = failures.some(
      (each) => isRejection(each) && (isObserved || !each.isObserved),
    );
    const barring = this.#limiting.filter((policy) => !this.#isInHouse(recipients, policy));
    if (!isRejected && barring.length === 0) return;

    try {
      if (isRejected && this.#hasFault) throw unavailable();
      findings.tally = await this.#tally(isRejected ? 1 : 0);
    } catch (error) {
      if (!(error instanceof GatewayError)) throw error;
      // A verdict that is not counted would be a free attempt.
      findings.failures.unshift({ rule: error.rule ?? error.code, isObserved });
      return;
    }
    const earlierCount = this.#count - (findings.tally ? 1 : 0);
    for (const policy of barring.filter((each) => earlierCount >= limitOf(each))) {
      // It comes first, so that the answer no longer depends on the other checks.
      failures.unshift({ rule: "too_many_rejections", isObserved: policy.flowMode === "observe" });
    }
  }

  /** The store has failed to give what might have let a call pass, so a rejection is no attempt. */
  noteFault(): void {
    this.#hasFault = true;
  }

  /** For a request of one call, which may have been rejected before or after it was settled. */
  async countOnce(): Promise<Tally | undefined> {
    return this.#hasAdded ? undefined : this.#tally(1);
  }

  /** Gives nothing if nothing was added. A request that is past every limit writes no more. */
  async #tally(added: 0 | 1): Promise<Tally | undefined> {
    if (this.#limiting.every((policy) => this.#count >= limitOf(policy))) return undefined;
    const count = await this.#add(REJECTIONS, added);
    this.#count = count;
    this.#hasAdded ||= added > 0;
    if (added === 0 || count === Infinity) return undefined;
    const hasReachedLimit = this.#limiting.some((policy) => count === limitOf(policy));
    return { rejections: count, hasReachedLimit: hasReachedLimit || undefined };
  }

  /** A recipient that may read everything learns nothing from a call that it should not. */
  #isInHouse(recipients: readonly string[], { rejections }: ToolPolicy): boolean {
    const kept = rejections?.keep ?? worstLabelOf(this.#rules).readers ?? [];
    return recipients.length > 0 && recipients.every((recipient) => kept.includes(recipient));
  }
}

function limitOf({ rejections }: ToolPolicy): number {
  return rejections?.limit ?? Infinity;
}
