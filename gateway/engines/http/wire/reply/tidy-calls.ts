import { isJsonObject, parseJson } from "../../../../../proto/support/json.ts";
import { type FinishEvent, isCutOff, type OutputEvent } from "../../../../core/events.ts";

/** A piece of a call, as an engine sent it. */
export interface CallPiece {
  readonly index: number | undefined;
  readonly id: string | undefined;
  readonly name: string | undefined;
  readonly text: string;
}

interface Call {
  readonly index: number;
  id: string | undefined;
  name: string | undefined;
  arguments: string;
}

/** Makes well-formed calls of what engines send, once for every client API. */
export class CallTidier {
  readonly #expectsCalls: boolean;
  readonly #calls: Call[] = [];
  readonly #byEngineIndex = new Map<number, Call>();
  readonly #byId = new Map<string, Call>();
  /** White space that will be dropped if no text follows it. */
  #blank = "";
  #isInText = false;

  constructor(expectsCalls: boolean) {
    this.#expectsCalls = expectsCalls;
  }

  text(text: string): OutputEvent[] {
    if (!this.#expectsCalls || this.#isInText) return text === "" ? [] : [{ kind: "text", text }];
    this.#blank += text;
    if (text.trim() === "") return [];
    this.#isInText = true;
    return this.#takeBlank();
  }

  call(piece: CallPiece): OutputEvent[] {
    const { id, name } = piece;
    const known = this.#continuedBy(piece);
    // Some engines open with a piece that holds nothing, and some spell no arguments as null.
    const isEmpty = !known?.arguments && /^\s*(null\s*)?$/.test(piece.text);
    const text = isEmpty ? "" : piece.text;
    if (text === "" && id === undefined && name === undefined) return [];

    const call = known ?? { index: this.#calls.length, id, name, arguments: "" };
    this.#calls[call.index] = call;
    if (piece.index !== undefined) this.#byEngineIndex.set(piece.index, call);
    // An id that another call has is left out, so that the reply gets a new one.
    const ownId = id !== undefined && !this.#byId.has(id) ? id : undefined;
    if (id !== undefined) this.#byId.set(id, call);
    call.id ??= id;
    call.name ??= name;
    call.arguments += text;
    this.#blank = "";
    this.#isInText = false;
    return [{ kind: "toolCall", index: call.index, id: ownId, name, text }];
  }

  /** What is still owed at the end, and a reason that agrees with what the reply holds. */
  finish(finish: FinishEvent): [...OutputEvent[], FinishEvent] {
    const hasCalls = this.#calls.length > 0;
    const blank = hasCalls ? [] : this.#takeBlank();
    if (isCutOff(finish)) return [...blank, finish];
    const emptyArguments = this.#calls
      .filter((call) => call.arguments === "")
      .map(({ index }): OutputEvent => ({ kind: "toolCall", index, text: "{}" }));
    return [...blank, ...emptyArguments, { ...finish, reason: hasCalls ? "tool_calls" : "stop" }];
  }

  /** Some engines give every call the index 0, or none, so a piece with a name may begin another. */
  #continuedBy({ index, id, name, text }: CallPiece): Call | undefined {
    const unnumbered = id === undefined ? this.#calls.at(-1) : this.#byId.get(id);
    const call = index === undefined ? unnumbered : this.#byEngineIndex.get(index);
    if (call?.name === undefined || name === undefined) return call;
    const startsAfresh =
      text.trimStart().startsWith("{") && isJsonObject(parseJson(call.arguments));
    const isOther = name !== call.name || (id !== undefined && id !== (call.id ?? id));
    return startsAfresh || isOther ? undefined : call;
  }

  #takeBlank(): OutputEvent[] {
    const text = this.#blank;
    this.#blank = "";
    return text === "" ? [] : [{ kind: "text", text }];
  }
}
