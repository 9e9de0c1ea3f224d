import { systemCodeOf } from "../../../../../proto/input/input-error.ts";
import { GatewayError, promptTooLong } from "../../../../core/errors.ts";
import type { RequestHeaders } from "../../../../core/headers.ts";

/**
 * An engine's own words never leave this file: they can quote the prompt, a marker or the state of
 * the cache. They only choose among ours.
 */
const CONTEXT_PATTERN =
  /context (size|length|window)|exceed_context|maximum (model|context|allowed) length|max_model_len|too long/i;

export const MAX_ERROR_BYTES = 64 * 1024;

const RANKS_PATTERN = /rank\b.{0,20} out of range \[0, (\d{1,4})\)/;
/** vLLM's Rust frontend lists them instead. */
const RANK_LIST_PATTERN = /connected ranks: \[([\d, ]+)\]/;

/** As vLLM and SGLang give them when they refuse an output limit. */
const CONTEXT_TOKENS_PATTERN = /maximum context length (?:is|of) (\d{1,9}) tokens/;
const PROMPT_TOKENS_PATTERN = /(\d{1,9}) tokens from the input messages/;

/** SGLang blames the request, but it is this replica that lacks the adapter. */
const NO_ADAPTER_PATTERN =
  /LoRA is not enabled|adapter that has never been loaded|adapters? (is|are) not loaded/;

const NO_MODEL_PATTERN = /model .{1,200} (does not exist|not found)/;
const IMAGE_PATTERN = /image|multi-?modal/i;
const MAX_WAIT_MS = 3_600_000;

const HINTS: readonly (readonly [RegExp, string])[] = [
  [NO_ADAPTER_PATTERN, "It has not loaded this LoRA adapter."],
  [NO_MODEL_PATTERN, "It has no model or adapter of that name."],
  [/tool.choice|tool.call.parser/i, "It may have been started without support for tool calls."],
  [/schema|grammar/i, "It may be unable to use a JSON schema in this request."],
  [IMAGE_PATTERN, "It may be unable to read an image in this request."],
  [
    /template|roles? must|alternate|assistant messages/i,
    "Its chat template may not take these messages.",
  ],
];

/** The engine could not be reached, or dropped the connection. */
export class ConnectionError extends GatewayError {
  /** For the operator, such as `ECONNREFUSED`. */
  readonly reason: string;

  constructor(cause: unknown) {
    super("engine_failed", "The connection to the model server failed.", { isRetryable: true });
    this.reason = systemCodeOf(cause) ?? "connection failed";
  }
}

/** The engine answered with an error. */
export class StatusError extends GatewayError {
  readonly engineStatus: number;
  /** How many data-parallel ranks it has, if it refused one that it lacks. */
  readonly rankCount: number | undefined;
  /** llama.cpp's requests have together outgrown a context that they share. */
  readonly isContextFull: boolean;
  /** It has no model of the name that was asked for. */
  readonly lacksModel: boolean;
  /** The lengths by which it refused an output limit, if it gave them. */
  readonly contextTokens: number | undefined;
  readonly promptTokens: number | undefined;

  constructor(engineStatus: number, body: string, retryAfterMs?: number) {
    const { code, message, isRetryable } = classify(engineStatus, body);
    const blamesImage = code === "engine_rejected" && IMAGE_PATTERN.test(body);
    super(code, message, {
      isRetryable,
      retryAfterMs,
      param: blamesImage ? "image_url" : undefined,
    });
    this.engineStatus = engineStatus;
    this.isContextFull = body.includes("Context size has been exceeded");
    this.lacksModel = NO_MODEL_PATTERN.test(body);
    this.contextTokens = Number(CONTEXT_TOKENS_PATTERN.exec(body)?.[1]) || undefined;
    this.promptTokens = Number(PROMPT_TOKENS_PATTERN.exec(body)?.[1]) || undefined;
    this.rankCount =
      Number(RANKS_PATTERN.exec(body)?.[1]) || RANK_LIST_PATTERN.exec(body)?.[1]?.split(",").length;
  }

  /** The server lacks the route, or a proxy keeps it from us. */
  get isMissingRoute(): boolean {
    return [403, 404, 405].includes(this.engineStatus);
  }

  /** It would say the same again. A template that raises an error gets a 500 from some engines. */
  get isRefusal(): boolean {
    return this.engineStatus <= 501 && this.code !== "overloaded";
  }
}

/** For `catch`: a refusal becomes no answer, and any other failure is thrown again. */
export function unlessRefused(error: unknown): undefined {
  if (error instanceof StatusError && error.isRefusal) return undefined;
  throw error;
}

/** How long an engine's error asks the caller to wait, if it does. */
export function askedWaitMs(headers: RequestHeaders): number | undefined {
  const after = String(headers["retry-after"]);
  const waitMs =
    Number(headers["retry-after-ms"]) || Number(after) * 1000 || Date.parse(after) - Date.now();
  return waitMs > 0 ? Math.min(waitMs, MAX_WAIT_MS) : undefined;
}

export function malformed(problem: string): GatewayError {
  return new GatewayError("engine_failed", `The model server's reply ${problem}.`, {
    isRetryable: true,
  });
}

function classify(
  status: number,
  body: string,
): Pick<GatewayError, "code" | "message" | "isRetryable"> {
  if (status === 429 || status === 503) {
    return {
      code: "overloaded",
      message: "The model server is busy. Try again shortly.",
      isRetryable: true,
    };
  }
  const isRequestsFault = status === 400 || status === 413 || status === 422;
  if (isRequestsFault && CONTEXT_PATTERN.test(body)) return promptTooLong();
  const hint = HINTS.find(([pattern]) => pattern.test(body))?.[1] ?? "Its own log says why.";
  if (isRequestsFault && !NO_ADAPTER_PATTERN.test(body)) {
    return {
      code: "engine_rejected",
      message: `The model server refused this request. ${hint}`,
      isRetryable: false,
    };
  }
  return {
    code: "engine_failed",
    message: `The model server failed with status ${status}. ${hint}`,
    isRetryable: true,
  };
}

/** Why a call to an engine failed, for the operator's eyes. */
export function reasonOf(error: unknown): string {
  if (error instanceof ConnectionError) return `it cannot be reached (${error.reason})`;
  if (!(error instanceof GatewayError)) throw error;
  if (!(error instanceof StatusError)) return error.message;
  const { engineStatus: status } = error;
  if (status === 401 || status === 403) return `it answered ${status}; check apiKey`;
  return status === 404 ? "it answered 404; check the URL and upstreamModel" : error.message;
}
