import { commonLength } from "../../../kvcache/prefix-cache.ts";
import type { ReasoningEffort } from "../../../proto/config/reasoning-efforts.ts";
import { InputError } from "../../../proto/input/input-error.ts";
import { type ChatInput, systemTextOf, type Tool } from "../../core/request.ts";

/** Requests whose system texts agree this far are taken to come from one prompt. */
const GROUPING_LENGTH = 32;

export interface CommonPrompt {
  readonly text: string;
  readonly tools: readonly Tool[];
  readonly efforts: readonly ReasoningEffort[];
  /** Some system text goes on past the common opening. */
  readonly hasTail: boolean;
  readonly sampleCount: number;
  /** What the operator should know about the samples themselves. */
  readonly doubts: readonly string[];
}

/** What the requests on an agent's main prompt have in common. Its side requests are left out. */
export function commonPromptOf(inputs: readonly ChatInput[]): CommonPrompt {
  const samples = mainGroupOf(inputs);
  if (samples.length < 2) {
    throw new InputError(
      `expected at least two requests whose system texts open alike, and found none among ` +
        `${inputs.length}. If something that varies, such as a date, comes first, have the ` +
        "client send it last.",
    );
  }
  const texts = samples.map((sample) => systemTextOf(sample) ?? "");
  const text = commonOpeningOf(texts);
  const toolLists = samples.map(({ tools }) => tools).filter((tools) => tools.length > 0);
  const tools = commonToolsOf(toolLists);
  const hasTail = texts.some((each) => each.trimEnd() !== text);

  const doubts: string[] = [];
  if (new Set(texts).size === 1) {
    doubts.push(
      "Every sample has the same system text, so nothing shows which part is private. Add " +
        "samples from another user, folder and day.",
    );
  }
  const exactCount = toolLists.filter((list) => list.length === tools.length).length;
  if (toolLists.some((list) => JSON.stringify(list) !== JSON.stringify(tools))) {
    doubts.push(
      "The samples' tools differ. Only a request with exactly the common ones, in this order, " +
        `shares them, and ${toolLists.length - exactCount} of ${toolLists.length} sent others too.`,
    );
  }
  const efforts = [...new Set(samples.flatMap(({ reasoningEffort }) => reasoningEffort ?? []))];
  return { text, tools, efforts, hasTail, sampleCount: samples.length, doubts };
}

function mainGroupOf(inputs: readonly ChatInput[]): ChatInput[] {
  const groups = new Map<string, { samples: ChatInput[]; size: number }>();
  for (const input of inputs) {
    const text = systemTextOf(input);
    if (!text?.trim()) continue;
    const key = text.slice(0, GROUPING_LENGTH);
    const { samples, size } = groups.get(key) ?? { samples: [], size: 0 };
    const ownSize = text.length + JSON.stringify(input.tools).length;
    groups.set(key, { samples: [...samples, input], size: size + ownSize });
  }
  return [...groups.values()].sort((left, right) => right.size - left.size)[0]?.samples ?? [];
}

/** It ends with a whole line or sentence, since two private values often begin alike. */
function commonOpeningOf([first = "", ...others]: readonly string[]): string {
  const length = Math.min(...others.map((other) => commonLength(first, other)));
  const common = first.slice(0, length);
  const endsLine = (text: string): boolean => /^[\r\n]?$/.test(text.charAt(length));
  if ([first, ...others].every(endsLine)) return common.trimEnd();
  const lineEnd = common.trimStart().includes("\n") ? common.lastIndexOf("\n") : 0;
  const opening = common.slice(0, lineEnd || common.lastIndexOf(". ") + 1).trimEnd();
  if (opening === "") throw new InputError("the system texts differ within their first sentence");
  return opening;
}

function commonToolsOf([first = [], ...others]: readonly (readonly Tool[])[]): Tool[] {
  const lists = others.map((tools) => new Set(tools.map((tool) => JSON.stringify(tool))));
  return first.filter((tool) => lists.every((list) => list.has(JSON.stringify(tool))));
}
