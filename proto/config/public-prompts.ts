import { z } from "zod";
import { name } from "./fields.ts";
import { REASONING_EFFORTS } from "./reasoning-efforts.ts";

// A request's tools are compared with these as text, so both list their fields in this order.
const toolSchema = z.strictObject({
  type: z.literal("function").optional().describe("Always `function`."),
  function: z
    .strictObject({
      name: z.string().min(1).describe("Its name."),
      description: z.string().optional().describe("What it does."),
      parameters: z
        .record(z.string(), z.unknown())
        .optional()
        .describe("Its arguments' JSON Schema."),
      strict: z.boolean().optional().describe("As in OpenAI's API."),
    })
    .describe("The tool, in OpenAI's form."),
});

export const toolListSchema = z.array(toolSchema);

const toolCallSchema = z.strictObject({
  id: z.string().describe("What its result calls it."),
  type: z.literal("function").optional().describe("Always `function`."),
  function: z
    .strictObject({
      name: z.string().min(1).describe("The tool's name."),
      arguments: z.string().describe("A JSON object, as text."),
    })
    .describe("The call, in OpenAI's form."),
});

const messageSchema = z
  .strictObject({
    role: z.enum(["user", "assistant", "tool"]).describe("Whose turn it is."),
    content: z.string().nullish().describe("Its text. The last may be the start of a longer one."),
    name: z.string().optional().describe("Its author."),
    tool_calls: z.array(toolCallSchema).optional().describe("An assistant's calls."),
    tool_call_id: z.string().optional().describe("The call that a tool answers."),
  })
  .refine(({ role, content }) => role === "assistant" || typeof content === "string", {
    error: "expected content",
  })
  .refine(({ role, tool_calls }) => role === "assistant" || tool_calls === undefined, {
    error: "only an assistant has tool_calls",
  });

export const messageListSchema = z.array(messageSchema).min(1);

/** Each is looked for in every request that starts with its prompt. */
export const MAX_PASSAGES = 32;

export const passageListSchema = z.array(z.string().trim().min(1)).min(1).max(MAX_PASSAGES);

export const publicPromptSchema = z
  .strictObject({
    text: z.string().optional().describe("The system prompt, unless `file` gives it."),
    file: z
      .string()
      .min(1)
      .optional()
      .describe("A file that holds it. Variables are not expanded there."),
    tools: toolListSchema.optional().describe("Tool definitions that are public too."),
    toolsFile: z.string().min(1).optional().describe("The same list in a JSON file."),
    messages: messageListSchema.optional().describe("Public turns that follow the system prompt."),
    messagesFile: z.string().min(1).optional().describe("The same list in a JSON file."),
    prompt: z
      .string()
      .min(1)
      .optional()
      .describe("The start of a text completion, in place of all these."),
    promptFile: z.string().min(1).optional().describe("A file that holds that start."),
    passages: passageListSchema
      .optional()
      .describe("Public paragraphs of later system text, which are moved before the private tail."),
    passagesFile: z.string().min(1).optional().describe("The same list in a JSON file."),
    privateTail: z
      .enum(["system", "user"])
      .optional()
      .describe("`user` moves the rest of the system message to the first user turn."),
    efforts: z
      .array(z.enum(REASONING_EFFORTS))
      .optional()
      .describe("Reasoning efforts that it is also shared for."),
    tenants: z
      .array(name)
      .min(1)
      .optional()
      .describe("Shares it only within each of these tenants."),
  })
  .refine(({ text, file }) => text === undefined || file === undefined, {
    error: "expected either text or file",
  })
  .refine(
    (entry) =>
      (entry.text ??
        entry.file ??
        entry.messages ??
        entry.messagesFile ??
        entry.prompt ??
        entry.promptFile) !== undefined,
    {
      error: "expected either text or file, or messages, messagesFile or prompt",
    },
  )
  .refine(
    ({ tenants: _, ...rest }) =>
      (rest.prompt ?? rest.promptFile) === undefined || Object.keys(rest).length === 1,
    {
      error: "expected nothing but tenants beside prompt",
    },
  )
  .refine(({ messages, messagesFile }) => messages === undefined || messagesFile === undefined, {
    error: "expected messages or messagesFile, not both",
  })
  .refine(({ passages, passagesFile }) => passages === undefined || passagesFile === undefined, {
    error: "expected passages or passagesFile, not both",
  })
  .refine(
    ({ passages, passagesFile, messages, messagesFile, privateTail }) =>
      (passages ?? passagesFile) === undefined ||
      (privateTail === "user" && (messages ?? messagesFile) === undefined),
    { error: "expected privateTail: user beside passages, and no messages" },
  )
  .refine(({ tools, toolsFile }) => tools === undefined || toolsFile === undefined, {
    error: "expected tools or toolsFile, not both",
  });

export type PublicPromptEntry = z.output<typeof publicPromptSchema>;
export type PublicMessage = z.output<typeof messageSchema>;
