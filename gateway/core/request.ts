import type { Narrowing } from "../../kvcache/domain.ts";
import type { Priority } from "../../proto/config/policies.ts";
import type { ReasoningEffort } from "../../proto/config/reasoning-efforts.ts";
import { isText, type Text, TextHolder } from "./raw-text.ts";
import type { Tokenizing } from "./tokenizing.ts";

export type JsonObject = Readonly<Record<string, unknown>>;

/** More than any model writes. It bounds a reply for which neither caller nor policy sets a limit. */
export const MAX_OUTPUT_TOKENS = 1_048_576;

/** Opens a result that its API marks as an error. */
export const FAILED_RESULT = "[The tool failed.]\n";

/** The names of whatever was left out of a request. A header of the reply lists them. */
export type Dropped = Set<string>;

export interface RequestNarrowing extends Narrowing {
  /** The salt that scope `user` would give a padded request whose own scope is wider. */
  readonly perUserSalt?: string;
}

/** What every client API is parsed into, and every engine is driven from. */
export interface InferenceRequest {
  readonly model: string;
  readonly input: ChatInput | TextInput;
  readonly sampling: Sampling;
  readonly stop: readonly string[];
  readonly maxOutputTokens?: number;
  /** How many alternatives to report with each token's log probability, if those are wanted. */
  readonly topLogprobs?: number;
  /** The engine is to open its reply with the prompt, whose tokens `topLogprobs` then covers too. */
  readonly echoes?: boolean;
  /** vLLM's way to score a prompt: how many alternatives to rank beside each of its tokens. */
  readonly promptLogprobs?: number;
  /** The client API gives the prompt's length at the start of a stream. */
  readonly wantsEarlyCount?: boolean;
  readonly narrowing: RequestNarrowing;
  /** Fields that the client API does not define. None reaches an engine unless its model allows. */
  readonly extraFields: JsonObject;
  /** Its policy lets a note stand in for an image of the newest turn that an engine refuses. */
  readonly mayLoseImages?: boolean;
  /** What to compute in place of a generation. `input` then only stands for its length and its start. */
  readonly pooling?: Pooling;
  /** What to ask of the tokenizer in place of a generation. */
  readonly tokenizing?: Tokenizing;
  /** The engine's name for the LoRA adapter that is to answer. */
  readonly adapter?: string;
  /** The span that the engine's own should go under. */
  readonly traceParent?: string;
  /** The lower of its policy's and the one that it asks for. Absent means `interactive`. */
  readonly priority?: Priority;
  /** An engine that schedules by priority is to put it behind requests without this mark. */
  readonly yieldsInEngine?: boolean;
}

/** Engines' word for turning each input into one vector or score. */
export type Pooling =
  | {
      readonly task: "embeddings";
      readonly inputs: readonly (string | readonly number[])[];
      readonly encoding: "float" | "base64";
      readonly dimensions?: number;
    }
  | {
      readonly task: "rerank";
      readonly query: string;
      readonly inputs: readonly string[];
      readonly options?: JsonObject;
    };

/** What a prompt has besides its body or its `input`: a reranker reads the query again with each document. */
export function repeatedBytesOf({ pooling }: InferenceRequest): number {
  if (pooling?.task !== "rerank") return 0;
  const { instruction = "", instruct = "" } = pooling.options ?? {};
  return Buffer.byteLength(`${pooling.query}${instruction}${instruct}`) * pooling.inputs.length;
}

export type Scoring = Pick<InferenceRequest, "echoes" | "topLogprobs" | "promptLogprobs">;

/** How many log probabilities each token of the prompt comes with. For most requests, none. */
export function scoresPerTokenOf({ echoes, topLogprobs, promptLogprobs }: Scoring): number {
  const echoed = echoes && topLogprobs !== undefined ? 1 + topLogprobs : 0;
  return echoed + (promptLogprobs === undefined ? 0 : 1 + promptLogprobs);
}

export interface TextInput {
  readonly kind: "text";
  readonly text: string;
  /** The prompt itself, where it was sent as ids. `text` then only spells them, for routing. */
  readonly tokenIds?: readonly number[];
}

export interface ChatInput {
  readonly kind: "chat";
  readonly messages: readonly Message[];
  readonly tools: readonly Tool[];
  readonly toolChoice?: ToolChoice;
  readonly allowsParallelToolCalls?: boolean;
  readonly responseFormat?: ResponseFormat;
  readonly reasoningEffort?: ReasoningEffort;
  /** The last message is the assistant's, and the reply is the rest of it. */
  readonly continuesLast?: boolean;
  /** The prompt ends with the last message, and opens no turn for the reply. */
  readonly opensNoTurn?: boolean;
}

export interface Message {
  readonly role: "system" | "user" | "assistant" | "tool";
  /** Parts only where there is an image. Reading a long text decodes it, unlike `heldContentOf`. */
  readonly content: string | readonly ContentPart[];
  readonly name?: string;
  readonly toolCalls?: readonly ToolCall[];
  readonly toolCallId?: string;
  readonly reasoning?: string;
  /** On a user message that the API says no user wrote. */
  readonly relayedFrom?: "agent" | "tool";
  /** On a user message that also holds documents or the like: its text without them. */
  readonly ownText?: string;
}

/** A message as a parser gathers it, whose text may be undecoded. */
export interface DraftMessage extends Omit<Message, "content" | "toolCalls"> {
  readonly content: Text | readonly ContentPart[];
  readonly toolCalls?: readonly DraftCall[];
}

export type DraftPart = ContentPart | { readonly kind: "text"; readonly text: Text };

export interface DraftCall extends Omit<ToolCall, "arguments"> {
  readonly arguments: Text;
}

export type ContentPart =
  | { readonly kind: "text"; readonly text: string }
  | {
      readonly kind: "image";
      readonly url: string;
      readonly detail?: string;
      /** Set by sealing, never by a caller. */
      readonly cacheId?: string;
    };

export interface ToolCall {
  readonly id: string;
  readonly name: string;
  readonly arguments: string;
}

export interface Tool {
  readonly name: string;
  readonly description?: string;
  readonly parameters?: JsonObject;
  readonly strict?: boolean;
}

export type ToolChoice = "auto" | "none" | "required" | { readonly name: string };

export type ResponseFormat =
  | { readonly kind: "json" }
  | {
      readonly kind: "schema";
      readonly name: string;
      readonly description?: string;
      readonly schema: JsonObject;
      readonly strict?: boolean;
    };

export interface Sampling {
  readonly temperature?: number;
  readonly topP?: number;
  readonly seed?: number;
  readonly presencePenalty?: number;
  readonly frequencyPenalty?: number;
  /** By token id. */
  readonly logitBias?: Readonly<Record<string, number>>;
}

/** The text of the opening system message, which alone can match a public prompt. */
export function systemTextOf(input: ChatInput | TextInput): string | undefined {
  const first = input.kind === "chat" ? input.messages[0] : undefined;
  return first?.role === "system" ? textOf(first) : undefined;
}

/** Its first `length` characters or more, for which the rest of a long one stays undecoded. */
export function systemStartOf(input: ChatInput | TextInput, length: number): string | undefined {
  const first = input.kind === "chat" ? input.messages[0] : undefined;
  const raw = first?.role === "system" ? TextHolder.rawIn(first) : undefined;
  return raw && raw.length > length ? raw.start(length) : systemTextOf(input);
}

export function heldContentOf(message: Message): DraftMessage["content"] {
  return TextHolder.rawIn(message) ?? message.content;
}

export function textOf({ content }: DraftMessage): string {
  if (isText(content)) return content.toString();
  return content.map((part) => (part.kind === "text" ? part.text : "")).join("");
}

/** A message like `model` that holds the content of all of `messages`, a blank line apart. */
export function joinMessages(model: Message, messages: readonly Message[]): Message {
  const contents = messages.map(({ content }) => content);
  if (contents.every((content) => typeof content === "string")) {
    return { ...model, content: contents.join("\n\n") };
  }
  const parts = contents.flatMap((content, index): readonly ContentPart[] => [
    ...(index > 0 ? [{ kind: "text", text: "\n\n" } as const] : []),
    ...(typeof content === "string" ? [{ kind: "text", text: content } as const] : content),
  ]);
  return { ...model, content: parts };
}

export function hasImages({ messages }: ChatInput): boolean {
  return messages.some((message) => partsIn(message) !== undefined);
}

/** Nothing for a message that is all text. */
export function partsIn(message: Message): readonly ContentPart[] | undefined {
  const content = heldContentOf(message);
  return isText(content) ? undefined : content;
}
