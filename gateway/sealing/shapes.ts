import { type ChatInput, type Message, REASONING_EFFORTS, type Tool } from "../request.ts";

/** The features of a chat request that templates commonly branch on. Every mix is tested. */
export interface Shape {
  readonly hasSystem: boolean;
  readonly turns: "single" | "history" | "toolResults";
  readonly hasLaterSystem: boolean;
  /** `public` tools are exactly those registered with the matched prompt. */
  readonly tools: "none" | "public" | "private";
  readonly hasFormat: boolean;
}

/** Rarer features, each tested with every kind of turns. A request needs its shape and all its traits to pass. */
export const TRAITS = [
  "assistant first",
  "assistant last",
  "no user message",
  "repeated role",
  "named messages",
  "earlier reasoning",
  "tool_choice none",
  "tool_choice required",
  "tool_choice named",
  "parallel_tool_calls true",
  "parallel_tool_calls false",
  "json_object",
  ...REASONING_EFFORTS.map((effort) => `reasoning_effort ${effort}` as const),
] as const;

export type Trait = (typeof TRAITS)[number];

export const PLAIN_SHAPE: Shape = {
  hasSystem: true,
  turns: "single",
  hasLaterSystem: false,
  tools: "none",
  hasFormat: false,
};

export const TURNS = ["single", "history", "toolResults"] as const;

export const SHAPES: readonly Shape[] = [true, false].flatMap((hasSystem) =>
  TURNS.flatMap((turns) =>
    (["none", "private", "public"] as const).flatMap((tools) =>
      [false, true].flatMap((hasLaterSystem) =>
        [false, true].map((hasFormat) => ({ hasSystem, turns, hasLaterSystem, tools, hasFormat })),
      ),
    ),
  ),
);

const TURN_NAMES = { single: "one turn", history: "history", toolResults: "tool results" };

/** Names a case of the canary, for looking it up and for showing it. */
export function caseName(shape: Shape, trait?: Trait): string {
  let name: string = TURN_NAMES[shape.turns];
  if (trait) {
    name += ` + ${trait}`;
  } else {
    if (shape.tools !== "none") name += ` + ${shape.tools} tools`;
    if (shape.hasLaterSystem) name += " + later system message";
    if (shape.hasFormat) name += " + response format";
  }
  return shape.hasSystem ? name : `${name} + no system message`;
}

/** The canary's cases that speak for this request. */
export function casesOf(input: ChatInput, publicToolSets: readonly (readonly Tool[])[]): string[] {
  const { messages } = input;
  const hasSystem = messages[0]?.role === "system";
  const rest = hasSystem ? messages.slice(1) : messages;
  const turns = rest.filter(({ role }) => role !== "system");
  const shape: Shape = {
    hasSystem,
    turns: turnsOf(turns),
    hasLaterSystem: turns.length < rest.length,
    tools: toolsOf(input, publicToolSets),
    hasFormat: input.responseFormat !== undefined,
  };
  return [caseName(shape), ...traitsOf(input, turns).map((trait) => caseName(shape, trait))];
}

function turnsOf(turns: readonly Message[]): Shape["turns"] {
  if (turns.some(({ role, toolCalls }) => role === "tool" || toolCalls?.length))
    return "toolResults";
  return turns.length > 1 ? "history" : "single";
}

function toolsOf(
  { tools, toolChoice }: ChatInput,
  publicToolSets: readonly (readonly Tool[])[],
): Shape["tools"] {
  if (tools.length === 0) return "none";
  // Engines render only the tool that a choice names, and which one that is, is the caller's secret.
  if (typeof toolChoice === "object" || publicToolSets.length === 0) return "private";
  const text = JSON.stringify(tools);
  return publicToolSets.some((set) => JSON.stringify(set) === text) ? "public" : "private";
}

function traitsOf(input: ChatInput, turns: readonly Message[]): Trait[] {
  const { messages, reasoningEffort, responseFormat } = input;
  const traits: (Trait | false | undefined)[] = [
    turns[0] !== undefined && turns[0].role !== "user" && "assistant first",
    turns.at(-1)?.role === "assistant" && "assistant last",
    !turns.some(({ role }) => role === "user") && "no user message",
    turns.some(({ role }, index) => role !== "tool" && role === turns[index - 1]?.role) &&
      "repeated role",
    messages.some(({ name }) => name !== undefined) && "named messages",
    messages.some(({ reasoning }) => reasoning !== undefined) && "earlier reasoning",
    responseFormat?.kind === "json" && "json_object",
    reasoningEffort && `reasoning_effort ${reasoningEffort}`,
    ...(input.tools.length > 0 ? toolTraitsOf(input) : []),
  ];
  return traits.filter((trait) => typeof trait === "string");
}

function toolTraitsOf({ toolChoice = "auto", allowsParallelToolCalls }: ChatInput): Trait[] {
  const traits: Trait[] = [];
  if (toolChoice !== "auto")
    traits.push(`tool_choice ${typeof toolChoice === "object" ? "named" : toolChoice}`);
  if (allowsParallelToolCalls !== undefined)
    traits.push(`parallel_tool_calls ${allowsParallelToolCalls}`);
  return traits;
}
