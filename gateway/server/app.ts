import { randomUUID } from "node:crypto";
import type { IncomingMessage, RequestListener } from "node:http";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { CLIENT_APIS } from "../apis/routes.ts";
import { asGatewayError } from "../core/log.ts";
import type { Caller } from "../identity/caller.ts";
import { Exchange } from "../pipeline/generate.ts";
import type { Decision } from "../telemetry/decision-log.ts";
import type { Deployment } from "./deployment.ts";
import { appWithJsonErrors } from "./http/json-errors.ts";
import { type App, handlerOf } from "./http/listener.ts";

/** Serves the callers' listener. */
export function callerHandler(deployment: Deployment): RequestListener {
  const route = handlerOf(callerApp(deployment));
  return (incoming, outgoing) => {
    // The usual request skips the router, which costs about as much as the rest of its parsing.
    const path = incoming.url ?? "";
    const api = incoming.method === "POST" ? CLIENT_APIS.get(path) : undefined;
    if (api === undefined) route(incoming, outgoing);
    else void new Exchange(deployment, path, incoming, outgoing).run(api);
  };
}

function callerApp(deployment: Deployment): App {
  const { fleet, openRequests } = deployment;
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
      await new Exchange(deployment, path, env.incoming, env.outgoing).run(api);
      return RESPONSE_ALREADY_SENT;
    });
  }

  app.get("/v1/models", ({ env }) =>
    answerAboutModels(deployment, env.incoming, (caller) => ({
      object: "list",
      data: fleet.namesFor(caller).map(describeModel),
    })),
  );
  app.get("/v1/models/:name{.+}", ({ env, req }) =>
    answerAboutModels(deployment, env.incoming, (caller) => {
      fleet.modelFor(caller, req.param("name"));
      return describeModel(req.param("name"));
    }),
  );

  app.get("/healthz", (context) => context.json({ status: "ok" }));
  app.get("/readyz", (context) =>
    fleet.isReady && !openRequests.isDraining
      ? context.json({ status: "ready" })
      : context.json({ status: "not_ready" }, 503),
  );
  return app;
}

async function answerAboutModels(
  { keyring, decisions, log }: Deployment,
  { headers }: IncomingMessage,
  answer: (caller: Caller) => object,
): Promise<Response> {
  const decision: Decision = { id: randomUUID(), route: "/v1/models" };
  try {
    decision.caller = await keyring.authenticate(headers);
    return Response.json(answer(decision.caller), { headers: { "x-request-id": decision.id } });
  } catch (error) {
    decision.failure = asGatewayError(error, log);
    throw decision.failure;
  } finally {
    decisions.request(decision);
  }
}
