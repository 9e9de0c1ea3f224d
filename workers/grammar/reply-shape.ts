import type { Chat__Output as Chat } from "../../proto/worker/generated/kvfence/v1/Chat.ts";
import type { CallSyntax } from "../tools/call-syntax.ts";
import { schemaRefusal } from "./schema-refusal.ts";

const MAX_SCHEMA_CHARACTERS = 131_072;
/** Without a limit, a small model that must call a tool often repeats calls without end. */
const MAX_FORCED_CALLS = 8;
const NO_PARAMETERS = '{"const":{}}';

/** What a constrained reply may be: JSON of one schema, or calls. Schemas are JSON text. */
export interface ReplyShape {
  readonly schema: string | undefined;
  readonly tools: readonly { readonly name: string; readonly parameters: string }[];
  readonly callSyntax: CallSyntax;
  readonly maxCalls: number;
}

/** Undefined where the model may say anything. */
export function replyShapeOf(chat: Partial<Chat>, callSyntax: CallSyntax): ReplyShape | undefined {
  const { tools = [], requiresCall, requiredTool, responseSchema } = chat;
  if (!requiresCall && responseSchema === undefined) return undefined;

  const callable = tools
    .filter(({ name }) => requiredTool === undefined || name === requiredTool)
    .map(({ name, parameters = NO_PARAMETERS }) => ({ name, parameters }));
  if (requiresCall && callable.length === 0) {
    throw schemaRefusal("tool_choice requires a tool that is not in tools");
  }
  const schema = requiresCall ? undefined : responseSchema;
  const size = callable.reduce((sum, tool) => sum + tool.parameters.length, schema?.length ?? 0);
  if (size > MAX_SCHEMA_CHARACTERS) {
    throw schemaRefusal(`together they have more than ${MAX_SCHEMA_CHARACTERS} characters`);
  }
  return { schema, tools: callable, callSyntax, maxCalls: chat.singleCall ? 1 : MAX_FORCED_CALLS };
}
