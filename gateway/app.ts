import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { CLIENT_APIS } from "./apis/routes.ts";
import type { Deployment } from "./deployment.ts";
import { Exchange } from "./exchange.ts";
import { appWithJsonErrors } from "./http/json-errors.ts";
import type { App } from "./http/listener.ts";

/** The routes that callers use. */
export function callerApp(deployment: Deployment): App {
  const { fleet, keyring, openRequests } = deployment;
  const app = appWithJsonErrors(deployment.log);
  const created = Math.floor(Date.now() / 1000);
  const describeModel = (id: string): object => ({
    id,
    object: "model",
    created,
    owned_by: "kvfence",
  });

  for (const [path, api] of CLIENT_APIS) {
    app.post(path, async ({ env }) => {
      await new Exchange(deployment, env.incoming, env.outgoing).run(api);
      return RESPONSE_ALREADY_SENT;
    });
  }

  app.get("/v1/models", (context) => {
    keyring.authenticate(context.env.incoming.headers);
    return context.json({ object: "list", data: [...fleet.models.keys()].map(describeModel) });
  });
  app.get("/v1/models/:name{.+}", (context) => {
    keyring.authenticate(context.env.incoming.headers);
    const name = context.req.param("name");
    fleet.model(name);
    return context.json(describeModel(name));
  });

  app.get("/healthz", (context) => context.json({ status: "ok" }));
  app.get("/readyz", (context) =>
    fleet.isReady && !openRequests.isDraining
      ? context.json({ status: "ready" })
      : context.json({ status: "not_ready" }, 503),
  );
  return app;
}
