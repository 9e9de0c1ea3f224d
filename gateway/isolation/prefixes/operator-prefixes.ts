import { derive } from "../../../kvcache/derive.ts";
import type { PublicPromptConfig } from "../../../proto/config/config.ts";
import type { PublicMessage } from "../../../proto/config/public-prompts.ts";
import type { ChatInput, Message, TextInput } from "../../core/request.ts";
import { openingOf } from "../passages.ts";
import { operatorAudience, type Prefix } from "./prefix.ts";

/** What an entry of `publicPrompts` registers beyond its system text, for each audience and adapter. */
export function operatorPrefixesOf(
  secret: string,
  config: PublicPromptConfig,
  adapters: readonly string[],
): Prefix[] {
  const { name, tenants = [undefined] } = config;
  return inputsOf(config).flatMap((input) =>
    tenants.flatMap((tenant) => {
      const audience = operatorAudience(secret, tenant);
      const within = tenant === undefined ? [] : [operatorAudience(secret)];
      return [undefined, ...adapters].map((adapter) => {
        const id = derive(secret, "public partition", [
          audience.id,
          name,
          adapter,
          JSON.stringify(input),
        ]);
        return { id, name, input, audience, within, adapter };
      });
    }),
  );
}

/** A file saved on Windows matches clients that send it as saved, and clients that send line feeds. */
export function spellingsOf(text: string | undefined): string[] {
  return text === undefined ? [] : [...new Set([text.replace(/\r\n?/g, "\n"), text])];
}

function inputsOf(config: PublicPromptConfig): (ChatInput | TextInput)[] {
  const { text, prompt, passages, efforts = [] } = config;
  const messages = passages
    ? [{ role: "user", content: openingOf(passages) } as const]
    : config.messages;
  if (messages === undefined) return spellingsOf(prompt).map((text) => ({ kind: "text", text }));
  const tools = config.tools?.map((tool) => tool.function) ?? [];
  const turns = messages.map(turnOf);
  const conversations =
    text === undefined
      ? [turns]
      : spellingsOf(text).map((content): Message[] => [{ role: "system", content }, ...turns]);
  return conversations.flatMap((messages) =>
    [undefined, ...efforts].map((reasoningEffort) => ({
      kind: "chat" as const,
      messages,
      tools,
      reasoningEffort,
    })),
  );
}

function turnOf({ role, content, name, tool_calls, tool_call_id }: PublicMessage): Message {
  const calls = tool_calls?.map((call) => ({ id: call.id, ...call.function }));
  const toolCalls = calls?.length ? calls : undefined;
  return { role, content: content ?? "", name, toolCalls, toolCallId: tool_call_id };
}
