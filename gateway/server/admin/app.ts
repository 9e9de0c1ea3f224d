import { z } from "zod";
import { carriesToken } from "../../../proto/support/bearer-token.ts";
import { parseFields } from "../../apis/fields.ts";
import { GatewayError } from "../../core/errors.ts";
import { asGatewayError } from "../../core/log.ts";
import type { JsonObject } from "../../core/request.ts";
import type { Deployment } from "../deployment.ts";
import { readJsonBody } from "../http/body.ts";
import { appWithJsonErrors } from "../http/json-errors.ts";
import type { App } from "../http/listener.ts";
import { purge } from "./purge.ts";
import { purgeTargetSchema } from "./purge-reach.ts";
import { reopen, reopeningSchema } from "./reopen.ts";
import { acknowledge, retract, retractionSchema } from "./retract.ts";

/** Checks an action's body, and says what to log of it and how to carry it out. */
type Action = (body: JsonObject) => {
  readonly target: object;
  run(deployment: Deployment): Promise<object>;
};

const ACTIONS: Record<string, Action> = {
  purge(body) {
    const target = parseFields(purgeTargetSchema, body);
    return { target, run: (deployment) => purge(target, deployment) };
  },
  retract(body) {
    const target = parseFields(retractionSchema, body);
    return { target, run: (deployment) => retract(target, deployment) };
  },
  reopen(body) {
    const target = parseFields(reopeningSchema, body);
    return { target, run: async ({ histories }) => reopen(target, histories) };
  },
  acknowledge(body) {
    const target = parseFields(z.strictObject({}, "expected {}"), body);
    return { target, run: acknowledge };
  },
};

/** The operator's routes. Hit counters would tell a caller what others sent, so they need the key. */
export function adminApp(deployment: Deployment): App {
  const { metrics, log } = deployment;
  const app = appWithJsonErrors(log);
  const authenticate = (authorization: string | undefined): void => {
    const { adminKey } = deployment;
    if (adminKey !== undefined && carriesToken(authorization, adminKey)) return;
    throw new GatewayError("invalid_api_key", "Send the admin key as Authorization: Bearer <key>.");
  };

  app.get("/metrics", async (context) => {
    authenticate(context.req.header("authorization"));
    return context.body(await metrics.render(), 200, { "content-type": metrics.contentType });
  });

  for (const [name, parse] of Object.entries(ACTIONS)) {
    app.post(`/admin/${name}`, async (context) => {
      const { incoming } = context.env;
      let target: object | undefined;
      let failure: GatewayError | undefined;
      try {
        authenticate(incoming.headers.authorization);
        const action = parse((await readJsonBody(incoming, deployment.limits)).body);
        target = action.target;
        return context.json(await action.run(deployment));
      } catch (error) {
        failure = asGatewayError(error, log);
        throw failure;
      } finally {
        deployment.decisions.admin(name, target, incoming.socket.remoteAddress, failure);
      }
    });
  }
  return app;
}
