import { carriesToken } from "../proto/bearer-token.ts";
import type { Deployment } from "./deployment.ts";
import { GatewayError } from "./errors.ts";
import { appWithJsonErrors } from "./http/json-errors.ts";
import type { App } from "./http/listener.ts";

/** The operator's routes. Hit counters would tell a caller what others sent, so they need the key. */
export function adminApp({ metrics, log }: Deployment, adminKey: string): App {
  const app = appWithJsonErrors(log);
  app.use((context, next) => {
    if (carriesToken(context.req.header("authorization"), adminKey)) return next();
    throw new GatewayError("invalid_api_key", "Send the admin key as Authorization: Bearer <key>.");
  });
  app.get("/metrics", async (context) =>
    context.body(await metrics.render(), 200, { "content-type": metrics.contentType }),
  );
  return app;
}
