import type { JsonObject } from "../../core/request.ts";
import { digestsOfAnswer } from "../../guards/endorsement/endorsements.ts";
import { endorsedToolsOf } from "../../guards/reader/contract.ts";
import type { Caller } from "../../identity/caller.ts";
import type { OuterRequest } from "../../pipeline/ask-model.ts";
import type { CheckedCall, ToolRequest } from "../check-call.ts";
import { type Host, MCP_PATH } from "../parts.ts";
import type { AskReader } from "./built-ins.ts";

/** The reader's request is the caller's own: its rates, budget, cache domain and release check apply. */
export function readerFor(
  { caller, session, headers, signal }: ToolRequest,
  { label }: CheckedCall,
  permit: OuterRequest["permit"],
  { latest, endorsements, askModel }: Pick<Host, "latest" | "endorsements" | "askModel">,
): AskReader {
  const { policy } = caller;
  // The schema is pinned by `mcp.reader`, and the session and its endorsements are seen to here.
  const reader = { ...policy.reader, schemas: undefined, endorsed: undefined };
  const asReader: Caller = {
    ...caller,
    tools: undefined,
    policy: { ...policy, reader },
  };
  return async (messages, schema) => {
    const body = {
      model: latest.config.mcp.reader?.model,
      messages,
      response_format: { type: "json_schema", json_schema: { name: "answer", schema } },
      user: session.endUsers[0],
      // One key may serve many people, also where no end user is named.
      cache_salt: session.name.id,
      kvfence: { labels: [label] },
    };
    const outer = { route: MCP_PATH, caller: asReader, headers, signal, permit };
    const answer: JsonObject = JSON.parse(await askModel(body, outer));
    const tools = endorsedToolsOf(schema, policy.reader);
    const vouched = { tools, digests: digestsOfAnswer(answer), label };
    if (tools.length > 0) await endorsements.add(session.name, vouched);
    return answer;
  };
}
