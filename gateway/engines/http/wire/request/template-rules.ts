import {
  REASONING_EFFORTS,
  type ReasoningEffort,
} from "../../../../../proto/config/reasoning-efforts.ts";
import { withResultImagesMoved } from "../../../../core/images.ts";
import { type ChatInput, hasImages, joinMessages, type Message } from "../../../../core/request.ts";
import { conversation } from "./own-requests.ts";

/** What a chat template refuses or silently drops. Serving depends on these; isolation never does. */
export interface TemplateRules {
  readonly takesSystem: boolean;
  readonly takesLaterSystem: boolean;
  readonly efforts: readonly ReasoningEffort[];
}

/** Assumed of an engine that cannot show its renderings. */
export const NO_RULES: TemplateRules = {
  takesSystem: true,
  takesLaterSystem: true,
  efforts: REASONING_EFFORTS,
};

/** `keeps` says whether the template takes a request, and writes out `text` from it. */
export async function learnRules(
  text: string,
  keeps: (input: ChatInput) => Promise<boolean>,
): Promise<TemplateRules> {
  const plain = conversation(undefined, text);
  if (!(await keeps(plain))) return NO_RULES;

  const laterSystem: Message[] = [
    { role: "user", content: "a" },
    { role: "assistant", content: "b" },
    { role: "system", content: text },
    { role: "user", content: "c" },
  ];
  const efforts: ReasoningEffort[] = [];
  for (const effort of REASONING_EFFORTS) {
    if (await keeps({ ...plain, reasoningEffort: effort })) efforts.push(effort);
  }
  return {
    takesSystem: await keeps(conversation(text, "a")),
    takesLaterSystem: await keeps({ ...plain, messages: laterSystem }),
    efforts,
  };
}

/** The same request, in a form that the template takes. */
export function fitToTemplate(given: ChatInput, rules: TemplateRules): ChatInput {
  const input = hasImages(given)
    ? { ...given, messages: withResultImagesMoved(given.messages) }
    : given;
  const isRefused = ({ role }: Message, index: number): boolean =>
    role === "system" && !(index === 0 ? rules.takesSystem : rules.takesLaterSystem);
  const reasoningEffort = nearestEffort(input.reasoningEffort, rules);
  if (reasoningEffort === input.reasoningEffort && !input.messages.some(isRefused)) return input;
  return { ...input, messages: foldedIntoTurns(input.messages, isRefused), reasoningEffort };
}

/** Of two that are equally near, the lower. */
export function nearestEffort(
  effort: ReasoningEffort | undefined,
  { efforts }: TemplateRules,
): ReasoningEffort | undefined {
  if (effort === undefined) return undefined;
  const distanceTo = (other: ReasoningEffort): number =>
    Math.abs(REASONING_EFFORTS.indexOf(other) - REASONING_EFFORTS.indexOf(effort));
  return efforts.toSorted((left, right) => distanceTo(left) - distanceTo(right))[0];
}

/** A refused message joins a neighbour where it can, since strict templates want roles to alternate. */
function foldedIntoTurns(
  messages: readonly Message[],
  isRefused: (message: Message, index: number) => boolean,
): Message[] {
  const turns: Message[] = [];
  let waiting: Message[] = [];
  const placeWaiting = (): void => {
    if (waiting.length === 0) return;
    const previous = turns.at(-1);
    if (previous?.role === "user" || previous?.role === "tool") {
      turns[turns.length - 1] = joinMessages(previous, [previous, ...waiting]);
    } else {
      turns.push(joinMessages({ role: "user", content: "" }, waiting));
    }
  };

  for (const [index, message] of messages.entries()) {
    if (isRefused(message, index)) {
      waiting.push(message);
      continue;
    }
    if (message.role === "user") {
      turns.push(waiting.length > 0 ? joinMessages(message, [...waiting, message]) : message);
    } else {
      placeWaiting();
      turns.push(message);
    }
    waiting = [];
  }
  placeWaiting();
  return turns;
}
