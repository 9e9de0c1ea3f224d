import { type FinishEvent, isCutOff, type ToolCallEvent } from "./events.ts";

export interface HeldCall {
  id: string | undefined;
  name: string;
  arguments: string;
}

/** Puts a reply's calls together from their pieces, so that what is checked is what is released. */
export class HeldCalls {
  readonly #calls = new Map<number, HeldCall>();

  add({ index, id, name, text }: ToolCallEvent): void {
    const call = this.#calls.get(index) ?? { id, name: "", arguments: "" };
    call.id ??= id;
    call.name ||= name ?? "";
    call.arguments += text;
    this.#calls.set(index, call);
  }

  /** Some engines send no arguments for a tool with no parameters. A cut-off call may just lack them. */
  wholeAt(finish: FinishEvent): HeldCall[] {
    const none = isCutOff(finish) ? "" : "{}";
    return Array.from(this.#calls.values(), (call) => ({
      ...call,
      arguments: call.arguments || none,
    }));
  }
}
