import { randomInt } from "node:crypto";
import type { Finish } from "../../proto/worker/generated/kvfence/v1/Finish.ts";
import { schemaRefusal } from "../grammar/schema-refusal.ts";
import { OutputText } from "../text/output-text.ts";
import type { Prompt, TextFacts } from "../text/prompt-encoder.ts";
import { CallParser } from "../tools/call-parser.ts";

export interface ReplySpec {
  readonly prompt: Prompt;
  readonly stop: readonly string[];
  readonly maxTokens: number;
  readonly isConstrained: boolean;
  readonly ignoresEndTokens: boolean;
}

/** Mistral's templates refuse an id that is not nine letters or digits. */
const CALL_ID_LENGTH = 9;

/** Turns one request's tokens into text and calls, and says when it has ended. */
export class Reply {
  readonly #spec: ReplySpec;
  readonly #endTokens: readonly number[];
  readonly #output: OutputText;
  readonly #parser: CallParser | undefined;
  readonly #maxCalls: number;
  #constrainedText = "";
  #tokenCount = 0;
  #finish: Finish | undefined;

  constructor(facts: TextFacts, spec: ReplySpec) {
    const chat = spec.prompt.kind === "chat" ? spec.prompt : undefined;
    const names = chat?.tools?.map((tool) => tool.name) ?? [];
    const opensWithSpace = facts.opensWithSpace && chat !== undefined;
    this.#spec = spec;
    // A constrained reply ends even under `ignore_eos`, since its grammar allows nothing more.
    this.#endTokens = spec.ignoresEndTokens && !spec.isConstrained ? [] : facts.endTokens;
    this.#output = new OutputText({ tokenBytes: facts.tokenBytes, opensWithSpace }, spec.stop);
    this.#parser = names.length > 0 ? new CallParser(names, spec.isConstrained) : undefined;
    this.#maxCalls = chat?.singleCall ? 1 : Number.POSITIVE_INFINITY;
  }

  get finish(): Finish | undefined {
    return this.#finish;
  }

  /** Adds a token, and returns the text that it releases. */
  push(token: number): string {
    this.#tokenCount++;
    const isEndToken = this.#endTokens.includes(token);
    let text = isEndToken ? "" : this.#output.push(token);
    const hasStopped = isEndToken || this.#output.hasStopped;
    const isLast = hasStopped || this.#tokenCount >= this.#spec.maxTokens;
    if (isLast) text += this.#output.flush();

    if (this.#parser !== undefined) {
      text = this.#parser.push(text);
      if (isLast) text += this.#parser.flush(!isEndToken);
    }
    const hasAllCalls = (this.#parser?.calls.length ?? 0) >= this.#maxCalls;
    if (this.#spec.isConstrained) this.#checkJson(text, isEndToken);
    if (isLast || hasAllCalls) this.#finish = this.#finishOf(hasStopped || hasAllCalls);
    return text;
  }

  /** If a schema's pattern allows a bare quote or backslash, the grammar admits invalid JSON. */
  #checkJson(text: string, isWhole: boolean): void {
    this.#constrainedText += text;
    if (!isWhole || this.#constrainedText === "") return;
    try {
      JSON.parse(this.#constrainedText);
    } catch {
      throw schemaRefusal("a pattern let the reply hold a character that JSON must escape");
    }
  }

  #finishOf(isComplete: boolean): Finish {
    const calls = this.#parser?.calls.slice(0, this.#maxCalls) ?? [];
    const completeReason = calls.length > 0 ? "TOOL_CALLS" : "STOP";
    return {
      reason: isComplete ? completeReason : "LENGTH",
      outputTokens: this.#tokenCount,
      toolCalls: calls.map((call) => ({ id: newCallId(), ...call })),
      stopText: this.#output.stopText,
    };
  }
}

function newCallId(): string {
  return randomInt(36 ** CALL_ID_LENGTH)
    .toString(36)
    .padStart(CALL_ID_LENGTH, "0");
}
