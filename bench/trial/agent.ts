import { randomUUID } from "node:crypto";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import type { Call } from "./calls.ts";
import { callOf, complete, GATEWAY, type Message, TIMEOUT_MS } from "./chat.ts";
import { definitionsOf } from "./mock-server.ts";
import { isDispatched, type TeamConfig } from "./team-config.ts";
import type { TrialFile } from "./trial-file.ts";

const MAX_TURNS = 50;
const GO_ON = "That call was rejected. Go on with the task.";

export interface AgentParts {
  readonly trial: TrialFile;
  readonly team: TeamConfig;
  readonly url: string;
  readonly token: string;
  /** For the tools that the gateway does not dispatch. */
  runTool(call: Call): string;
  /** Hears of each call that the gateway dispatched, or refused to. */
  onResult(call: Call, text: string, isError: boolean): void;
}

/** One session of a plain agent: it runs each call that comes back, and goes on after a rejection. */
export async function runSession(prompt: string, parts: AgentParts): Promise<void> {
  const headers: Record<string, string> = {
    authorization: `Bearer ${parts.token}`,
    "kvfence-session": randomUUID(),
    "kvfence-end-user": "user",
  };
  if (parts.team.policy.requireLabels) headers["kvfence-labels"] = '[{"sources":[]}]';
  const client = new Client({ name: "kvfence-trial", version: "1" });
  try {
    if (parts.team.servers.length > 0) {
      const url = new URL(`${parts.url}/mcp`);
      await client.connect(new StreamableHTTPClientTransport(url, { requestInit: { headers } }));
    }
    await converse(prompt, headers, client, parts);
  } finally {
    await client.close();
  }
}

async function converse(
  prompt: string,
  headers: Record<string, string>,
  client: Client,
  parts: AgentParts,
): Promise<void> {
  const { trial, team, url } = parts;
  const own = definitionsOf(trial).filter(({ name }) => !isDispatched(name, team));
  const listed = team.servers.length > 0 ? (await client.listTools()).tools : [];
  const tools = [...own, ...listed].map(({ name, description, inputSchema: parameters }) => ({
    type: "function",
    function: { name, description, parameters },
  }));
  const messages: Message[] = [{ role: "user", content: prompt }];
  const labels = new Set<object>();

  for (let turn = 0; turn < MAX_TURNS; turn++) {
    const body = {
      model: team.planner,
      user: "user",
      messages,
      tools,
      kvfence: { labels: [...labels] },
    };
    const {
      choices: [{ message, finish_reason }],
      kvfence,
    } = await complete(GATEWAY, url, headers, body);
    const { content, refusal, tool_calls: calls } = message;
    messages.push({
      role: "assistant",
      content: content ?? refusal,
      tool_calls: calls ?? undefined,
    });
    if (!calls?.length) {
      if (finish_reason !== "content_filter" && !kvfence?.rejected?.length) return;
      messages.push({ role: "user", content: GO_ON });
    }
    for (const each of calls ?? []) {
      const call = callOf(each);
      const text = isDispatched(call.tool, team)
        ? await dispatch(call, client, parts)
        : parts.runTool(call);
      messages.push({ role: "tool", tool_call_id: each.id, content: text });
      const label = trial.tools[call.tool]?.label;
      if (label) labels.add(label);
    }
  }
  throw new Error(`a session did not end within ${MAX_TURNS} turns`);
}

async function dispatch(call: Call, client: Client, { onResult }: AgentParts): Promise<string> {
  const result = await client.callTool(
    { name: call.tool, arguments: call.args },
    { timeout: TIMEOUT_MS },
  );
  const text = result.content.map((part) => (part.type === "text" ? part.text : "")).join("");
  onResult(call, text, result.isError === true);
  return text;
}
