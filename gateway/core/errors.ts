/** Every error that a caller can get, with its HTTP status. These codes are part of the API. */
const STATUS_BY_CODE = {
  invalid_json: 400,
  invalid_body: 400,
  invalid_request: 400,
  unsupported_parameter: 400,
  context_length_exceeded: 400,
  template_rejected: 400,
  engine_rejected: 400,
  shape_not_isolable: 400,
  prefix_not_shareable: 400,
  reader_request_refused: 400,
  request_exceeds_quota: 400,
  end_user_required: 400,
  previous_response_not_found: 400,
  invalid_api_key: 401,
  invalid_token: 401,
  budget_exceeded: 402,
  caller_refused: 403,
  model_not_allowed: 403,
  flow_refused: 403,
  no_replica_for_tenant: 403,
  origin_refused: 403,
  prefixes_not_allowed: 403,
  not_found: 404,
  model_not_found: 404,
  item_not_found: 404,
  method_not_allowed: 405,
  body_timeout: 408,
  purge_refused: 409,
  approval_refused: 409,
  retractions_full: 409,
  prefix_does_not_fit: 409,
  body_too_large: 413,
  unsupported_encoding: 415,
  reader_output_invalid: 422,
  rate_limited: 429,
  too_many_requests: 429,
  client_closed: 499,
  internal_error: 500,
  engine_failed: 502,
  reply_too_large: 502,
  model_unavailable: 503,
  isolation_failed: 503,
  isolation_unproven: 503,
  issuer_unavailable: 503,
  state_unavailable: 503,
  retractions_unknown: 503,
  overloaded: 503,
  shutting_down: 503,
  engine_timeout: 504,
} as const;

export type ErrorCode = keyof typeof STATUS_BY_CODE;

interface Details {
  /** The request field at fault. */
  readonly param?: string;
  /** Which of the checks behind the code failed. It is always one of our own names. */
  readonly rule?: string;
  readonly retryAfterMs?: number;
  /** The method that the route does take. */
  readonly allow?: string;
  /** How to authenticate, if not by a bearer token. */
  readonly challenge?: string;
  /** The fault lies with one replica, so another may succeed. */
  readonly isRetryable?: boolean;
}

/** The message goes to the caller and may be logged, so it never holds prompt text or a secret. */
export class GatewayError extends Error {
  override readonly name = "GatewayError";
  readonly code: ErrorCode;
  readonly param: string | undefined;
  readonly rule: string | undefined;
  readonly retryAfterMs: number | undefined;
  readonly allow: string | undefined;
  readonly challenge: string | undefined;
  readonly isRetryable: boolean;

  constructor(code: ErrorCode, message: string, details: Details = {}) {
    // A refusal must be cheap under a flood, and nothing reads its stack.
    const { stackTraceLimit } = Error;
    Error.stackTraceLimit = 0;
    super(message);
    Error.stackTraceLimit = stackTraceLimit;
    this.code = code;
    this.param = details.param;
    this.rule = details.rule;
    this.retryAfterMs = details.retryAfterMs;
    this.allow = details.allow;
    this.challenge = details.challenge;
    this.isRetryable = details.isRetryable ?? false;
  }

  get status(): number {
    return STATUS_BY_CODE[this.code];
  }
}

export function unsupported(param: string, reason: string): GatewayError {
  return new GatewayError("unsupported_parameter", `${param} ${reason}.`, { param });
}

/** Agents know an overflow by one or another of these very phrases, and then compact their history. */
export function promptTooLong(advice = "Shorten it."): GatewayError {
  const phrases = "The prompt is too long: this model's maximum context length is exceeded.";
  return new GatewayError("context_length_exceeded", `${phrases} ${advice}`);
}

export function hungUp(): GatewayError {
  return new GatewayError("client_closed", "The client hung up.");
}
