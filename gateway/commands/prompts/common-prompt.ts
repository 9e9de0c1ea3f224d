import { commonLength } from "../../../kvcache/prefix-cache.ts";
import type { ReasoningEffort } from "../../../proto/config/reasoning-efforts.ts";
import { InputError } from "../../../proto/input/input-error.ts";
import {
  type ChatInput,
  type InferenceRequest,
  type Message,
  systemTextOf,
  type Tool,
  textOf,
} from "../../core/request.ts";
import { commonPassagesOf } from "./common-passages.ts";

/** Requests whose openings agree this far are taken to come from one prompt. */
const GROUPING_LENGTH = 32;

export interface CommonPrompt {
  readonly kind: "chat" | "text";
  /** The start of the system text, which a chat may lack, or of a text completion. */
  readonly text: string;
  readonly tools: readonly Tool[];
  /** The messages after the system text. The last may be the start of a longer one. */
  readonly turns: readonly Message[];
  /** Common system text that comes after private text, and so is shared only if it is moved. */
  readonly passages: readonly string[];
  readonly efforts: readonly ReasoningEffort[];
  /** Some system text goes on past the common opening. */
  readonly hasTail: boolean;
  readonly samples: readonly InferenceRequest[];
  /** What the operator should know about the samples themselves. */
  readonly doubts: readonly string[];
}

const NOTHING = { tools: [], turns: [], passages: [], efforts: [], hasTail: false, doubts: [] };

/** What the requests on an application's main prompt have in common. Its side requests are left out. */
export function commonPromptOf(
  requests: readonly InferenceRequest[],
  { movesText }: { readonly movesText: boolean },
): CommonPrompt {
  const samples = mainGroupOf(requests);
  if (samples.length < 2) {
    throw new InputError(
      `expected at least two requests that open alike, and found none among ` +
        `${requests.length}. If something that varies, such as a date, comes first, have the ` +
        "client send it last.",
    );
  }
  const chats = samples.flatMap(({ input }) => (input.kind === "chat" ? input : []));
  const common =
    chats.length > 0 ? commonChatOf(chats, movesText) : commonTextOf(samples.map(openingOf));
  if (common.text === "" && common.turns.length === 0) {
    throw new InputError(
      "the requests differ within their first sentence, or are all from one conversation",
    );
  }
  return { ...common, samples };
}

function commonTextOf(texts: readonly string[]): Omit<CommonPrompt, "samples"> {
  // Where one is the start of all the others, nothing shows where its private part begins.
  const text = commonOpeningOf(texts);
  const isWhole = texts.some((each) => each.trimEnd() === text);
  return { ...NOTHING, kind: "text", text: isWhole ? "" : text };
}

function commonChatOf(
  samples: readonly ChatInput[],
  movesText: boolean,
): Omit<CommonPrompt, "samples"> {
  const texts = samples.map((sample) => systemTextOf(sample) ?? "");
  const text = commonOpeningOf(texts);
  const toolLists = samples.map(({ tools }) => tools).filter((tools) => tools.length > 0);
  const tools = commonToolsOf(toolLists);
  const hasTail = texts.some((each) => each.trimEnd() !== text);
  const conversations = samples.map(({ messages }) => messages.slice(texts[0] ? 1 : 0));
  const commonTurns = commonTurnsOf(conversations);
  const turns = hasTail ? [] : commonTurns;
  const passages =
    movesText && text !== "" && tools.length > 0 ? commonPassagesOf(samples, text) : [];
  const prefersPassages = passages.join("").length > turns.map(textOf).join("").length;

  const doubts: string[] = [];
  if (text !== "" && new Set(texts).size === 1) {
    doubts.push(
      "Every sample has the same system text, so nothing shows which part is private. Add " +
        "samples from another user, folder and day.",
    );
  }
  const longerCount = toolLists.filter((list) => list.length > tools.length).length;
  if (longerCount > 0) {
    doubts.push(
      `The samples' tools differ: ${longerCount} of ${toolLists.length} sent others besides the ` +
        "common ones. The worker and the plugins share the common ones with such a request, but " +
        "not what follows them. A stock engine shares none of its tools.",
    );
  }
  if (hasTail && (commonTurns.length > 1 || (!movesText && tools.length > 0))) {
    doubts.push(
      "The samples' system texts end differently, so the common tools or turns that follow are " +
        "not shared. Have the client send what varies in a later message.",
    );
  }
  if (prefersPassages) {
    doubts.push(
      "The passages will be sent before system text that they now follow, in the first user " +
        "turn. Remove any that refers to the text around it, or that users must not override.",
    );
  }
  const efforts = [...new Set(samples.flatMap(({ reasoningEffort }) => reasoningEffort ?? []))];
  const rest = prefersPassages ? { turns: [], passages } : { turns, passages: [] };
  return { kind: "chat", text, tools, ...rest, efforts, hasTail, doubts };
}

function openingOf({ input }: InferenceRequest): string {
  if (input.kind === "text") return input.text;
  return input.messages.slice(0, 1).map(textOf).join("");
}

/** The same for requests that open alike, and absent for one that could have no public prompt. */
export function groupKeyOf(request: InferenceRequest): string | undefined {
  const { input, pooling } = request;
  const text = openingOf(request);
  if (pooling || text.trim() === "") return undefined;
  const role = input.kind === "chat" ? input.messages[0]?.role : "";
  return `${role} ${text.slice(0, GROUPING_LENGTH)}`;
}

function mainGroupOf(requests: readonly InferenceRequest[]): InferenceRequest[] {
  const groups = new Map<string, { samples: InferenceRequest[]; size: number }>();
  for (const request of requests) {
    const key = groupKeyOf(request);
    if (key === undefined) continue;
    const { input } = request;
    const text = openingOf(request);
    const { samples, size } = groups.get(key) ?? { samples: [], size: 0 };
    const ownSize = text.length + (input.kind === "chat" ? JSON.stringify(input.tools).length : 0);
    groups.set(key, { samples: [...samples, request], size: size + ownSize });
  }
  const repeated = [...groups.values()].filter(({ samples }) => samples.length > 1);
  return repeated.sort((left, right) => right.size - left.size)[0]?.samples ?? [];
}

/** It ends with a whole line or sentence, since two private values often begin alike. */
function commonOpeningOf([first = "", ...others]: readonly string[]): string {
  const length = Math.min(...others.map((other) => commonLength(first, other)));
  const common = first.slice(0, length);
  const endsLine = (text: string): boolean => /^[\r\n]?$/.test(text.charAt(length));
  if ([first, ...others].every(endsLine)) return common.trimEnd();
  const lineEnd = common.trimStart().includes("\n") ? common.lastIndexOf("\n") : 0;
  const opening = common.slice(0, lineEnd || common.lastIndexOf(". ") + 1).trimEnd();
  // A last heading belongs with the section that differs.
  return opening.replace(/\n\n#+ .*$/, "").trimEnd();
}

/** None where one conversation is the start of all the others, since that may be one person's. */
function commonTurnsOf([first = [], ...others]: readonly (readonly Message[])[]): Message[] {
  const textsOf = (messages: readonly Message[]): string[] =>
    messages.map((message) => JSON.stringify(message));
  const count = Math.min(...others.map((other) => commonLength(textsOf(first), textsOf(other))));
  const next = [first, ...others].flatMap((messages) => messages[count] ?? []);
  if (next.length <= others.length) return [];

  const headOf = (message: Message): string => JSON.stringify({ ...message, content: "" });
  const isAlike = new Set(next.map(headOf)).size === 1;
  const start = isAlike ? commonOpeningOf(next.map(textOf)) : "";
  const open = next.slice(0, start ? 1 : 0).map((message) => ({ ...message, content: start }));
  const turns = [...first.slice(0, count), ...open];
  const endAt = first.slice(0, turns.length).findIndex((message) => !canRegister(message));
  return endAt < 0 ? turns : turns.slice(0, endAt);
}

function canRegister({ role, content, reasoning }: Message): boolean {
  return role !== "system" && typeof content === "string" && reasoning === undefined;
}

function commonToolsOf([first = [], ...others]: readonly (readonly Tool[])[]): Tool[] {
  const lists = others.map((tools) => new Set(tools.map((tool) => JSON.stringify(tool))));
  return first.filter((tool) => lists.every((list) => list.has(JSON.stringify(tool))));
}
