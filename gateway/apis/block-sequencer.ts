import {
  type FinishEvent,
  type GenerationEvent,
  isCutOff,
  type OutputEvent,
} from "../core/events.ts";
import { CallAssembler } from "../core/tool-calls.ts";

/** A run of text or of reasoning, or one tool call or refusal. */
export interface Block {
  readonly kind: OutputEvent["kind"];
  /** All of its text so far. It is whole once the block closes. */
  text: string;
  /** How many events that text came in. */
  pieceCount: number;
  /** The engine's number, id and tool name for a call. */
  readonly callIndex?: number;
  callId?: string;
  name?: string;
}

/** `index` is the block's place in the reply. */
export type BlockStep = { readonly block: Block; readonly index: number } & (
  | { readonly kind: "open" }
  | { readonly kind: "delta"; readonly text: string; readonly pieceCount: number }
  | { readonly kind: "close"; readonly isCutOff: boolean }
);

/**
 * Turns one reply's events into blocks that open, grow and close one after another. An engine may
 * add to a tool call until the reply ends, so the first call stays open until then, and what
 * comes after it is held. Every reply has a block, since agents ask again after one that has none.
 */
export class BlockSequencer {
  #open: Block | undefined;
  #closedCount = 0;
  readonly #held: Block[] = [];
  readonly #heldCalls = new Map<number, Block>();
  readonly #assembler = new CallAssembler();

  push(event: GenerationEvent): BlockStep[] {
    if (event.kind === "finish") return this.#finish(event);
    if (event.kind !== "toolCall" && event.text === "") return [];
    if (this.#open && continues(this.#open, event)) return this.#grow(this.#open, event.text);

    // A call cannot open without its name, which may come in a later piece.
    const isNameless = event.kind === "toolCall" && event.name === undefined;
    if (isNameless || this.#open?.kind === "toolCall" || this.#held.length > 0) {
      this.#hold(event);
      return [];
    }
    return [...this.#close(false), ...this.#start(blockOf(event))];
  }

  #hold(event: OutputEvent): void {
    const last = event.kind === "toolCall" ? this.#heldCalls.get(event.index) : this.#held.at(-1);
    const block =
      last && continues(last, event) ? last : { ...blockOf(event), text: "", pieceCount: 0 };
    block.pieceCount++;
    if (block !== last) this.#held.push(block);
    if (event.kind === "toolCall") {
      const { id, name, arguments: text } = this.#assembler.add(event);
      this.#heldCalls.set(event.index, Object.assign(block, { callId: id, name, text }));
    } else {
      block.text += event.text;
    }
  }

  #finish(finish: FinishEvent): BlockStep[] {
    if (!this.#open && this.#held.length === 0)
      this.#held.push({ kind: "text", text: "", pieceCount: 0 });
    const steps = this.#close(isCutOff(finish));
    for (const block of this.#held) {
      steps.push(...this.#start(block), ...this.#close(isCutOff(finish)));
    }
    return steps;
  }

  #start({ text, pieceCount, ...heading }: Block): BlockStep[] {
    const block = { ...heading, text: "", pieceCount: 0 };
    this.#open = block;
    return [
      { kind: "open", block, index: this.#closedCount },
      ...this.#grow(block, text, pieceCount),
    ];
  }

  #grow(block: Block, text: string, pieceCount = 1): BlockStep[] {
    block.text += text;
    block.pieceCount += pieceCount;
    return text === ""
      ? []
      : [{ kind: "delta", block, index: this.#closedCount, text, pieceCount }];
  }

  #close(isCutOff: boolean): BlockStep[] {
    const block = this.#open;
    if (block === undefined) return [];
    this.#open = undefined;
    return [{ kind: "close", block, index: this.#closedCount++, isCutOff }];
  }
}

function continues(block: Block, event: OutputEvent): boolean {
  if (event.kind === "refusal") return false;
  return event.kind === "toolCall" ? block.callIndex === event.index : block.kind === event.kind;
}

function blockOf(event: OutputEvent): Block {
  const { kind, text } = event;
  if (event.kind !== "toolCall") return { kind, text, pieceCount: 1 };
  return { kind, text, pieceCount: 1, callIndex: event.index, callId: event.id, name: event.name };
}
