// The gateway's own requests. They hold registered text and fixed filler, and nothing of a caller's.

import type { ReasoningEffort } from "../../../../../proto/config/reasoning-efforts.ts";
import type { ChatInput, Message, Tool } from "../../../../core/request.ts";

/** Templates move tools and system text about as a conversation goes on. */
export const STAGES = ["firstTurn", "history", "toolResult"] as const;

export interface Outline {
  readonly stage: (typeof STAGES)[number];
  /** The system message is this registered text, then filler if `hasPrivateSystem`. */
  readonly publicText?: string;
  readonly hasPrivateSystem: boolean;
  /** Registered tools, or filler in place of a caller's own. */
  readonly tools: readonly Tool[] | "private";
  readonly effort?: ReasoningEffort;
}

/** They differ in their first letter and their length, so that anything made from them differs. */
export const FILLERS = ["note", "reminder"] as const;

/** For questions about public prompts that do not depend on their text. */
export const STAND_IN_PROMPT = { name: "stand-in", text: "You are a careful assistant." };

export function ownRequest(outline: Outline, filler: string = FILLERS[0]): ChatInput {
  const { stage, publicText, hasPrivateSystem, effort } = outline;
  const tools = outline.tools === "private" ? fillerTools(filler) : outline.tools;
  const system = [publicText, hasPrivateSystem ? filler : undefined].filter(Boolean).join("\n");
  const say = (role: Message["role"]): Message => ({ role, content: filler });

  const messages: Message[] = system === "" ? [] : [{ role: "system", content: system }];
  messages.push(say("user"));
  if (stage === "history") messages.push(say("assistant"), say("user"));
  if (stage === "toolResult") messages.push(...fillerToolRound(tools, filler));
  return { kind: "chat", messages, tools, reasoningEffort: effort };
}

/** A call of the first tool, and its result. */
export function fillerToolRound(tools: readonly Tool[], filler: string): Message[] {
  // Mistral's templates insist on ids of nine characters.
  const call = { id: filler.padEnd(9, "0"), name: tools[0]?.name ?? filler, arguments: "{}" };
  return [
    { role: "assistant", content: "", toolCalls: [call] },
    { role: "tool", content: filler, toolCallId: call.id },
  ];
}

export function conversation(systemText: string | undefined, userText: string): ChatInput {
  const system = systemText === undefined ? [] : [{ role: "system", content: systemText } as const];
  return { kind: "chat", messages: [...system, { role: "user", content: userText }], tools: [] };
}

function fillerTools(filler: string): Tool[] {
  const names = filler === FILLERS[0] ? [filler] : [filler, `${filler}_2`];
  const parameters = { type: "object", properties: { [filler]: { type: "string" } } };
  return names.map((name) => ({ name, description: filler, parameters }));
}

/** Enough for a hit to show, under a template that leaves tools out. */
const MAX_ECHOED_CHARACTERS = 1280;

/** A request with `text` as a tool's description, and its start as the user's message. */
export function withTextInTool(systemText: string | undefined, text: string): ChatInput {
  const tool = { name: "note", description: text, parameters: { type: "object", properties: {} } };
  return { ...conversation(systemText, text.slice(0, MAX_ECHOED_CHARACTERS)), tools: [tool] };
}

/** A request whose reply is to go on from `text`. */
export function withTextToContinue(text: string): ChatInput {
  const messages: Message[] = [
    { role: "user", content: FILLERS[0] },
    { role: "assistant", content: text },
  ];
  return { kind: "chat", messages, tools: [], continuesLast: true };
}

export const PLAIN_CHAT = conversation(undefined, "");
