import type { RejectionDetail } from "../../../proto/config/rejections.ts";
import {
  type EventStream,
  type FinishEvent,
  type GenerationEvent,
  isCutOff,
  type Usage,
} from "../../core/events.ts";
import { type ChatInput, type Message, textOf } from "../../core/request.ts";
import { CallAssembler } from "../../core/tool-calls.ts";
import type { Send } from "../../fleet/route.ts";
import type { Job } from "../../isolation/job.ts";
import type { HeldReply } from "../../limits/held-reply.ts";
import { sumOf } from "../../limits/usage-meter.ts";
import { detailOf, explain, inBrief, isAvoidable } from "./explanations.ts";
import type { FlowGuard } from "./guard.ts";
import type { JudgedCall } from "./proposal.ts";

const REJECTED = "rejected_before_dispatch";
const ADVICE =
  "It was not run, and would be blocked again. Go on with the user's task without it, or say " +
  "what could not be done.";

export interface PlannerContext {
  readonly guard: FlowGuard;
  readonly job: Job;
  readonly size: HeldReply;
  readonly send: Send;
}

/** One generation, whose text has left and whose calls have been judged. */
interface Draft {
  readonly text: string;
  readonly calls: readonly JudgedCall[];
  readonly finish: FinishEvent;
}

const isRejected = ({ verdict }: JudgedCall): boolean => verdict.rule !== undefined;

/** Text passes at once. An engine may add to any call until the reply ends, so calls wait for that. */
export function plannerEvents(first: EventStream, context: PlannerContext): EventStream {
  return context.guard.noted(judgedEvents(first, context));
}

async function* judgedEvents(first: EventStream, context: PlannerContext): EventStream {
  const { guard, send } = context;
  const { onReject, rejectRetries } = guard.caller.policy;
  const detail = detailOf(guard.caller.tools);
  const drafts: Draft[] = [];
  let { job } = context;
  let events: EventStream | undefined = first;

  while (events) {
    const draft: Draft | undefined = yield* draftOf(events, context, hasText(drafts));
    if (draft === undefined) return;
    drafts.push(draft);
    const next =
      onReject === "retry" && guard.retries < rejectRetries && jobAfter(draft, job, detail);
    if (!next) break;
    job = next;
    guard.retries++;
    // The turn can still end with an explanation, say if the note has overflowed the context.
    events = await send(job).catch(() => undefined);
  }

  const last = drafts.at(-1) as Draft;
  const ending =
    onReject === "retry"
      ? plainEnding(last, hasText(drafts), detail)
      : refusingEnding(last, detail);
  const rejected = drafts
    .flatMap(({ calls }) => calls.filter(isRejected))
    .map(({ verdict: { rule, argument }, tool }) => ({ status: REJECTED, rule, tool, argument }));
  yield* ending.events;
  yield {
    ...last.finish,
    reason: isCutOff(last.finish) ? last.finish.reason : (ending.reason ?? last.finish.reason),
    usage: usageOf(drafts),
    flow: { label: guard.label, rejected, isSessionLost: guard.session?.isLost || undefined },
  };
}

async function* draftOf(
  events: EventStream,
  { guard, size }: PlannerContext,
  followsText: boolean,
): AsyncGenerator<GenerationEvent, Draft | undefined, undefined> {
  const held = new CallAssembler();
  const keepsText = guard.caller.policy.onReject === "retry";
  let text = "";
  let draft: Draft | undefined;
  for await (const event of guard.withInertLinks(events)) {
    if (event.kind === "finish") {
      draft = { text, calls: await guard.judge(held.wholeAt(event)), finish: event };
    } else if (event.kind === "toolCall") {
      size.count(event);
      held.add(event);
    } else {
      if (event.kind === "text" && event.text !== "" && keepsText) {
        if (followsText && text === "") yield { kind: "text", text: "\n\n" };
        size.count(event);
        text += event.text;
      }
      yield event;
    }
  }
  return draft;
}

function hasText(drafts: readonly Draft[]): boolean {
  return drafts.some(({ text }) => text !== "");
}

/** Nothing if the agent has a call to go on with, or another generation could not help. */
function jobAfter(
  { text, calls, finish }: Draft,
  job: Job,
  detail?: RejectionDetail,
): Job | undefined {
  const { input, maxOutputTokens: limit } = job.request;
  const isStuck = calls.length > 0 && calls.every(isRejected);
  if (!isStuck || isCutOff(finish) || input.kind !== "chat") return undefined;
  const left = limit && limit - (finish.usage?.outputTokens ?? 0);
  if (!calls.every(({ verdict }) => isAvoidable(verdict)) || (left ?? 1) <= 0) return undefined;
  return job.withInput(withNote(input, text, `${explanationOf(calls, detail)} ${ADVICE}`), left);
}

function withNote(input: ChatInput, text: string, note: string): ChatInput {
  const messages = [...input.messages];
  const begun = input.continuesLast ? textOf(messages.pop() as Message) : "";
  messages.push(
    // Many templates refuse an empty turn, and two of the user's in a row.
    { role: "assistant", content: (begun + text).trim() || "I will call a tool." },
    { role: "user", content: note },
  );
  // A forced call could only be rejected again.
  const toolChoice = input.toolChoice && input.toolChoice !== "none" ? "auto" : input.toolChoice;
  return { ...input, messages, toolChoice, continuesLast: undefined, opensNoTurn: undefined };
}

interface Ending {
  readonly events: readonly GenerationEvent[];
  readonly reason?: FinishEvent["reason"];
}

function refusingEnding({ calls }: Draft, detail?: RejectionDetail): Ending {
  let index = 0;
  const events = calls.map(
    ({ call, tool, verdict }): GenerationEvent =>
      verdict.rule === undefined
        ? { kind: "toolCall", index: index++, id: call.id, name: call.name, text: call.arguments }
        : { kind: "refusal", text: refusalOf({ tool, verdict }, detail) },
  );
  // With no call left, a plain `stop` would look like an answer.
  return { events, reason: calls.length > 0 && index === 0 ? "content_filter" : undefined };
}

function refusalOf({ tool, verdict }: Omit<JudgedCall, "call">, detail?: RejectionDetail): string {
  return JSON.stringify({
    status: REJECTED,
    rule: detail === "none" ? undefined : verdict.rule,
    explanation: detail === "explanation" ? explain(tool, verdict) : undefined,
  });
}

/** The explanation is ordinary text, so it stays in the history, where the model sees it too. */
function plainEnding(draft: Draft, followsText: boolean, detail?: RejectionDetail): Ending {
  const admitted = draft.calls.filter((call) => !isRejected(call));
  const { events } = refusingEnding({ ...draft, calls: admitted });
  if (admitted.length === draft.calls.length) return { events };
  const text = (followsText ? "\n\n" : "") + explanationOf(draft.calls, detail);
  return {
    events: [{ kind: "text", text }, ...events],
    reason: admitted.length === 0 ? "stop" : undefined,
  };
}

function explanationOf(calls: readonly JudgedCall[], detail?: RejectionDetail): string {
  const sentences = calls
    .filter(isRejected)
    .map(({ tool, verdict }) => inBrief(verdict.rule, detail) ?? explain(tool, verdict));
  return [...new Set(sentences)].join(" ");
}

/** Agents take the prompt's length for their context's size, so it is the first generation's alone. */
function usageOf(drafts: readonly Draft[]): Usage | undefined {
  const [first, ...retries] = drafts.flatMap(({ finish }) => finish.usage ?? []);
  if (first === undefined) return undefined;
  const { outputTokens, reasoningTokens } = retries.reduce(sumOf, first);
  return { ...first, outputTokens, reasoningTokens };
}
