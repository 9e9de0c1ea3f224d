import { Hono } from "hono";
import { errorBodyAt } from "../../apis/routes.ts";
import { GatewayError } from "../../core/errors.ts";
import { asGatewayError, type Logger } from "../../core/log.ts";
import type { App } from "./listener.ts";
import { errorHeaders } from "./reply-writer.ts";

/** An app whose every failure, unknown routes included, has the error shape of its path's API. */
export function appWithJsonErrors(log: Logger): App {
  const app: App = new Hono({ strict: false });
  app.onError((error, { req }) => errorResponse(req.path, asGatewayError(error, log)));
  app.notFound(({ req }) => {
    const allow = app.routes.find(({ path }) => path === req.path)?.method;
    if (allow !== undefined) {
      const error = new GatewayError("method_not_allowed", `Use ${allow} here.`);
      return errorResponse(req.path, error, { allow });
    }
    const paths = app.routes.map(({ path }) => path).filter((path) => !/[:*]/.test(path));
    const error = new GatewayError("not_found", `The routes are: ${paths.join(", ")}.`);
    return errorResponse(req.path, error);
  });
  return app;
}

function errorResponse(
  path: string,
  error: GatewayError,
  headers: Record<string, string> = {},
): Response {
  return Response.json(errorBodyAt(path, error), {
    status: error.status,
    headers: { ...errorHeaders(error), ...headers },
  });
}
