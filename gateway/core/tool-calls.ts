import { type FinishEvent, isCutOff, type ToolCallEvent } from "./events.ts";

export interface WholeCall {
  id: string | undefined;
  name: string;
  arguments: string;
}

/** Puts a reply's tool calls together from their pieces, which may interleave. */
export class CallAssembler {
  readonly #calls = new Map<number, WholeCall>();

  /** Returns the call as far as it has come. */
  add({ index, id, name, text }: ToolCallEvent): Readonly<WholeCall> {
    const call = this.#calls.get(index) ?? { id, name: "", arguments: "" };
    call.id ??= id;
    call.name ||= name ?? "";
    call.arguments += text;
    this.#calls.set(index, call);
    return call;
  }

  /** Some engines send no arguments for a tool with no parameters. A cut-off call may just lack them. */
  wholeAt(finish: FinishEvent): WholeCall[] {
    const none = isCutOff(finish) ? "" : "{}";
    return Array.from(this.#calls.values(), (call) => ({
      ...call,
      arguments: call.arguments || none,
    }));
  }
}
