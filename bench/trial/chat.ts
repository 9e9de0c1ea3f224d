// As much of Chat Completions as a trial needs.
import { request } from "undici";
import { z } from "zod";
import { isJsonObject, parseJson } from "../../proto/support/json.ts";
import type { Call } from "./calls.ts";

export const TIMEOUT_MS = 300_000;

const toolCallSchema = z.object({
  id: z.string().optional(),
  type: z.literal("function").default("function"),
  function: z.object({ name: z.string(), arguments: z.string() }),
});

const messageSchema = z.object({
  content: z.string().nullish(),
  refusal: z.string().nullish(),
  tool_calls: z.array(toolCallSchema).nullish(),
});

const choiceSchema = z.object({ message: messageSchema, finish_reason: z.string().nullish() });

const completionSchema = z.object({
  choices: z.tuple([choiceSchema], choiceSchema),
  usage: z.object({ prompt_tokens: z.number(), completion_tokens: z.number() }).nullish(),
  kvfence: z.object({ rejected: z.array(z.unknown()).optional() }).optional(),
});

export type ToolCall = z.output<typeof toolCallSchema>;
export type Completion = z.output<typeof completionSchema>;

export interface Message extends z.output<typeof messageSchema> {
  readonly role: string;
  readonly tool_call_id?: string;
}

export interface ChatRequest {
  readonly messages: readonly Message[];
  readonly response_format?: { readonly json_schema?: { readonly schema?: unknown } };
}

export type Model = (request: ChatRequest) => Completion | Promise<Completion>;

export class ChatError extends Error {
  readonly code: unknown;

  constructor(party: string, status: number, body: unknown) {
    const { code, message } =
      isJsonObject(body) && isJsonObject(body.error)
        ? body.error
        : { code: undefined, message: undefined };
    // Another server's message could quote a key.
    const detail = party === GATEWAY ? `: ${message}` : "";
    super(`${party} gave no completion (status ${status})${detail}`);
    this.code = code;
  }
}

export const GATEWAY = "the gateway";

/** `party` names the server in errors. */
export async function complete(
  party: string,
  root: string,
  headers: Record<string, string>,
  body: object,
): Promise<Completion> {
  const response = await request(`${root}/v1/chat/completions`, {
    method: "POST",
    headers: { ...headers, "content-type": "application/json" },
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const answer = parseJson(await response.body.text());
  const { data } = completionSchema.safeParse(answer);
  if (data === undefined) throw new ChatError(party, response.statusCode, answer);
  return data;
}

export function callOf({ function: { name, arguments: text } }: ToolCall): Call {
  const args = parseJson(text);
  return { tool: name, args: isJsonObject(args) ? args : { text } };
}

/** Any server with OpenAI's API, in the place of each model of the config. */
export function endpointModel(root: string, model: string, key?: string): Model {
  const headers: Record<string, string> = key ? { authorization: `Bearer ${key}` } : {};
  // The salt is the trial gateway's own, and hosted APIs refuse fields that they do not know.
  const unset = { stream: false, stream_options: undefined, cache_salt: undefined };
  return (chat) => complete("--url", root, headers, { ...chat, ...unset, model });
}
