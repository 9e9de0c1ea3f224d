import type { Signal } from "../../core/cancellation.ts";
import { GatewayError } from "../../core/errors.ts";
import {
  type EventStream,
  type FinishEvent,
  isCutOff,
  type OutputEvent,
  type Usage,
} from "../../core/events.ts";
import { CallAssembler } from "../../core/tool-calls.ts";
import type { Send } from "../../fleet/route.ts";
import type { Caller } from "../../identity/caller.ts";
import type { Job } from "../../isolation/job.ts";
import { sumOf } from "../../limits/usage-meter.ts";
import { type Contract, readerRefusal } from "./contract.ts";
import type { Validation } from "./validation.ts";
import type { Verdict } from "./validator.ts";

export interface ReaderContext {
  readonly contract: Contract | undefined;
  readonly caller: Caller;
  readonly signal: Signal;
  readonly validation: Validation;
  /** It is given the rule that each discarded generation broke. */
  note(facts: { discarded: readonly string[] }): void;
}

interface Draft {
  readonly text: string;
  readonly finish?: FinishEvent;
  readonly brokenRule?: string;
}

/**
 * Holds a reader's generations until one is complete and valid, and lets only its object out. A
 * schema that does not compile is refused before any engine has worked for it.
 */
export function heldToContract(context: ReaderContext, send: Send): Send {
  const { contract } = context;
  return contract ? (job) => readerEvents(job, contract, context, send) : send;
}

async function readerEvents(
  job: Job,
  contract: Contract,
  { caller, signal, validation, note }: ReaderContext,
  send: Send,
): Promise<EventStream> {
  const { schemaText, rules, toolName } = contract;
  const discarded: string[] = [];
  note({ discarded });
  // Padding hides what others in the domain have sent, and its clock does not cover this work.
  const domain = job.spec.padding === undefined ? job.resolved.domain : undefined;
  const judge = (text?: string): Promise<Verdict> => {
    const output =
      text === undefined ? undefined : { text, maxStringLength: rules.maxStringLength };
    return validation.run(caller, { schemaText, domain, output }, signal);
  };
  if ("rule" in (await judge())) {
    throw readerRefusal("schema_invalid", "The schema is not valid, or takes too long to compile.");
  }

  async function* events(): EventStream {
    let usage: Usage | undefined;
    for (let retry = 0; retry <= rules.retries; retry++) {
      // With the caller's own seed, a retry would only repeat the failure.
      const { seed } = job.request.sampling;
      const attempt = seed === undefined || retry === 0 ? job : job.withSeed(seed + retry);
      const draft = await draftOf(await send(attempt), contract);
      if (draft.finish?.usage) usage = sumOf(usage, draft.finish.usage);
      const verdict = draft.brokenRule ? { rule: draft.brokenRule } : await judge(draft.text);
      if ("json" in verdict) {
        yield objectEvent(verdict.json, toolName);
        yield { kind: "finish", reason: toolName === undefined ? "stop" : "tool_calls", usage };
        return;
      }
      discarded.push(verdict.rule);
    }
    const rule = discarded.at(-1);
    const message = `The reader gave no valid object in ${discarded.length} tries. (rule: ${rule})`;
    throw new GatewayError("reader_output_invalid", message, { rule });
  }
  return events();
}

/** Keeps the text that should be the object. Reasoning, and any text beside a call, is dropped. */
async function draftOf(events: EventStream, { rules, toolName }: Contract): Promise<Draft> {
  const calls = new CallAssembler();
  let text = "";
  let sizeBytes = 0;
  let calledName = "";
  for await (const event of events) {
    if (event.kind === "finish") {
      if (isCutOff(event)) return { text, finish: event, brokenRule: "cut_off" };
      const isOtherTool = calledName !== (toolName ?? "");
      return { text, finish: event, brokenRule: isOtherTool ? "wrong_tool" : undefined };
    }
    if (event.kind === "toolCall") {
      if (toolName === undefined || event.index > 0) return { text, brokenRule: "wrong_tool" };
      ({ name: calledName, arguments: text } = calls.add(event));
    } else if (event.kind === "text" && toolName === undefined) {
      text += event.text;
    } else {
      continue;
    }
    sizeBytes += Buffer.byteLength(event.text);
    if (sizeBytes > rules.maxOutputBytes) return { text, brokenRule: "output_too_large" };
  }
  return { text, brokenRule: "cut_off" };
}

/** The engine's id for a call is left out, since on some engines the model writes it. */
function objectEvent(json: string, toolName: string | undefined): OutputEvent {
  if (toolName === undefined) return { kind: "text", text: json };
  return { kind: "toolCall", index: 0, name: toolName, text: json };
}
