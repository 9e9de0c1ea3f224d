import { existsSync } from "node:fs";
import { join } from "node:path";
import { Template } from "@huggingface/jinja";
import { z } from "zod";
import { InputError, messageOf } from "../../proto/input/input-error.ts";
import { readTextFile } from "../../proto/input/text-file.ts";
import type { Message__Output as Message } from "../../proto/worker/generated/kvfence/v1/Message.ts";
import type { Tool__Output as Tool } from "../../proto/worker/generated/kvfence/v1/Tool.ts";
import { Refusal } from "../../proto/worker/refusal.ts";
import { readModelJson } from "../model/json-file.ts";
import { type CallSyntax, callSyntaxIn } from "../tools/call-syntax.ts";
import { withToolsAsText } from "../tools/tools-as-text.ts";

const PROBE_TOOL: Tool = {
  name: "kvfence_probe",
  description: "Shows whether a template writes out its tools.",
  parameters: '{"type":"object","properties":{}}',
};

const namedToken = z
  .union([z.string(), z.object({ content: z.string() }).transform((token) => token.content)])
  .nullish();

const namedTemplates = z
  .array(z.object({ name: z.string(), template: z.string() }))
  .transform((templates) => templates.find(({ name }) => name === "default")?.template);

const configSchema = z.object({
  chat_template: z.union([z.string(), namedTemplates]).nullish(),
  bos_token: namedToken,
  eos_token: namedToken,
});

/** A model's own way of writing a conversation as one text. */
export class ChatTemplate {
  readonly endToken: string;
  readonly callSyntax: CallSyntax;
  readonly #knowsTools: boolean;
  readonly #startToken: string;
  readonly #template: Template | undefined;

  constructor(folder: string) {
    const configPath = join(folder, "tokenizer_config.json");
    const templatePath = join(folder, "chat_template.jinja");
    const config = existsSync(configPath) ? readModelJson(configPath, configSchema) : undefined;
    const source = existsSync(templatePath) ? readTextFile(templatePath) : config?.chat_template;
    this.#startToken = config?.bos_token ?? "";
    this.endToken = config?.eos_token ?? "";
    try {
      // Python's Jinja reads every line ending as a line feed.
      this.#template = source ? new Template(source.replace(/\r\n?/g, "\n")) : undefined;
    } catch (error) {
      throw new InputError(`${folder}: the chat template does not parse: ${messageOf(error)}`);
    }
    const probe = this.#renderProbe();
    this.#knowsTools = probe.includes(PROBE_TOOL.name);
    this.callSyntax = this.#knowsTools ? callSyntaxIn(probe) : "tagged";
  }

  render(messages: readonly Message[], tools: readonly Tool[] = []): string {
    const functions = tools.map(templateFunction);
    if (this.#knowsTools) return this.#apply(messages, functions);
    return this.#apply(withToolsAsText(messages, functions), []);
  }

  #renderProbe(): string {
    const messages = [{ role: "user", content: "Hello", toolCalls: [] }];
    try {
      return this.#apply(messages, [templateFunction(PROBE_TOOL)]);
    } catch {
      // A template that fails on tools is given them as text.
      return "";
    }
  }

  #apply(messages: readonly Message[], functions: readonly object[]): string {
    const tools = functions.map((definition) => ({ type: "function", function: definition }));
    if (this.#template === undefined) {
      throw new Refusal(
        "template_rejected",
        "This model has no chat template. Use /v1/completions.",
      );
    }
    try {
      return this.#template.render({
        messages: messages.map(templateMessage),
        ...(tools.length > 0 && { tools }),
        add_generation_prompt: true,
        bos_token: this.#startToken,
        eos_token: this.endToken,
      });
    } catch {
      // A template's own message may quote the conversation.
      throw new Refusal(
        "template_rejected",
        "The model's chat template refused these messages. Some templates take no system " +
          "message, or need user and assistant turns to alternate.",
      );
    }
  }
}

/** Templates test for keys, so an absent field must have none. */
function templateMessage({ role, content, name, toolCalls, toolCallId }: Message): object {
  const calls = toolCalls.map((call) => ({
    id: call.id,
    type: "function",
    function: { name: call.name, arguments: parsedOrText(call.arguments) },
  }));
  return {
    role,
    content,
    ...(name !== undefined && { name }),
    ...(calls.length > 0 && { tool_calls: calls }),
    ...(toolCallId !== undefined && { tool_call_id: toolCallId }),
  };
}

/** Templates join the description to other text, and walk the parameters, without a test. */
function templateFunction({ name, description = "", parameters }: Tool): object {
  const none = { type: "object", properties: {} };
  return { name, description, parameters: parameters ? parsedOrText(parameters) : none };
}

function parsedOrText(json: string): unknown {
  try {
    return JSON.parse(json);
  } catch {
    return json;
  }
}
