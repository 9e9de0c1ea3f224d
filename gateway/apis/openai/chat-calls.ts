import type { WholeCall } from "../../core/tool-calls.ts";
import type { BlockStep } from "../block-sequencer.ts";
import { freshId } from "../ids.ts";
import { FIELDS_BYTES, type Filler, NAME_BYTES, textRoomOf } from "../obfuscation.ts";
import { type ClientTools, customInputOf } from "../tool-catalog.ts";

/** How a chat client expects its calls back. */
export interface CallForm {
  readonly clientTools: ClientTools;
  /** It sent `functions`, and reads one call from `function_call`. */
  readonly isOlderForm: boolean;
}

/** The fields of a whole reply's message that hold its calls. */
export function callFields(calls: readonly WholeCall[], form: CallForm): object {
  const [first] = calls;
  if (first === undefined) return {};
  if (form.isOlderForm) return { function_call: { name: first.name, arguments: first.arguments } };
  const bodies = calls.map(({ id, name, arguments: text }) =>
    form.clientTools.has(name) ? customCall(id, name, text) : functionCall(id, name, text),
  );
  return { tool_calls: bodies };
}

/** What one step of a call adds to a streamed message, if anything. */
export function callDelta(step: BlockStep, form: CallForm): object | undefined {
  const { block, index } = step;
  const { callId, name = "" } = block;
  if (block.kind !== "toolCall") return undefined;
  if (form.clientTools.has(name)) {
    // Its text can be unwrapped only once it is whole.
    if (step.kind !== "close") return undefined;
    return { tool_calls: [{ index, ...customCall(callId, name, block.text) }] };
  }
  if (step.kind === "close" || (form.isOlderForm && index > 0)) return undefined;
  const piece = step.kind === "open" ? { name, arguments: "" } : { arguments: step.text };
  if (form.isOlderForm) return { function_call: piece };
  const heading = step.kind === "open" ? functionCall(callId, name, "") : { function: piece };
  return { tool_calls: [{ index, ...heading }] };
}

/** The filler for that step's `delta`. */
export function callFilling(step: BlockStep, delta: object, filler: Filler): string {
  if (step.kind === "delta") return filler.forText(step.text, step.pieceCount);
  if (step.kind === "open") return filler.forValue(step.block.name ?? "", NAME_BYTES);
  return filler.forValue(delta, FIELDS_BYTES + textRoomOf(step.block.pieceCount));
}

function functionCall(id: string | undefined, name: string, text: string): object {
  return { id: id ?? freshId("call_"), type: "function", function: { name, arguments: text } };
}

function customCall(id: string | undefined, name: string, text: string): object {
  const custom = { name, input: customInputOf(text) };
  return { id: id ?? freshId("call_"), type: "custom", custom };
}
