import type { GatewayError } from "../../core/errors.ts";
import type { TypedEvent } from "../named-frame.ts";

const TYPE_BY_STATUS = new Map([
  [401, "authentication_error"],
  [402, "billing_error"],
  [403, "permission_error"],
  [404, "not_found_error"],
  [413, "request_too_large"],
  [429, "rate_limit_error"],
  [503, "overloaded_error"],
  [504, "timeout_error"],
]);

/** Anthropic's error, with our own `code` and `param` added. */
export function anthropicErrorBody({
  status,
  code,
  message,
  param,
  rule,
}: GatewayError): TypedEvent {
  const fallback = status >= 500 ? "api_error" : "invalid_request_error";
  const type = TYPE_BY_STATUS.get(status) ?? fallback;
  return { type: "error", error: { type, message, code, param: param ?? null, rule } };
}
