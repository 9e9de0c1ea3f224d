import type { IncomingMessage, ServerResponse } from "node:http";
import type { MiddlewareHandler } from "hono";
import { cors } from "hono/cors";

/** The latest, since a reload replaces them. */
export type CorsOrigins = () => readonly string[] | undefined;

const answerPreflight = cors({
  origin: (origin) => origin,
  allowMethods: ["GET", "POST", "PUT", "DELETE"],
  // The wildcard does not cover Authorization.
  allowHeaders: ["authorization", "*"],
  maxAge: 600,
});

export function preflight(originsOf: CorsOrigins): MiddlewareHandler {
  return (context, next) =>
    originsOf()?.includes(context.req.header("origin") ?? "")
      ? answerPreflight(context, next)
      : next();
}

/** Lets pages from the listed origins read a reply. Hono's middleware cannot reach Node's response. */
export function allowReading(
  origins: readonly string[] | undefined,
  { headers: { origin } }: IncomingMessage,
  response: ServerResponse,
): void {
  if (origins === undefined) return;
  response.setHeader("vary", "Origin");
  if (origin === undefined || !origins.includes(origin)) return;
  response.setHeader("access-control-allow-origin", origin);
  response.setHeader("access-control-expose-headers", "*");
}
