import { z } from "zod";

export const API_NAMES = ["chat", "responses", "messages"] as const;
export type ApiName = (typeof API_NAMES)[number];
/** Those for conversations, the two that take bare text, and kvfence's own for registering a prefix. */
export type RouteName = ApiName | "completions" | "embeddings" | "prefixes";

export interface Usage {
  readonly promptTokens?: number;
  readonly cachedTokens?: number;
  readonly outputTokens?: number;
}

/** What one event of a stream says, or the one body of a whole reply. */
export interface ReplyPart {
  /** Present where it carries output of any kind. */
  readonly output?: string;
  /** That output, if it is the answer's own text. */
  readonly text?: string;
  /** The model's own numbers in it: log probabilities, or the parts of vectors. */
  readonly scores?: readonly number[];
  readonly isFinished?: boolean;
  readonly hasFailed?: boolean;
  readonly usage?: Usage;
  /** The rest of it, without the output. */
  readonly metadata?: object;
}

/** What differs between the APIs, for a client that times them. */
export interface ClientApi {
  /** What a reply is called. */
  readonly noun: string;
  readonly path: string;
  streamFields(fields: { readonly stream_options?: object }): object;
  keyHeaders(key: string): Record<string, string>;
  /** Throws on JSON that is not this API's. */
  read(json: unknown): ReplyPart;
}

const count = z.number().nullish();
const text = z.string().nullish();
const cacheDetails = z.looseObject({ cached_tokens: count }).nullish();
const bearer = (key: string): Record<string, string> => ({ authorization: `Bearer ${key}` });

const chatOutput = z
  .object({ content: text, reasoning: text.catch(null), reasoning_content: text.catch(null) })
  .nullish();

const scored = z.object({ logprob: count });

/** Chat has `content`, and a text completion the other two. */
const logprobsSchema = z.object({
  content: z.array(scored.extend({ top_logprobs: z.array(scored).nullish() })).nullish(),
  token_logprobs: z.array(count).nullish(),
  top_logprobs: z.array(z.record(z.string(), count).nullable()).nullish(),
});

const choiceSchema = z.object({
  delta: chatOutput,
  message: chatOutput,
  text,
  logprobs: logprobsSchema.nullish().catch(null),
  finish_reason: text,
});

function scoresIn(logprobs: z.output<typeof logprobsSchema>): number[] {
  const tokens = (logprobs.content ?? []).flatMap((token) => [
    token,
    ...(token.top_logprobs ?? []),
  ]);
  const scores = [
    ...tokens.map(({ logprob }) => logprob),
    ...(logprobs.token_logprobs ?? []),
    ...(logprobs.top_logprobs ?? []).flatMap((top) => Object.values(top ?? {})),
  ];
  return scores.filter((score) => typeof score === "number");
}

const chatSchema = z.looseObject({
  choices: z.array(choiceSchema).nullish(),
  usage: z
    .looseObject({
      prompt_tokens: count,
      completion_tokens: count,
      prompt_tokens_details: cacheDetails,
    })
    .nullish(),
});

/** It reads a text completion too. */
function readChat(json: unknown): ReplyPart {
  const { choices, ...metadata } = chatSchema.parse(json);
  const { usage } = metadata;
  const [choice] = choices ?? [];
  const output = choice?.delta ?? choice?.message ?? { content: choice?.text };
  return {
    output: output.content || output.reasoning || output.reasoning_content || undefined,
    text: output.content ?? undefined,
    scores: choice?.logprobs ? scoresIn(choice.logprobs) : undefined,
    isFinished: Boolean(choice?.finish_reason),
    hasFailed: Boolean(metadata.error),
    usage: usage
      ? usageOf(
          usage.prompt_tokens,
          usage.prompt_tokens_details?.cached_tokens,
          usage.completion_tokens,
        )
      : undefined,
    metadata,
  };
}

const embeddingsSchema = z.looseObject({
  data: z.array(z.object({ embedding: z.array(z.number()) }).catch({ embedding: [] })).min(1),
  usage: z.looseObject({ prompt_tokens: count }).nullish(),
});

function readEmbeddings(json: unknown): ReplyPart {
  const { data, ...metadata } = embeddingsSchema.parse(json);
  return {
    scores: data.flatMap(({ embedding }) => embedding),
    isFinished: true,
    usage: usageOf(metadata.usage?.prompt_tokens, null, null),
    metadata,
  };
}

/** The parts of a whole reply's output, in Responses and in Messages. */
const blocksSchema = z.array(z.object({ text, thinking: text })).catch([]);

function outputIn(blocks: z.output<typeof blocksSchema>): string | undefined {
  return blocks.map((block) => block.text ?? block.thinking ?? "").join("") || undefined;
}

const responseSchema = z.looseObject({
  status: z.string(),
  output: z.array(z.object({ content: blocksSchema })).catch([]),
  usage: z
    .looseObject({ input_tokens: count, output_tokens: count, input_tokens_details: cacheDetails })
    .nullish(),
});

const responseEventSchema = z.object({
  type: text,
  delta: text.catch(null),
  response: z.unknown().optional(),
});

function readResponses(json: unknown): ReplyPart {
  const { type, delta, response } = responseEventSchema.parse(json);
  if (type && response === undefined) {
    const output = delta || undefined;
    const isText = type === "response.output_text.delta";
    return { output, text: isText ? output : undefined, hasFailed: type === "error" };
  }
  // A response repeats the request's own instructions and tools.
  const {
    output: items,
    instructions: _instructions,
    tools: _tools,
    ...metadata
  } = responseSchema.parse(response ?? json);
  const { status, usage } = metadata;
  return {
    // A stream's last event repeats what its deltas have said.
    output: type ? undefined : outputIn(items.flatMap(({ content }) => content)),
    isFinished: status === "completed" || status === "incomplete",
    hasFailed: status === "failed",
    usage: usage
      ? usageOf(usage.input_tokens, usage.input_tokens_details?.cached_tokens, usage.output_tokens)
      : undefined,
    metadata,
  };
}

const messageSchema = z.looseObject({
  type: z.string(),
  message: z.unknown().optional(),
  content: blocksSchema,
  stop_reason: text,
  delta: z.object({ text, thinking: text, partial_json: text, stop_reason: text }).nullish(),
  usage: z
    .looseObject({
      input_tokens: count,
      output_tokens: count,
      cache_read_input_tokens: count,
      cache_creation_input_tokens: count,
    })
    .nullish(),
});

function readMessages(json: unknown): ReplyPart {
  const { content, delta, message, ...metadata } = messageSchema.parse(json);
  if (metadata.type === "message_start") return readMessages(message);
  const { usage } = metadata;
  const cached = usage?.cache_read_input_tokens;
  // Here `input_tokens` leaves out what was read from the cache or written to it.
  const promptTokens =
    typeof usage?.input_tokens === "number"
      ? usage.input_tokens + (cached ?? 0) + (usage.cache_creation_input_tokens ?? 0)
      : undefined;
  return {
    output: delta?.text || delta?.thinking || delta?.partial_json || outputIn(content),
    text: delta?.text ?? undefined,
    isFinished: Boolean(metadata.stop_reason ?? delta?.stop_reason),
    hasFailed: metadata.type === "error",
    usage: usage ? usageOf(promptTokens, cached, usage.output_tokens) : undefined,
    metadata,
  };
}

const prefixSchema = z.looseObject({ shared_tokens: z.number() });

function readPrefix(json: unknown): ReplyPart {
  const metadata = prefixSchema.parse(json);
  return { isFinished: true, usage: { promptTokens: metadata.shared_tokens }, metadata };
}

type Count = z.output<typeof count>;

function usageOf(prompt: Count, cached: Count, output: Count): Usage {
  return {
    promptTokens: prompt ?? undefined,
    cachedTokens: cached ?? undefined,
    outputTokens: output ?? undefined,
  };
}

const CHAT: ClientApi = {
  noun: "chat completion",
  path: "/v1/chat/completions",
  streamFields: (fields) => ({
    stream: true,
    stream_options: { include_usage: true, ...fields.stream_options },
  }),
  keyHeaders: bearer,
  read: readChat,
};

export const CLIENT_APIS: Readonly<Record<RouteName, ClientApi>> = {
  chat: CHAT,
  completions: { ...CHAT, noun: "text completion", path: "/v1/completions" },
  embeddings: {
    noun: "list of embeddings",
    path: "/v1/embeddings",
    streamFields: () => ({}),
    keyHeaders: bearer,
    read: readEmbeddings,
  },
  prefixes: {
    noun: "prefix",
    path: "/v1/prefixes",
    streamFields: () => ({}),
    keyHeaders: bearer,
    read: readPrefix,
  },
  responses: {
    noun: "response",
    path: "/v1/responses",
    streamFields: () => ({ stream: true }),
    keyHeaders: bearer,
    read: readResponses,
  },
  messages: {
    noun: "message",
    path: "/v1/messages",
    streamFields: () => ({ stream: true }),
    // Engines that speak this API check only the bearer token.
    keyHeaders: (key) => ({ ...bearer(key), "x-api-key": key, "anthropic-version": "2023-06-01" }),
    read: readMessages,
  },
};
