import { html } from "../../../proto/report/html.ts";
import { withHiddenEscaped } from "../../../proto/report/printable.ts";
import { formatTime, notice, type View } from "../../pipeline/pages/layout.ts";
import type { Fate } from "./approvals.ts";

const REFRESH_SECONDS = 3;

type Telling = [style: "bounded" | "inconclusive" | "leak", headline: string, detail: string];

export interface OutcomeFacts {
  readonly id: string;
  /** Absent if the call is no longer on record, or is not the reader's to decide. */
  readonly call: (Fate & { readonly tool: string }) | undefined;
  /** The reader's click found the call no longer waiting. */
  readonly wasLate: boolean;
  /** Why its server is down now, if it is. */
  readonly outage: string | undefined;
}

/** What became of one held call. It reloads itself until that is final. */
export function outcomePage({ id, call, wasLate, outage }: OutcomeFacts): View {
  const [style, headline, detail] = tellingOf(call);
  const isOpen = call?.state === "approved" || (call?.state === "used" && !call.outcome);
  const decider = call?.approver && withHiddenEscaped(call.approver.user);
  const facts = [
    ["Tool", call && withHiddenEscaped(call.tool)],
    ["Decided", call?.decidedAtMs && `by ${decider}, at ${formatTime(call.decidedAtMs)}`],
    ["Id", id],
  ].map(([title, text]) => text && html`<dt>${title}</dt><dd>${text}</dd>`);
  const body = html`${notice(style, html`<strong>${headline}</strong><br>${detail}`)}
    ${outage && notice("leak", `Its tool server is down: ${outage}. Tell the operator.`)}
    ${wasLate && html`<p>The call was no longer waiting, so your last click changed nothing.</p>`}
    <dl class="facts">${facts}</dl>
    <p><a href="/approvals">Back to the waiting calls</a></p>`;
  return {
    title: "What became of the call",
    body,
    refreshSeconds: isOpen ? REFRESH_SECONDS : undefined,
  };
}

function tellingOf(call: Fate | undefined): Telling {
  switch (call?.state) {
    case undefined:
      return [
        "inconclusive",
        "No longer on record",
        "It has expired or changed, or is not yours to decide. An approval cannot send it now. The decision log says whether it ran earlier.",
      ];
    case "pending":
      return ["inconclusive", "Not decided", "It is still waiting."];
    case "denied":
      return ["bounded", "Denied", "The call was not sent."];
    case "approved":
      return [
        "inconclusive",
        "Approved, and not yet sent",
        `It is sent once, if the agent is waiting or asks again by ${formatTime(call.expiresAtMs)}.`,
      ];
    case "used":
      return tellingOfUse(call.outcome);
  }
}

function tellingOfUse(outcome: Fate["outcome"]): Telling {
  const reason = outcome?.reason ? `: ${outcome.reason}` : "";
  switch (outcome?.kind) {
    case undefined:
      return ["inconclusive", "Approved, and being sent", "No answer has been recorded yet."];
    case "done":
      return ["bounded", "Approved, and done", "The call ran once, and the tool reported success."];
    case "failed":
      return [
        "leak",
        "Approved, but it failed",
        `The tool or its server reported a failure${reason}.`,
      ];
    case "unknown":
      return [
        "leak",
        "Sent, with no answer",
        `It may have taken effect, so check before approving it again${reason}.`,
      ];
    case "notSent":
      return [
        "leak",
        "Approved, but not sent",
        `It was stopped${reason}. If the agent asks again, it needs a new approval.`,
      ];
  }
}
