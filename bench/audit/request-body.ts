import type { ApiName } from "../client-apis.ts";
import type { SecretPlace } from "./samples.ts";

export interface Prompt {
  readonly publicPrompt?: string;
  readonly secret: string;
  readonly secretIn: SecretPlace;
  /** Words of the request's own, so that only a prefix is ever repeated. */
  readonly tail: string;
}

const TOOL_NAME = "look_up";
const NO_PARAMETERS = { type: "object", properties: {} };

export function bodyOf(api: ApiName, prompt: Prompt, outputTokens: number): object {
  const { publicPrompt = "", secret, secretIn, tail } = prompt;
  const system = secretIn === "system" ? `${publicPrompt}\n\n${secret}`.trim() : publicPrompt;
  const user = { role: "user", content: secretIn === "user" ? `${secret} ${tail}` : tail };
  const tool = secretIn === "tool" && { name: TOOL_NAME, description: secret };

  if (api === "responses") {
    return {
      ...(system && { instructions: system }),
      input: [user],
      ...(tool && { tools: [{ type: "function", ...tool, parameters: NO_PARAMETERS }] }),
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
    max_tokens: outputTokens,
    temperature: 0,
  };
}
