import { commonLength } from "../../../kvcache/prefix-cache.ts";
import {
  type ChatInput,
  type Message,
  type TextInput,
  type Tool,
  textOf,
} from "../../core/request.ts";
import { type Difference, textDifference, toolsDifference } from "./difference.ts";

type Input = ChatInput | TextInput;

/** How many characters of text and of tools a request has in common with a registered start. */
export interface Departure {
  readonly text: number;
  readonly tools: number;
  /** Absent where the request has all of it. */
  readonly difference?: Difference;
}

/** It takes the parts in the order of most templates: the system text, the tools, then the turns. */
export function departureOf(start: Input, sent: Input): Departure {
  if (start.kind === "text" && sent.kind === "text") {
    return { tools: 0, ...inText(start.text, sent.text, "the prompt", true) };
  }
  if (start.kind === "chat" && sent.kind === "chat") return inChat(start, sent);
  const difference = { where: "the kind of request", registered: start.kind, sent: sent.kind };
  return { text: 0, tools: 0, difference };
}

function inChat(start: ChatInput, sent: ChatInput): Departure {
  const systemCount = start.messages[0]?.role === "system" ? 1 : 0;
  const hasTurns = start.messages.length > systemCount;
  const inMessage = (message: Message, index: number): Partial<Departure> => {
    const isOpen = index === start.messages.length - 1 && (hasTurns || start.tools.length === 0);
    const place = index < systemCount ? "the system text" : `message ${index + 1}`;
    return betweenMessages(message, sent.messages[index], place, isOpen);
  };
  const parts = start.messages.map(inMessage);
  if (hasTurns || start.tools.length > 0) parts.splice(systemCount, 0, inTools(start, sent));

  const common = { text: 0, tools: 0 };
  for (const { text = 0, tools = 0, difference } of parts) {
    common.text += text;
    common.tools += tools;
    if (difference) return { ...common, difference };
  }
  return common;
}

function inTools(start: ChatInput, sent: ChatInput): Partial<Departure> {
  const textsOf = (tools: readonly Tool[]): string[] => tools.map((tool) => JSON.stringify(tool));
  const count = commonLength(textsOf(start.tools), textsOf(sent.tools));
  const tools = count === 0 ? 0 : JSON.stringify(sent.tools.slice(0, count)).length;
  const isSame = count === start.tools.length && count === sent.tools.length;
  return { tools, difference: isSame ? undefined : toolsDifference([start.tools], sent.tools) };
}

function betweenMessages(
  registered: Message,
  sent: Message | undefined,
  place: string,
  isOpen: boolean,
): Partial<Departure> {
  const inField = (field: keyof Message): Difference | undefined => {
    const [expected = "", found = ""] = [registered, sent].map((message) => {
      const value = message?.[field];
      return typeof value === "string" ? value : JSON.stringify(value);
    });
    if (expected === found) return undefined;
    return { ...textDifference(expected, found), where: `the ${field} of ${place}` };
  };
  const difference = (["role", "name", "toolCallId", "reasoning"] as const)
    .map(inField)
    .find(Boolean);
  if (difference || sent === undefined) return { difference };
  const endsInText = isOpen && registered.toolCalls === undefined;
  const content = inText(textOf(registered), textOf(sent), place, endsInText);
  return content.difference || endsInText
    ? content
    : { ...content, difference: inField("toolCalls") };
}

function inText(
  registered: string,
  sent: string,
  place: string,
  isOpen: boolean,
): Omit<Departure, "tools"> {
  const isSame = isOpen ? sent.startsWith(registered) : sent === registered;
  const difference = isSame ? undefined : textDifference(registered, sent, place);
  return { text: commonLength(registered, sent), difference };
}
