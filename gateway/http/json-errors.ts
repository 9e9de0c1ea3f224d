import { Hono } from "hono";
import { errorBody } from "../apis/openai/reply.ts";
import { GatewayError } from "../errors.ts";
import { asGatewayError, type Logger } from "../log.ts";
import type { App } from "./listener.ts";
import { errorHeaders } from "./reply-writer.ts";

/** An app whose every failure, unknown routes included, has OpenAI's error shape. */
export function appWithJsonErrors(log: Logger): App {
  const app: App = new Hono({ strict: false });
  app.onError((error) => errorResponse(asGatewayError(error, log)));
  app.notFound(({ req }) => {
    const allow = app.routes.find(({ path }) => path === req.path)?.method;
    if (allow !== undefined) {
      return errorResponse(new GatewayError("method_not_allowed", `Use ${allow} here.`), { allow });
    }
    const paths = app.routes.map(({ path }) => path).filter((path) => !/[:*]/.test(path));
    return errorResponse(new GatewayError("not_found", `The routes are: ${paths.join(", ")}.`));
  });
  return app;
}

function errorResponse(error: GatewayError, headers: Record<string, string> = {}): Response {
  return Response.json(errorBody(error), {
    status: error.status,
    headers: { ...errorHeaders(error), ...headers },
  });
}
