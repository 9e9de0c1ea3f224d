import type { Signal } from "../../core/cancellation.ts";
import { GatewayError } from "../../core/errors.ts";
import type { EventStream, FinishEvent, OutputEvent, Usage } from "../../core/events.ts";
import type { Job } from "../../engines/replica.ts";
import { sumOf } from "../../limits/usage-meter.ts";
import { type Contract, readerRefusal } from "./contract.ts";
import type { Validation } from "./validation.ts";
import type { Verdict } from "./validator.ts";

type Generate = (job: Job) => Promise<EventStream>;

interface Draft {
  readonly text: string;
  readonly finish?: FinishEvent;
  readonly brokenRule?: string;
}

/** Holds a reader's generations until one is complete and valid, and lets only its object out. */
export class ReaderReply {
  /** The rule that each discarded generation broke. */
  readonly discarded: string[] = [];
  readonly #contract: Contract;
  readonly #validation: Validation;
  readonly #signal: Signal;

  constructor(contract: Contract, validation: Validation, signal: Signal) {
    this.#contract = contract;
    this.#validation = validation;
    this.#signal = signal;
  }

  /** Refuses a schema that does not compile, before any engine has worked for it. */
  async checkSchema(job: Job): Promise<void> {
    const { schemaText } = this.#contract;
    if ("json" in (await this.#validation.run(job, { schemaText }, this.#signal))) return;
    throw readerRefusal("schema_invalid", "The schema is not valid, or takes too long to compile.");
  }

  async *events(job: Job, generate: Generate): EventStream {
    const { rules, toolName } = this.#contract;
    let usage: Usage | undefined;
    for (let retry = 0; retry <= rules.retries; retry++) {
      const draft = await this.#draftOf(await generate(reseeded(job, retry)));
      if (draft.finish?.usage) usage = sumOf(usage, draft.finish.usage);
      const verdict = await this.#judge(job, draft);
      if ("rule" in verdict) {
        this.discarded.push(verdict.rule);
        continue;
      }
      yield objectEvent(verdict.json, toolName);
      yield { kind: "finish", reason: toolName === undefined ? "stop" : "tool_calls", usage };
      return;
    }
    const rule = this.discarded.at(-1);
    throw new GatewayError(
      "reader_output_invalid",
      `The reader gave no valid object in ${this.discarded.length} tries. (rule: ${rule})`,
      { rule },
    );
  }

  /** Keeps the text that should be the object. Reasoning, and any text beside a call, is dropped. */
  async #draftOf(events: EventStream): Promise<Draft> {
    const { rules, toolName } = this.#contract;
    let text = "";
    let sizeBytes = 0;
    let calledName = "";
    for await (const event of events) {
      if (event.kind === "finish") {
        const isComplete = event.reason === "stop" || event.reason === "tool_calls";
        if (!isComplete) return { text, finish: event, brokenRule: "cut_off" };
        const isOtherTool = calledName !== (toolName ?? "");
        return { text, finish: event, brokenRule: isOtherTool ? "wrong_tool" : undefined };
      }
      if (event.kind === "toolCall") {
        if (toolName === undefined || event.index > 0) return { text, brokenRule: "wrong_tool" };
        calledName ||= event.name ?? "";
      }
      if (event.kind !== (toolName === undefined ? "text" : "toolCall")) continue;
      text += event.text;
      sizeBytes += Buffer.byteLength(event.text);
      if (sizeBytes > rules.maxOutputBytes) return { text, brokenRule: "output_too_large" };
    }
    return { text, brokenRule: "cut_off" };
  }

  async #judge(job: Job, { text, brokenRule }: Draft): Promise<Verdict> {
    if (brokenRule !== undefined) return { rule: brokenRule };
    const { schemaText, rules } = this.#contract;
    const output = { text, maxStringLength: rules.maxStringLength };
    return this.#validation.run(job, { schemaText, output }, this.#signal);
  }
}

/** The engine's id for a call is left out, since on some engines the model writes it. */
function objectEvent(json: string, toolName: string | undefined): OutputEvent {
  if (toolName === undefined) return { kind: "text", text: json };
  return { kind: "toolCall", index: 0, name: toolName, text: json };
}

/** With the caller's own seed, a retry would only repeat the failure. */
function reseeded(job: Job, retry: number): Job {
  const { sampling } = job.request;
  if (sampling.seed === undefined) return job;
  const request = { ...job.request, sampling: { ...sampling, seed: sampling.seed + retry } };
  return { ...job, request };
}
