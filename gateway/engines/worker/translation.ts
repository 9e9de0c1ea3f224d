import { type ServiceError, status } from "@grpc/grpc-js";
import { z } from "zod";
import type { Chat } from "../../../proto/worker/generated/kvfence/v1/Chat.ts";
import type { GenerateEvent__Output as GenerateEvent } from "../../../proto/worker/generated/kvfence/v1/GenerateEvent.ts";
import type { GenerateRequest } from "../../../proto/worker/generated/kvfence/v1/GenerateRequest.ts";
import type { Sampling } from "../../../proto/worker/generated/kvfence/v1/Sampling.ts";
import type { Tool as WorkerTool } from "../../../proto/worker/generated/kvfence/v1/Tool.ts";
import { REFUSAL_TRAILER, WORKER_REFUSAL_CODES } from "../../../proto/worker/service.ts";
import { parseFields } from "../../apis/fields.ts";
import { GatewayError, promptTooLong } from "../../core/errors.ts";
import type { GenerationEvent, Usage } from "../../core/events.ts";
import {
  type ChatInput,
  type InferenceRequest,
  type TextInput,
  type Tool,
  textOf,
} from "../../core/request.ts";
import type { Job } from "../../isolation/job.ts";
import type { Lacks } from "../replica.ts";

const extraSamplingSchema = z.object({
  top_k: z.int32().min(-1).optional(),
  min_p: z.number().min(0).max(1).optional(),
  repetition_penalty: z.number().min(0.01).max(100).optional(),
  ignore_eos: z.boolean().optional(),
});

export const WORKER_EXTRA_FIELDS: ReadonlySet<string> = new Set(
  Object.keys(extraSamplingSchema.shape),
);

export function workerLacks({ extraFields }: InferenceRequest): Lacks {
  parseFields(extraSamplingSchema, extraFields);
  return {
    images: true,
    logprobs: true,
    reasoning: true,
    continuation: true,
    bareEnding: true,
    tokenIds: true,
    echo: true,
  };
}

function offeredTools({ tools, toolChoice }: ChatInput): ChatInput["tools"] {
  return toolChoice === "none" ? [] : tools;
}

/** The part of a worker request that says what to generate, as opposed to for whom. */
export function generationFields({ request }: Job): GenerateRequest {
  const { input, stop, maxOutputTokens } = request;
  return {
    sampling: samplingOf(request),
    stop: [...stop],
    maxOutputTokens,
    ...promptFields(input),
  };
}

export function promptFields(input: ChatInput | TextInput): Pick<GenerateRequest, "chat" | "text"> {
  if (input.kind === "text") return { text: input.text.toWellFormed() };
  const messages = input.messages.map((message) => ({
    role: message.role,
    content: textOf(message).toWellFormed(),
    name: message.name,
    toolCalls: [...(message.toolCalls ?? [])],
    toolCallId: message.toolCallId,
  }));
  return { chat: { messages, ...shapingFields(input) } };
}

function shapingFields(input: ChatInput): Chat {
  const { toolChoice, responseFormat } = input;
  const requiredTool = typeof toolChoice === "object" ? toolChoice.name : undefined;
  const schema = responseFormat?.kind === "json" ? { type: "object" } : responseFormat?.schema;
  return {
    tools: offeredTools(input).map(toolFields),
    requiresCall: toolChoice === "required" || requiredTool !== undefined,
    requiredTool: requiredTool?.toWellFormed(),
    singleCall: input.allowsParallelToolCalls === false || requiredTool !== undefined,
    responseSchema: schema && JSON.stringify(schema),
  };
}

export function toolFields({ name, description, parameters }: Tool): WorkerTool {
  return {
    name: name.toWellFormed(),
    description: description?.toWellFormed(),
    parameters: parameters && JSON.stringify(parameters),
  };
}

function samplingOf({ sampling, extraFields, topLogprobs }: InferenceRequest): Sampling {
  const { seed, logitBias = {}, ...common } = sampling;
  const extra = extraSamplingSchema.parse(extraFields);
  return {
    ...common,
    seed: seed?.toString(),
    biases: Object.entries(logitBias).map(([token, bias]) => ({ token: Number(token), bias })),
    topK: Math.max(0, extra.top_k ?? 0),
    minP: extra.min_p,
    repetitionPenalty: extra.repetition_penalty,
    ignoreEos: extra.ignore_eos,
    // Only the gateway's own requests get here with it, since the worker lacks log probabilities.
    digestsLogits: topLogprobs === undefined ? undefined : true,
  };
}

const FINISH_REASONS = { STOP: "stop", LENGTH: "length", TOOL_CALLS: "tool_calls" } as const;

export function eventsOf(event: GenerateEvent): GenerationEvent[] {
  const { text = "", finish } = event;
  if (!finish) return [{ kind: "text", text, promptTokens: event.promptTokens || undefined }];
  const { reason, toolCalls, stopText, promptTokens, cachedTokens, outputTokens } = finish;
  const calls = toolCalls.map(({ id, name, arguments: text }, index): GenerationEvent => {
    return { kind: "toolCall", index, id, name, text };
  });
  const usage = { promptTokens, cachedTokens, outputTokens };
  const { logitDigest } = finish;
  return [
    ...calls,
    { kind: "finish", reason: FINISH_REASONS[reason], stopText, usage, logitDigest },
  ];
}

/** The counts after `event`. Only the first and the last event give the prompt's length. */
export function usageAfter(event: GenerateEvent, before: Partial<Usage>): Partial<Usage> {
  const { promptTokens, cachedTokens, outputTokens } = event.finish ?? event;
  return { promptTokens: promptTokens || before.promptTokens, cachedTokens, outputTokens };
}

/** The worker's own refusal, whose words are safe to pass on, if that is what `error` is. */
export function refusalIn(error: unknown): GatewayError | undefined {
  const { metadata, details = "" } = error as Partial<ServiceError>;
  const code = WORKER_REFUSAL_CODES.find((known) => known === metadata?.get(REFUSAL_TRAILER)[0]);
  if (code === "context_length_exceeded") return promptTooLong(details);
  return code && new GatewayError(code, details, { isRetryable: code === "overloaded" });
}

export function errorOf(error: unknown): GatewayError {
  const refusal = refusalIn(error);
  if (refusal !== undefined) return refusal;
  if ((error as Partial<ServiceError>).code === status.FAILED_PRECONDITION) {
    return new GatewayError("model_unavailable", "The model is restarting.", { isRetryable: true });
  }
  return new GatewayError("engine_failed", "The model server failed.", { isRetryable: true });
}
