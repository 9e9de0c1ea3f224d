import type { ReplyHeaders } from "../core/headers.ts";
import type { RateLevels } from "../limits/rates.ts";

/** Adds the rate-limit headers that clients of the API at `path` read. */
export function withRateHeaders(
  headers: ReplyHeaders,
  levels: RateLevels | undefined,
  path: string,
): ReplyHeaders {
  if (levels === undefined) return headers;
  const isAnthropic = path.startsWith("/v1/messages");
  for (const [unit, { perMinute, left }] of levels) {
    const nameOf = (field: string): string =>
      isAnthropic ? `anthropic-ratelimit-${unit}-${field}` : `x-ratelimit-${field}-${unit}`;
    headers[nameOf("limit")] = perMinute;
    if (left === undefined) continue;
    headers[nameOf("remaining")] = left.amount;
    headers[nameOf("reset")] = isAnthropic ? timeAfter(left.resetMs) : durationOf(left.resetMs);
  }
  return headers;
}

/** In RFC 3339, rounded up to a second. */
function timeAfter(spanMs: number): string {
  const seconds = Math.ceil((Date.now() + spanMs) / 1000);
  return new Date(seconds * 1000).toISOString().replace(".000", "");
}

/** As Go writes one: `20ms`, `12s` or `6m0s`. */
function durationOf(spanMs: number): string {
  if (spanMs < 1000) return `${Math.ceil(spanMs)}ms`;
  const seconds = Math.ceil(spanMs / 1000);
  return seconds < 60 ? `${seconds}s` : `${Math.floor(seconds / 60)}m${seconds % 60}s`;
}
