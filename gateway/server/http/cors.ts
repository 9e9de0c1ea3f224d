import type { IncomingMessage, ServerResponse } from "node:http";

const PREFLIGHT_MAX_AGE_SECONDS = 600;

/** Lets pages from the listed origins read replies. True if it has answered a preflight. */
export function applyCors(
  origins: readonly string[],
  { method, headers }: IncomingMessage,
  response: ServerResponse,
): boolean {
  response.setHeader("vary", "Origin");
  if (headers.origin === undefined || !origins.includes(headers.origin)) return false;
  response.setHeader("access-control-allow-origin", headers.origin);
  if (method !== "OPTIONS") {
    response.setHeader("access-control-expose-headers", "*");
    return false;
  }
  response.writeHead(204, {
    "access-control-allow-methods": "GET, POST",
    // The wildcard does not cover Authorization.
    "access-control-allow-headers": "authorization, *",
    "access-control-max-age": String(PREFLIGHT_MAX_AGE_SECONDS),
  });
  response.end();
  return true;
}
