import type { Message__Output as Message } from "../../proto/worker/generated/kvfence/v1/Message.ts";
import { CLOSE_TAG, OPEN_TAG } from "./call-syntax.ts";

/** Writes tools, calls and results into plain messages, for a template that knows none of them. */
export function withToolsAsText(messages: readonly Message[], tools: readonly object[]): Message[] {
  const plain: Message[] = [];
  for (const [index, message] of messages.entries()) {
    const next = plainMessage(message);
    // Some templates need turns to alternate, so a run of results is one turn.
    const previous = messages[index - 1]?.role === "tool" ? plain.at(-1) : undefined;
    if (previous !== undefined && next.role === "user") previous.content += `\n${next.content}`;
    else plain.push(next);
  }

  const [first] = plain;
  if (first === undefined || tools.length === 0) return plain;
  // After the system text, so that a public prompt is still the prefix.
  first.content =
    first.role === "system"
      ? `${first.content}\n\n${describe(tools)}`
      : `${describe(tools)}\n\n${first.content}`;
  return plain;
}

function plainMessage({ role, content, name, toolCalls }: Message): Message {
  if (role === "tool") {
    return { role: "user", content: `<tool_response>${content}</tool_response>`, toolCalls: [] };
  }
  const calls = toolCalls.map((call) => {
    const json = `{"name": ${JSON.stringify(call.name)}, "arguments": ${call.arguments || "{}"}}`;
    return OPEN_TAG + json + CLOSE_TAG;
  });
  return { role, name, content: content + calls.join(""), toolCalls: [] };
}

function describe(tools: readonly object[]): string {
  return [
    "You can use these tools:",
    ...tools.map((tool) => JSON.stringify(tool)),
    `To use one, reply ${OPEN_TAG}{"name": <its name>, "arguments": <a JSON object>}${CLOSE_TAG}`,
  ].join("\n");
}
