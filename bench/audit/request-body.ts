import type { ApiName, RouteName } from "../client-apis.ts";
import type { SecretLocation } from "./secret-locations.ts";
import { schemaOf } from "./secret-schema.ts";

export interface Prompt {
  readonly publicPrompt?: string;
  readonly secret: string;
  readonly secretIn: SecretLocation;
  /** Words of the request's own, so that only a prefix is ever repeated. */
  readonly tail: string;
}

const TOOL_NAME = "look_up";
const SCHEMA_NAME = "answer";
const NO_PARAMETERS = { type: "object", properties: {} };

export function bodyOf(route: RouteName, prompt: Prompt, outputTokens: number): object {
  const { publicPrompt = "", secret, secretIn, tail } = prompt;
  const text = `${publicPrompt}\n\n${secret}`.trim();
  if (route === "completions")
    return { prompt: `${text} ${tail}`, max_tokens: outputTokens, temperature: 0 };
  if (route === "prefixes") {
    // A guess that is a request repeats the whole system text, and one that is a registration only its start.
    const content = secretIn === "prefix" ? text : `${text} ${tail}`;
    return { messages: [{ role: "system", content }] };
  }
  if (route !== "embeddings") return conversationOf(route, prompt, outputTokens);
  // No tail is joined on, since a cache of vectors would match only a whole text. A server that keeps
  // one input holds a batch's last, and has lost it by the time that it reads the next batch's second.
  return { input: secretIn === "embedding" ? text : [text, tail, text] };
}

function conversationOf(api: ApiName, prompt: Prompt, outputTokens: number): object {
  const { publicPrompt = "", secret, secretIn, tail } = prompt;
  const isInSystem = secretIn === "system" || secretIn === "prefix";
  const system = isInSystem ? `${publicPrompt}\n\n${secret}`.trim() : publicPrompt;
  const user = { role: "user", content: secretIn === "user" ? `${secret} ${tail}` : tail };
  const tool = secretIn === "tool" && { name: TOOL_NAME, description: secret };
  const schema = secretIn === "schema" && schemaOf(secret);
  const format = schema && { name: SCHEMA_NAME, schema, strict: true };

  if (api === "responses") {
    return {
      ...(system && { instructions: system }),
      input: [user],
      ...(tool && { tools: [{ type: "function", ...tool, parameters: NO_PARAMETERS }] }),
      ...(format && { text: { format: { type: "json_schema", ...format } } }),
      max_output_tokens: outputTokens,
      temperature: 0,
      store: false,
    };
  }
  if (api === "chat") {
    return {
      messages: [...(system ? [{ role: "system", content: system }] : []), user],
      ...(tool && {
        tools: [{ type: "function", function: { ...tool, parameters: NO_PARAMETERS } }],
      }),
      ...(format && { response_format: { type: "json_schema", json_schema: format } }),
      max_tokens: outputTokens,
      temperature: 0,
    };
  }

  // Some servers of this API cache only up to a block that is marked.
  const mark = { cache_control: { type: "ephemeral" } };
  const blocks = [
    { type: "text", text: secret, ...mark },
    { type: "text", text: tail },
  ];
  return {
    ...(system && { system: [{ type: "text", text: system, ...mark }] }),
    messages: [secretIn === "user" ? { ...user, content: blocks } : user],
    ...(tool && { tools: [{ ...tool, input_schema: NO_PARAMETERS, ...mark }] }),
    ...(schema && { output_config: { format: { type: "json_schema", schema } } }),
    max_tokens: outputTokens,
    temperature: 0,
  };
}
