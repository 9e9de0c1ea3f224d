import { REASONING_EFFORTS } from "../../../../../proto/config/reasoning-efforts.ts";
import type { ChatInput, Message } from "../../../../core/request.ts";
import type { PublicPrompt } from "../../../../isolation/public-prompts.ts";
import { type Outline, ownRequest } from "../../wire/request/own-requests.ts";

/** Named requests on a prompt, for `doctor` to show what each gets. Nothing is decided by them. */
export function exampleRequests(prompt: PublicPrompt | undefined): Map<string, ChatInput> {
  const request = (stage: Outline["stage"], tools: Outline["tools"] = []): ChatInput =>
    ownRequest({ stage, tools, publicText: prompt?.text, hasPrivateSystem: prompt === undefined });
  const [single, history] = [request("firstTurn"), request("history")];
  const withTurns = (change: (turns: Message[]) => Message[], base = history): ChatInput => ({
    ...base,
    messages: [...base.messages.slice(0, 1), ...change(base.messages.slice(1))],
  });
  const say = (role: Message["role"]): Message => ({ role, content: "text" });
  const [publicTools] = prompt?.toolSets ?? [];
  const withTools = request("history", publicTools ?? "private");

  const examples = {
    "one turn": single,
    history,
    "one turn + later system message": withTurns((turns) => [...turns, say("system")], single),
    "one turn + private tools": request("firstTurn", "private"),
    ...(publicTools && { "one turn + public tools": request("firstTurn", publicTools) }),
    "tool results": request("toolResult"),
    "tool results + private tools": request("toolResult", "private"),
    "one turn + response format": {
      ...single,
      responseFormat: { kind: "schema", name: "reply", schema: { type: "object" } },
    },
    "assistant first": withTurns((turns) => [say("assistant"), ...turns]),
    "assistant last": withTurns((turns) => [...turns, say("assistant")]),
    "no user message": withTurns(() => [say("assistant")]),
    "repeated role": withTurns((turns) => [say("user"), ...turns]),
    "named messages": {
      ...history,
      messages: history.messages.map((message) => ({ ...message, name: "someone" })),
    },
    "earlier reasoning": withTurns((turns) =>
      turns.map((turn) => (turn.role === "assistant" ? { ...turn, reasoning: "text" } : turn)),
    ),
    "tool_choice none": { ...withTools, toolChoice: "none" },
    "tool_choice required": { ...withTools, toolChoice: "required" },
    "tool_choice named": { ...withTools, toolChoice: { name: withTools.tools[0]?.name ?? "" } },
    "parallel_tool_calls true": { ...withTools, allowsParallelToolCalls: true },
    "parallel_tool_calls false": { ...withTools, allowsParallelToolCalls: false },
    json_object: { ...history, responseFormat: { kind: "json" } },
  } satisfies Record<string, ChatInput | undefined>;

  const named = new Map(Object.entries(examples) as [string, ChatInput][]);
  for (const reasoningEffort of REASONING_EFFORTS) {
    named.set(`reasoning_effort ${reasoningEffort}`, { ...history, reasoningEffort });
  }
  return named;
}
